//! One job, or one plain message, and how it is to be sent.

use std::time::Duration;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::job::{Job, Policy};
use crate::wire::{Attribute, Attributes, Role};

/// A job or a plain message, with its options.
///
/// One made by a [`Dispatcher`](crate::Dispatcher) is sent by awaiting it. One made here is for
/// [`Dispatcher::dispatch_all`](crate::Dispatcher::dispatch_all).
#[must_use = "nothing is sent until it is awaited or given to a dispatcher"]
#[derive(Debug)]
pub struct Dispatch<To = ()> {
    pub(super) request: Request,
    pub(super) to: To,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Request {
    pub content: Content,
    /// Why there is no content: its source could not be read.
    pub unreadable: Option<String>,
    pub id: Option<String>,
    pub queue: Option<String>,
    pub delay: Duration,
    pub tenant: Option<String>,
    pub tries: Option<u32>,
    pub retention: Option<Duration>,
    pub attributes: Attributes,
    pub group: Option<String>,
    pub dedup_id: Option<String>,
    /// Set for a job that another leads to: how many led to it. Such a job is never dropped for an equal one.
    pub follows_at_depth: Option<u32>,
    pub role: Option<Role>,
    /// In place of a random one.
    pub uuid: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Job {
        name: String,
        data: Option<Box<RawValue>>,
        /// The policy and the key, if the job was given as its Rust type.
        typed: Option<Box<(Policy, Option<String>)>>,
    },
    Plain(String),
}

impl Default for Content {
    fn default() -> Self {
        Self::Plain(String::new())
    }
}

impl Dispatch {
    /// A job.
    pub fn job<J: Job>(job: J) -> Self {
        let typed = Some(Box::new((J::POLICY, job.key())));
        Self::of(Content::Job { name: J::NAME.into(), data: to_raw_value(&job).ok(), typed })
    }

    /// A job by its name. `Class@method` is run by a Laravel worker.
    pub fn named(name: impl Into<String>, data: impl Serialize) -> Self {
        Self::of(Content::Job { name: name.into(), data: to_raw_value(&data).ok(), typed: None })
    }

    /// A body that is sent as it is, for a consumer that is not ours.
    pub fn plain(body: impl Into<String>) -> Self {
        Self::of(Content::Plain(body.into()))
    }

    /// Stands in a stream for an entry that could not be read, and is refused with `reason`. It may have belonged to
    /// any FIFO group, so no later FIFO message is sent.
    pub fn unreadable(reason: impl Into<String>) -> Self {
        Self { request: Request { unreadable: Some(reason.into()), ..Request::default() }, to: () }
    }

    fn of(content: Content) -> Self {
        Self { request: Request { content, ..Request::default() }, to: () }
    }
}

impl<J: Job> From<J> for Dispatch {
    fn from(job: J) -> Self {
        Self::job(job)
    }
}

impl<To> Dispatch<To> {
    /// Gives the job an id of your own, of up to 128 bytes. Where the app has records, it then runs as one job however
    /// often it is dispatched: the id is held until 7 days after the job has ended, and for as long as it is failed.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.request.id = Some(id.into());
        self
    }

    /// Waits this long before the job is due. Any length; not on a FIFO queue.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.request.delay = delay;
        self
    }

    /// Names the tenant, so that its jobs take turns with those of others. An empty name is no tenant.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.request.tenant = Some(tenant.into());
        self
    }

    /// Sends to another queue: see [`Settings::queue`](crate::Settings::queue).
    pub fn queue(mut self, queue: impl Into<String>) -> Self {
        self.request.queue = Some(queue.into());
        self
    }

    /// Overrides the job's tries, for this dispatch.
    pub fn tries(mut self, tries: u32) -> Self {
        self.request.tries = Some(tries);
        self
    }

    /// Overrides the job's retention, for this dispatch.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.request.retention = Some(retention);
        self
    }

    /// Adds a message attribute. SQS allows ten; with nine or fewer, tries are counted exactly.
    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<Attribute>) -> Self {
        self.request.attributes.insert(name.into(), value.into());
        self
    }

    /// Sets the FIFO group, within which jobs run in order. Default: the tenant, or else one group for the whole queue.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.request.group = Some(group.into());
        self
    }

    /// Sets the FIFO deduplication id. Without one, two identical jobs both run.
    pub fn dedup_id(mut self, id: impl Into<String>) -> Self {
        self.request.dedup_id = Some(id.into());
        self
    }
}

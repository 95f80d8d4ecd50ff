//! What a crate of flows needs of dispatching: giving a job a role, checking it, and keeping it to send later.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::request::{Content, Request};
use super::{Dispatch, DispatchError, Dispatcher};
use crate::job::data_key;
use crate::text;
use crate::time::millis;
use crate::wire::{Attributes, Role};

/// A job that has been checked, and is sent once another has ended. `unique` never drops it. This is stored data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FollowUp {
    job: String,
    data: Box<RawValue>,
    id: Option<String>,
    queue: Option<String>,
    tenant: Option<String>,
    group: Option<String>,
    tries: Option<u32>,
    delay_ms: u64,
    retention_ms: Option<u64>,
    depth: u32,
    attributes: Attributes,
}

/// What [`Dispatch`] offers to a crate of flows.
pub trait InFlow {
    /// Gives the job a part in a flow.
    #[must_use]
    fn with_role(self, role: Role) -> Self;

    /// Derives its id from `seed` in place of a random one. Unlike an id of the caller's, this is not held.
    #[must_use]
    fn known_by(self, seed: &[&str]) -> Self;

    /// The id that its caller has given it.
    fn own_id(&self) -> Option<&str>;

    /// A digest of its name, data, id and tenant. The order of the data's keys does not count.
    fn fingerprint(&self) -> String;

    /// The size of its data.
    fn bytes(&self) -> usize;
}

impl InFlow for Dispatch {
    fn with_role(mut self, role: Role) -> Self {
        self.request.role = Some(role);
        self
    }

    fn known_by(mut self, seed: &[&str]) -> Self {
        self.request.uuid = Some(text::derived_uuid(seed));
        self
    }

    fn own_id(&self) -> Option<&str> {
        self.request.id.as_deref()
    }

    fn fingerprint(&self) -> String {
        let (name, data) = self.request.content.name_and_data();
        let (id, tenant) = (self.own_id(), self.request.tenant.as_deref());
        text::digest(&[name, &data_key(data), id.unwrap_or_default(), tenant.unwrap_or_default()])
    }

    fn bytes(&self) -> usize {
        self.request.content.name_and_data().1.len()
    }
}

impl Content {
    fn name_and_data(&self) -> (&str, &str) {
        match self {
            Self::Job { name, data, .. } => (name, data.as_deref().map_or("", RawValue::get)),
            Self::Plain(body) => ("", body),
        }
    }
}

impl Dispatcher {
    /// Fails as sending this job with a role would, and sends nothing.
    pub fn check_in_flow(&self, job: &Dispatch) -> Result<(), DispatchError> {
        let role = Some(Role::new(RawValue::NULL.to_owned()));
        let encoded = self.encode(Request { role, ..job.request.clone() });
        encoded.map(drop).map_err(|refusal| DispatchError::Refused(refusal.reason))
    }

    /// Checks a job, and keeps what this dispatcher would give it, such as its tenant and its policy's queue.
    pub fn follow_up(&self, mut job: Dispatch) -> Result<FollowUp, DispatchError> {
        // It will be sent with an id, which takes room.
        let id = job.request.id.take();
        let job = job.id(id.as_deref().unwrap_or("id"));
        self.check_in_flow(&job)?;
        let Request { content, queue, tenant, group, tries, delay, retention, attributes, .. } = job.request;
        let Content::Job { name, data: Some(data), typed } = content else { unreachable!("it has been checked") };
        Ok(FollowUp {
            id,
            queue: queue.or(self.policy_of(&name, typed.as_ref().map(|typed| &typed.0)).queue.map(Into::into)),
            tenant: tenant.or_else(|| self.tenant.clone()),
            group,
            tries,
            delay_ms: millis(delay),
            retention_ms: retention.map(millis),
            depth: self.depth,
            attributes,
            job: name,
            data,
        })
    }
}

impl From<FollowUp> for Dispatch {
    fn from(follow_up: FollowUp) -> Self {
        let FollowUp { job, data, id, queue, tenant, group, tries, delay_ms, retention_ms, depth, attributes } =
            follow_up;
        let request = Request {
            content: Content::Job { name: job, data: Some(data), typed: None },
            // An empty tenant keeps it from getting that of the job which it follows.
            tenant: Some(tenant.unwrap_or_default()),
            delay: Duration::from_millis(delay_ms),
            retention: retention_ms.map(Duration::from_millis),
            follows_at_depth: Some(depth),
            id,
            queue,
            group,
            tries,
            attributes,
            ..Request::default()
        };
        Self { request, to: () }
    }
}

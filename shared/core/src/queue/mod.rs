//! The seam between the engine and SQS: a small trait, SQS's limits, and calls made in batches.

pub(crate) mod batches;
pub(crate) mod limits;
pub(crate) mod sqs;
mod url;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

pub use self::url::QueueUrl;
use crate::{Attributes, Error, Message, Receipt};

/// What the library needs of a queue service. Each batch call takes up to ten entries and answers for each, in order.
#[async_trait]
pub trait Queue: Send + Sync {
    /// Sends messages, and gives their ids.
    async fn send(&self, queue: &QueueUrl, batch: &[&Outgoing]) -> Vec<Result<String, QueueError>>;

    /// Deletes received messages.
    async fn delete(&self, queue: &QueueUrl, batch: &[&Receipt]) -> Vec<Result<(), QueueError>>;

    /// Keeps each received message from other consumers for a time, counted from now.
    async fn hide(&self, queue: &QueueUrl, batch: &[&(&Receipt, Duration)]) -> Vec<Result<(), QueueError>>;

    /// Receives up to ten messages.
    async fn receive(&self, queue: &QueueUrl, poll: Poll) -> Result<Vec<Message>, QueueError>;

    /// Reads the queue's depth and settings.
    async fn describe(&self, queue: &QueueUrl) -> Result<QueueFacts, QueueError>;

    /// Exchanges received messages for the jobs that they stand for, each to be held for `lease`.
    async fn open(&self, messages: Vec<Message>, _lease: Duration) -> Opened {
        Opened { jobs: messages, spent: Vec::new() }
    }

    /// Lets go of whatever [`Queue::open`] holds for these. Only those that it answers `true` for may be acknowledged.
    async fn close(&self, receipts: &[&Receipt]) -> Vec<bool> {
        vec![true; receipts.len()]
    }
}

/// What received messages turned out to be. One that is in neither list stays on its queue.
#[derive(Debug, Default)]
pub struct Opened {
    /// Messages to run.
    pub jobs: Vec<Message>,
    /// Messages that need only be acknowledged.
    pub spent: Vec<Message>,
}

/// A message to send.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// Where to.
    pub queue: QueueUrl,
    /// The body.
    pub body: String,
    /// The attributes.
    pub attributes: Attributes,
    /// The wait before delivery, in place of the queue's own. SQS keeps at most 15 minutes of it.
    pub delay: Option<Duration>,
    /// The `MessageGroupId`.
    pub group: Option<String>,
    /// The `MessageDeduplicationId`.
    pub dedup_id: Option<String>,
    /// In round-robin mode, the tenant whose turn it waits for; empty for jobs without one.
    pub turn_of: Option<String>,
}

/// The terms of one receive.
#[derive(Clone, Copy, Debug)]
pub struct Poll {
    /// The most messages to take, from 1 to 10.
    pub most: usize,
    /// How long to wait for a first message, up to 20 s.
    pub wait: Duration,
    /// How long the messages stay hidden from other consumers.
    pub visibility: Duration,
}

/// A queue's approximate depth, and its settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueFacts {
    /// Messages ready to be received.
    pub waiting: u64,
    /// Messages received and not yet deleted.
    pub in_flight: u64,
    /// Messages whose delay has not passed.
    pub delayed: u64,
    /// How long the queue keeps a message.
    pub retention: Option<Duration>,
    /// The receives that its redrive policy allows.
    pub most_receives: Option<u32>,
}

/// A failed call, or a failed entry of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueError {
    /// The cause and, where known, the remedy.
    pub text: String,
    /// Whether trying again might help.
    pub transient: bool,
}

impl QueueError {
    /// An error that trying again might cure.
    pub fn transient(text: impl Into<String>) -> Self {
        Self { text: text.into(), transient: true }
    }

    /// An error that trying again will not cure.
    pub fn refused(text: impl Into<String>) -> Self {
        Self { text: text.into(), transient: false }
    }
}

impl fmt::Display for QueueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<QueueError> for Error {
    fn from(error: QueueError) -> Self {
        Self::new(error.text)
    }
}

impl Outgoing {
    /// A message with nothing but a body.
    pub fn new(queue: QueueUrl, body: impl Into<String>) -> Self {
        let (body, attributes) = (body.into(), Attributes::new());
        Self { queue, body, attributes, delay: None, group: None, dedup_id: None, turn_of: None }
    }

    /// A copy of `message` for `queue`: the same body and group, with these attributes.
    pub(crate) fn copy(queue: QueueUrl, message: &Message, attributes: Attributes) -> Self {
        Self { attributes, group: message.group.clone(), ..Self::new(queue, message.body.clone()) }.fit_to_queue()
    }

    /// Adds what a FIFO queue demands. A fresh deduplication id keeps equal bodies from being taken for one.
    pub(crate) fn fit_to_queue(mut self) -> Self {
        if self.queue.is_fifo() {
            self.group.get_or_insert_with(|| "default".into());
            self.dedup_id.get_or_insert_with(|| uuid::Uuid::new_v4().to_string());
        }
        self
    }
}

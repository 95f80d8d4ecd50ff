//! A job that waits in records. This is stored data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::text;
use crate::time::Time;
use crate::wire::{Attributes, Message, Outgoing, QueueUrl, RetryState, keys};

/// A parked job's record. A failed job is filed in the same form, with its failed queue and the time of its failure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Parked {
    pub v: u32,
    pub id: String,
    pub job: Option<String>,
    pub tenant: Option<String>,
    /// The flow whose cancel takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flow: Option<String>,
    pub reason: String,
    pub parked_at: Time,
    /// `None` if it waits in a line.
    pub due: Option<Time>,
    /// The URL of the queue that it returns to.
    pub queue: String,
    /// `None` if the message is in chunks.
    pub message: Option<ParkedMessage>,
    /// How many chunks hold the message's JSON.
    pub chunks: usize,
    /// Until then, a waker is sending it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claimed_until: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filed: Option<FiledAs>,
}

/// What only a failed job's record has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FiledAs {
    pub message_id: String,
    pub sent_at: Time,
    pub redriven_from: Option<String>,
    /// The URL of the queue that it failed on.
    pub source: Option<String>,
    pub tries: Option<u32>,
}

/// Leads from a failed job's id, or its message's, to its record.
#[derive(Serialize, Deserialize)]
pub(crate) struct IndexEntry {
    pub id: String,
    pub key: String,
}

impl FiledAs {
    /// By its message's id, and by its own.
    pub fn index_keys(&self, id: &str) -> [String; 2] {
        [keys::failed_message(&self.message_id), keys::failed_id(id, &text::digest(&[&self.message_id]))]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ParkedMessage {
    body: String,
    attributes: Attributes,
    group: Option<String>,
    fairness_key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trace_header: Option<String>,
}

/// The jobs that wait for a slot of one concurrency limit, or for the end of one pause.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Line {
    /// The digest in the keys of the limit's slots, or else the pause's key and a shard.
    pub limit: String,
    pub capacity: u32,
    /// The key of the pause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<String>,
}

impl Line {
    pub fn for_limit(limit: String, capacity: u32) -> Self {
        Self { limit, capacity, pause: None }
    }

    pub fn for_pause(key: &str, shard: u32) -> Self {
        Self { limit: format!("{key}:{shard}"), capacity: 0, pause: Some(key.into()) }
    }
}

/// The time that a rate limit has given a held job. It is no permit: the limit is checked again then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Appointment {
    /// A digest of the limit and its rate.
    pub rate: String,
    pub at: Time,
}

impl ParkedMessage {
    pub fn of(message: Outgoing) -> Self {
        let Outgoing { body, attributes, group, fairness_key, trace_header, .. } = message;
        Self { body, attributes, group, fairness_key, trace_header }
    }

    pub fn as_received(message: &Message) -> Self {
        let Message { body, attributes, group, trace_header, .. } = message.clone();
        Self { body, attributes, group, fairness_key: None, trace_header }
    }

    pub fn put_into(self, message: &mut Message) {
        (message.body, message.attributes) = (self.body, self.attributes);
        (message.group, message.trace_header) = (self.group, self.trace_header);
    }

    pub fn from_chunks(chunks: impl Iterator<Item = String>) -> Option<Self> {
        serde_json::from_str(&chunks.collect::<String>()).ok()
    }

    /// Makes the job due now, whatever it waited for.
    pub fn make_due(&mut self, now: Time) {
        let state = RetryState::stored(&self.attributes);
        let first_due = state.first_due.map(|due| due.min(now));
        self.attributes = RetryState { due: Some(now), first_due, ..state }.write_into(&self.attributes);
    }

    /// Has the job delivered at once, and judged by the newest rules. It keeps its due time.
    pub fn refer_to_rules(&mut self) {
        self.attributes =
            RetryState { by_rule: true, ..RetryState::stored(&self.attributes) }.write_into(&self.attributes);
    }

    pub fn into_outgoing(self, queue: &str, now: Time) -> Result<Outgoing, Error> {
        let (queue, Self { body, attributes, group, fairness_key, trace_header }) = (queue.parse::<QueueUrl>()?, self);
        let state = RetryState::stored(&attributes);
        let wait = state.due.filter(|_| !state.by_rule).map_or(Duration::ZERO, |due| due.since(now));
        let delay = (!queue.is_fifo()).then_some(wait);
        Ok(Outgoing { attributes, group, fairness_key, trace_header, delay, ..Outgoing::new(queue, body) }
            .fit_to_queue())
    }
}

//! A batch's own record, and the keys of all the others. This is stored data.

use std::collections::BTreeSet;
use std::time::Duration;

use lambda_jobs::Time;
use lambda_jobs::flow::digest;
use serde::{Deserialize, Serialize};

/// Longer than a member may be delayed, and then be failed.
const KEPT_FOR: Duration = Duration::from_hours(800 * 24);
pub(super) const HEAD: &str = "head";
/// Before the name of a chunk that the sender is at work on. The record says since when.
pub(super) const SENDING: &str = "sending:";
/// Every batch, the newest first.
pub(super) const LIST: &str = "batch:list";
/// Every batch, by when the sweep should next look at it.
pub(super) const WATCH: &str = "batch:watch";

/// Names one batch, and no later one with its id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BatchKey {
    pub id: String,
    pub created: Time,
}

impl BatchKey {
    pub(super) fn digest(&self) -> String {
        digest(&[&self.id, &self.created.0.to_string()])
    }

    /// Holds its callbacks, its chunks and its unfinished pages. A cancel names this too.
    pub(super) fn partition(&self) -> String {
        format!("batch:parts:{}", self.digest())
    }

    pub(super) fn expires_at(&self) -> Time {
        self.created + KEPT_FOR
    }

    pub(super) fn key_in_list(&self) -> String {
        format!("{:020}:{}", u64::MAX - self.created.0, self.digest())
    }

    pub(super) fn key_in_watch(&self, at: Time) -> String {
        format!("{:020}:{}", at.0, self.digest())
    }
}

pub(super) fn head_partition(id: &str) -> String {
    format!("batch:head:{}", digest(&[id]))
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Head {
    pub key: BatchKey,
    pub expires_at: Time,
    /// The id of the job that waits for it.
    pub wakes: Option<String>,
    pub seal: Option<Seal>,
    pub is_cancelled: bool,
    pub has_failure: bool,
    pub fired: BTreeSet<Event>,
    pub finished: Option<Time>,
}

/// Why the sender will add nothing more.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Seal {
    AllSent,
    /// Its sender fell silent, or it was cancelled first.
    GivenUp,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Event {
    Then,
    Catch,
    Finally,
}

impl Event {
    pub fn name(self) -> &'static str {
        match self {
            Self::Then => "then",
            Self::Catch => "catch",
            Self::Finally => "finally",
        }
    }

    /// The key of its callback.
    pub fn key(self) -> String {
        format!("callback:{}", self.name())
    }
}

impl Head {
    pub fn new(key: BatchKey, wakes: Option<String>) -> Self {
        let expires_at = key.expires_at();
        Self {
            key,
            expires_at,
            wakes,
            seal: None,
            is_cancelled: false,
            has_failure: false,
            fired: BTreeSet::new(),
            finished: None,
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.fired.contains(&Event::Then)
    }
}

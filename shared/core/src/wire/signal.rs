//! Signals, and where the jobs that wait for them are parked. This is stored data.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::time::Time;

/// A job that waits for a signal leaves records no sooner than this before its time is up, because no signal can
/// wake it in a queue.
pub(crate) const SIGNAL_LEAD: Duration = Duration::from_secs(5);

/// A signal that has been sent to a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signal {
    /// When it was sent.
    pub at: Time,
    /// What it says.
    pub data: Box<RawValue>,
}

/// Leads from a job's id to its place among the parked jobs.
#[derive(Serialize, Deserialize)]
pub(crate) struct Waiter {
    pub partition: String,
    pub key: String,
    pub signals: Vec<String>,
    /// Tells apart the jobs that share an id.
    pub dispatch: String,
}

/// What a job that is suspended waits for.
#[derive(Clone, Debug)]
pub struct Suspension {
    /// The time at which it runs again.
    pub until: Time,
    /// The names of the signals that wake it sooner.
    pub signals: Vec<String>,
    /// What an operator is told.
    pub reason: String,
}

//! The record of a job that holds its id: one with its caller's id, or with steps. This is stored data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Time;
use crate::wire::{Delivery, JobStatus, State};

/// How long an id stays held after its job has ended.
pub(crate) const HELD_AFTER_END: Duration = Duration::from_hours(7 * 24);
/// A job that has not ended is delivered within this time: the longest stay in records, and then in a queue.
pub(crate) const MAX_ABSENCE: Duration = Duration::from_hours(45 * 24);
/// Longer than SQS keeps any message.
const MAX_TIME_QUEUED: Duration = Duration::from_hours(15 * 24);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IdRecord {
    pub status: JobStatus,
    /// Tells the job's own copies from other dispatches under its id.
    pub dispatch: String,
    /// Random, so that a later job with this id shares neither its steps nor the ids of what it leads to.
    pub token: String,
    pub lock: Option<Lock>,
    /// The steps last until then, and so does this record while the job has not ended or is failed.
    pub kept_until: Time,
    /// The latest time that any copy of the job has been due.
    pub last_due: Time,
    /// Its dead letter has been deleted, so a new job may have the id. Its steps stay, in case there is another letter.
    pub is_forgotten: bool,
}

/// One delivery's sole right to run the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lock {
    pub owner: String,
    pub until: Time,
    /// It has lapsed once, and its owner has been given a last chance to renew it.
    pub is_contested: bool,
}

/// Why a delivery may not run its job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IdRefusal {
    /// It must look again later, and if the job is locked, then in this time.
    InUse(Option<Duration>),
    /// Another message stands for the job, or the job has ended.
    Duplicate,
    /// The job has failed, and this may be its only message.
    HasFailed,
}

impl IdRecord {
    /// Whether the id is free for this delivery to begin a new job under.
    pub fn is_over(&self, delivery: &Delivery, now: Time) -> bool {
        let is_free = self.is_forgotten || (self.has_ended() && !self.has_lately_ended(now));
        is_free && !delivery.retry_state.held
    }

    /// Whether it has ended, and its id is still held.
    pub fn has_lately_ended(&self, now: Time) -> bool {
        self.has_ended() && now.since(self.status.since) < HELD_AFTER_END
    }

    /// A failed job has not, because it may be retried.
    pub fn has_ended(&self) -> bool {
        self.status.state.is_final() && self.status.state != State::Failed
    }

    /// `dispatch` is the delivery's own.
    pub fn admits(&self, delivery: &Delivery, dispatch: &str, now: Time) -> Result<(), IdRefusal> {
        let is_own = self.dispatch == dispatch;
        match self.status.state {
            _ if self.has_ended() => Err(IdRefusal::Duplicate),
            State::Failed => self.admits_after_failure(delivery, is_own),
            _ if !is_own && delivery.shares_ending() => Err(IdRefusal::InUse(None)),
            _ if !is_own => Err(IdRefusal::Duplicate),
            _ => match &self.lock {
                Some(lock) if now < lock.until => Err(IdRefusal::InUse(Some(lock.until.since(now)))),
                _ => Ok(()),
            },
        }
    }

    /// A message that may be the dead letter itself, moved back, is never dropped.
    fn admits_after_failure(&self, delivery: &Delivery, is_own: bool) -> Result<(), IdRefusal> {
        let failed_at = self.status.since;
        if delivery.retry_state.renewed {
            return if delivery.dispatched_at() >= failed_at { Ok(()) } else { Err(IdRefusal::HasFailed) };
        }
        // As a dead letter of its own, it is retried along with the job, and so hears of a later success.
        if !is_own && delivery.shares_ending() {
            return Err(IdRefusal::HasFailed);
        }
        if !is_own || self.is_forgotten || delivery.message.sent_at <= failed_at {
            return Err(IdRefusal::Duplicate);
        }
        // A message with no room for our attribute cannot say that it was retried. It has no copies either.
        if delivery.return_path.makes_copies() { Err(IdRefusal::HasFailed) } else { Ok(()) }
    }

    /// An ended job's record outlasts its stray copies, so that none of them runs it again.
    pub fn expires_at(&self) -> Time {
        if self.has_ended() {
            (self.status.since + HELD_AFTER_END).max(self.last_due + MAX_TIME_QUEUED)
        } else {
            self.kept_until.max(self.last_due + MAX_ABSENCE)
        }
    }
}

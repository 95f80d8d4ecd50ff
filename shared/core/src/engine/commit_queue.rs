//! Decisions that wait to be committed together, because SQS takes ten entries for the price of one.

use std::time::Duration;

use tokio::time::Instant;

use super::commit::{Acknowledge, Decided};
use super::scheduler::Activity;
use super::source::Mode;
use crate::wire::{Message, limits};

/// In the worker, how long a decision waits for others to share its calls.
const LINGER: Duration = Duration::from_millis(250);
/// In a batch, this many decisions with effects are committed while jobs still run, so that the time which is kept
/// for committing is enough for the rest.
const MAX_PENDING_EFFECTS: usize = 200;

pub(super) struct CommitQueue {
    mode: Mode,
    jobs: Vec<Decided>,
    spent: Vec<Message>,
    with_effects: usize,
    /// A job cannot start until these are committed.
    is_urgent: bool,
    linger: Duration,
    /// When the oldest entry was added.
    since: Instant,
}

pub(super) struct CommitBatch {
    pub jobs: Vec<Decided>,
    pub spent: Vec<Message>,
    pub how: Acknowledge,
}

impl CommitQueue {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            jobs: Vec::new(),
            spent: Vec::new(),
            with_effects: 0,
            is_urgent: false,
            linger: LINGER,
            since: Instant::now(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.spent.is_empty()
    }

    pub fn add(&mut self, job: Decided, is_urgent: bool) {
        self.note_first_entry();
        self.is_urgent |= is_urgent;
        self.with_effects += usize::from(job.decision.needs_calls());
        self.jobs.push(job);
    }

    /// Takes the spent messages of a receive, and makes room for the decisions on its jobs.
    pub fn expect(&mut self, jobs: usize, spent: Vec<Message>) {
        self.note_first_entry();
        self.jobs.reserve(jobs);
        self.spent.extend(spent);
    }

    pub fn stop_lingering(&mut self) {
        self.linger = Duration::ZERO;
    }

    fn note_first_entry(&mut self) {
        if self.is_empty() {
            self.since = Instant::now();
        }
    }

    /// Takes what should be committed now, if anything.
    pub fn take_due(&mut self, activity: Activity) -> Option<CommitBatch> {
        if self.is_empty() {
            return None;
        }
        // A commit before the end of a batch deletes its messages. Otherwise a crash would bring each of them back
        // beside its own copy.
        match (self.mode, activity) {
            (Mode::Batch, Activity::Empty) => Some(self.take_all(Acknowledge::BySource)),
            (Mode::Batch, Activity::Finishing) => None,
            _ if self.is_urgent || activity == Activity::WaitingForCommit => {
                Some(self.take_all(Acknowledge::ByDeleting))
            }
            (Mode::Batch, _) => self.take_effects(),
            (Mode::Continuous, _) if self.has_waited_enough(activity) => Some(self.take_all(Acknowledge::ByDeleting)),
            (Mode::Continuous, _) => self.take_full_calls(),
        }
    }

    fn has_waited_enough(&self, activity: Activity) -> bool {
        // A FIFO group yields nothing more until its messages are deleted, and a flow until its runs are committed.
        let holds_up_others = |Decided { run, end, .. }: &Decided| {
            run.delivery().message.is_fifo() || run.delivery().role().is_some() || end.has_id_record()
        };
        (activity == Activity::Empty && self.jobs.iter().any(holds_up_others)) || self.since.elapsed() >= self.linger
    }

    fn take_all(&mut self, how: Acknowledge) -> CommitBatch {
        (self.with_effects, self.is_urgent) = (0, false);
        CommitBatch { jobs: std::mem::take(&mut self.jobs), spent: std::mem::take(&mut self.spent), how }
    }

    fn take_effects(&mut self) -> Option<CommitBatch> {
        if self.with_effects < MAX_PENDING_EFFECTS {
            return None;
        }
        self.with_effects = 0;
        let jobs = self.jobs.extract_if(.., |job| job.decision.needs_calls()).collect();
        Some(CommitBatch { jobs, spent: Vec::new(), how: Acknowledge::ByDeleting })
    }

    fn take_full_calls(&mut self) -> Option<CommitBatch> {
        let count = self.jobs.len() - self.jobs.len() % limits::MAX_BATCH_ENTRIES;
        if count == 0 {
            return None;
        }
        self.since = Instant::now();
        let jobs = self.jobs.drain(..count).collect();
        Some(CommitBatch { jobs, spent: std::mem::take(&mut self.spent), how: Acknowledge::ByDeleting })
    }
}

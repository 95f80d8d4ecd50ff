//! Where each of the scheduler's jobs is: waiting, running, or ended and not yet decided.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::super::result::{RunEnd, RunResult};
use super::super::run::Run;
use super::super::source::Mode;
use super::entry::Entry;
use super::ready_set::ReadySet;
use crate::app::{Stage, StopCause};
use crate::wire::Delivery;

/// How long a stopped job has to let go of its thread before it counts as blocking it.
pub(super) const STOP_GRACE: Duration = Duration::from_millis(100);
/// Waking the driver would cost more than a run this short, so its end is reported with those that follow it.
const QUICK_RUN: Duration = Duration::from_micros(200);
/// A worker that has had no lane for a job in this time hands it back, because another worker may be idle.
const MAX_WAIT_FOR_LANE: Duration = Duration::from_secs(30);

/// What the scheduler is doing, as far as the timing of commits goes.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Activity {
    /// Every job has been decided.
    Empty,
    Running,
    /// Every job has ended, and the last of them are being decided.
    Finishing,
    /// What has been decided should be committed at once: a suspect waits for that, or could lose it in a crash.
    WaitingForCommit,
}

pub(super) struct State {
    mode: Mode,
    pub waiting: ReadySet,
    running: Vec<Entry>,
    /// Ends that have not been sent to their callers yet.
    ended: Vec<(Entry, RunEnd)>,
    /// Jobs that have been added and not yet decided.
    open: usize,
    /// Of those, the ones that have ended.
    undecided: usize,
    /// Jobs whose FIFO groups go on only once they are in the failed queue.
    pub awaiting_commit: Vec<Arc<Run>>,
    pub lanes: usize,
    /// The last job to end was quick, and none has paused since. Further lanes would only contend with each other.
    pub are_lanes_keeping_up: bool,
    cutoff: Option<Instant>,
    is_closed: bool,
    pub has_stopped_any: bool,
}

impl State {
    pub fn new(mode: Mode, cutoff: Option<Instant>) -> Self {
        Self {
            mode,
            waiting: ReadySet::new(mode),
            running: Vec::new(),
            ended: Vec::new(),
            open: 0,
            undecided: 0,
            awaiting_commit: Vec::new(),
            lanes: 0,
            are_lanes_keeping_up: false,
            cutoff,
            is_closed: false,
            has_stopped_any: false,
        }
    }

    pub fn add(&mut self, entries: Vec<Entry>) {
        self.are_lanes_keeping_up = false;
        self.open += entries.len();
        self.waiting.add(entries);
        self.release_if_closed();
    }

    /// Whether nothing will start or end until the driver acts.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.undecided == 0 && !self.waiting.has_ready()
    }

    pub fn activity(&self) -> Activity {
        match self.open {
            0 => Activity::Empty,
            open if open == self.undecided => Activity::Finishing,
            _ if self.is_idle() || self.waiting.suspects.is_one_running() => Activity::WaitingForCommit,
            _ => Activity::Running,
        }
    }

    pub fn longest_run(&self) -> Duration {
        let time_running = |entry: &Entry| match entry.run.scope.stage() {
            Stage::Started { at, .. } => at.elapsed(),
            Stage::Waiting | Stage::BuildingState { .. } => Duration::ZERO,
        };
        self.running.iter().map(time_running).max().unwrap_or_default()
    }

    /// The next job for a lane. Without one, the lane ends.
    pub fn start_next(&mut self) -> Option<Entry> {
        let next = self.waiting.take_ready();
        match &next {
            Some(entry) => self.running.push(entry.clone()),
            None => self.lanes -= 1,
        }
        next
    }

    /// Ends a lane's job, and gives the lane its next.
    pub fn finish(&mut self, run: &Arc<Run>, end: RunEnd) -> Option<Entry> {
        // A job that is no longer listed was given up on, and its lane with it.
        let place = self.running.iter().position(|entry| Arc::ptr_eq(&entry.run, run))?;
        let (entry, was_quick) =
            (self.running.swap_remove(place), end.timing.is_none_or(|timing| timing.ran < QUICK_RUN));
        self.are_lanes_keeping_up = was_quick && self.waiting.has_ready();
        if end.lets_group_go_on() {
            self.waiting.advance_group(entry.delivery());
        }
        self.end(entry, end);
        self.waiting.run_ended();
        if !was_quick || !self.waiting.has_ready() {
            self.report_ends();
        }
        self.start_next()
    }

    pub fn decided(&mut self) {
        self.open -= 1;
        self.undecided -= 1;
    }

    /// Hands back, unrun, every job behind this one in its FIFO group.
    pub fn halt_group(&mut self, delivery: &Delivery) {
        let followers = self.waiting.groups.take_followers(delivery);
        self.release(followers, "it is behind an unfinished job of its FIFO group");
    }

    pub fn close(&mut self, cutoff: Instant) {
        (self.is_closed, self.cutoff) = (true, Some(cutoff));
        self.release_if_closed();
    }

    /// Stops the jobs that have run out of time, and gives up on those that do not stop.
    pub fn stop_overdue(&mut self, now: Instant) {
        // A job may have blocked its lane without pausing.
        self.are_lanes_keeping_up = false;
        let is_cut_off = self.cutoff.is_some_and(|cutoff| now >= cutoff);
        self.is_closed |= is_cut_off;
        self.release_if_closed();
        if self.mode == Mode::Continuous
            && let Some(cutoff) = now.checked_sub(MAX_WAIT_FOR_LANE)
        {
            let hoarded = self.waiting.take_hoarded(cutoff);
            self.release(hoarded, "this worker had no lane for it");
        }
        for Entry { run, .. } in &self.running {
            if is_cut_off || run.scope.times_out_at().is_some_and(|at| now >= at) {
                run.scope.stop(StopCause::OutOfTime);
                self.has_stopped_any = true;
            }
        }
        let is_stuck = |entry: &mut Entry| entry.run.scope.stopped().is_some_and(|stop| now >= stop.at + STOP_GRACE);
        for entry in self.running.extract_if(.., is_stuck).collect::<Vec<_>>() {
            self.lanes -= 1;
            let end = entry.run.end_by_stop(true);
            self.end(entry, end);
            self.waiting.run_ended();
        }
        self.report_ends();
    }

    pub fn stop_all(&mut self) {
        self.waiting.take_all();
        self.running.iter().for_each(|entry| entry.run.scope.stop(StopCause::OutOfTime));
    }

    fn release_if_closed(&mut self) {
        if self.is_closed {
            let unstarted = self.waiting.take_all();
            self.release(unstarted, "there was no time left to start it");
        }
    }

    fn release(&mut self, entries: impl IntoIterator<Item = Entry>, reason: &'static str) {
        for entry in entries {
            self.end(entry, RunEnd::unstarted(RunResult::Released(reason)));
        }
        self.report_ends();
    }

    fn end(&mut self, entry: Entry, end: RunEnd) {
        self.undecided += 1;
        self.ended.push((entry, end));
    }

    fn report_ends(&mut self) {
        for (Entry { run, caller }, end) in self.ended.drain(..) {
            // The caller has gone only if the driver was dropped, and then nothing is acknowledged.
            let _ = caller.ends.send((run, end));
        }
    }
}

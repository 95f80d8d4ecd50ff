//! How much a worker asks for, and when.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A worker fetches ahead only what it is likely to start within this time.
const SOON: Duration = Duration::from_secs(1);
/// Quick jobs can end faster than they are committed. Past this many, and one for each lane, no more are fetched.
const MAX_COMMITTING: usize = 300;

pub(super) struct Intake {
    concurrency: usize,
    batch: usize,
    /// Messages received whose jobs have not ended.
    held: usize,
    /// Messages asked for by receives under way.
    asked: usize,
    /// The last receive found something, so more than one at a time is worth it.
    flowing: bool,
    recent_ends: VecDeque<Instant>,
}

impl Intake {
    pub fn new(concurrency: usize, batch: usize) -> Self {
        Self { concurrency, batch, held: 0, asked: 0, flowing: false, recent_ends: VecDeque::new() }
    }

    /// How many messages to ask for now, if any. `followers` of those held wait behind their FIFO groups, so they keep
    /// no lane busy. `uncommitted` counts those held too.
    pub fn room(&mut self, followers: usize, uncommitted: usize) -> Option<usize> {
        if uncommitted.saturating_sub(self.held) >= MAX_COMMITTING + self.concurrency {
            return None;
        }
        while self.recent_ends.front().is_some_and(|at| at.elapsed() > SOON) {
            self.recent_ends.pop_front();
        }
        let held = self.held.saturating_sub(followers);
        let room = (self.concurrency + self.recent_ends.len()).saturating_sub(held + self.asked);
        // A part of a batch costs as much as a whole one, so it is asked for only when a lane would otherwise idle.
        let is_worth_it = if self.asked == 0 {
            room >= self.batch || held < self.concurrency
        } else {
            self.flowing && room >= self.batch
        };
        Some(room.min(self.batch)).filter(|count| is_worth_it && *count > 0)
    }

    pub fn asked(&mut self, count: usize) {
        self.asked += count;
    }

    pub fn received(&mut self, asked: usize, count: usize) {
        self.asked -= asked;
        self.held += count;
        if asked > 0 {
            self.flowing = count > 0;
        }
    }

    /// These messages turned out not to be jobs.
    pub fn discard(&mut self, count: usize) {
        self.held -= count;
    }

    pub fn ended(&mut self) {
        self.held -= 1;
        self.recent_ends.push_back(Instant::now());
        if self.recent_ends.len() > 2 * (self.concurrency + self.batch) {
            self.recent_ends.pop_front();
        }
    }
}

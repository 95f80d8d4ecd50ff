//! The cancels that this process has read.
//!
//! A cancel takes only what was dispatched before it. So a process reads none until it meets a job that is older than
//! the last, and then only as far back as its jobs go.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Rules, Subject};
use crate::error::Error;
use crate::ports::{LAST_KEY, RetryBudget};
use crate::time::Time;
use crate::wire::{Cancel, Target, keys};

/// Cancels that are made at once may be stored, and stamped, this far out of order.
const MAX_DISORDER: Duration = Duration::from_mins(1);
/// Keeps a worker's memory from growing for ever.
const KEPT_FOR: Duration = Duration::from_hours(24);
const PAGE: usize = 500;

/// The time of the last cancel. Each cancel gives it a new version.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    pub at: Time,
    pub version: u64,
}

#[derive(Default)]
pub(super) struct Cancels {
    ids: HashMap<String, Made>,
    targets: HashMap<Target, Made>,
    flows: HashMap<String, Made>,
    /// Every cancel of this span is here.
    whole: Option<Span>,
    /// A read that has begun, and its next key. If its job is cut off, the next job goes on with it.
    reading: Option<(Span, String)>,
    emptied_at: Time,
}

#[derive(Clone)]
pub(super) struct Made {
    pub at: Time,
    pub by: Arc<str>,
}

#[derive(Clone, Copy)]
struct Span {
    from: Time,
    to: Stamp,
}

impl Span {
    fn reaches(self, dispatched_at: Time) -> bool {
        self.from <= dispatched_at - MAX_DISORDER
    }
}

impl Cancels {
    pub fn are_enough_for(&self, dispatched_at: Time, last: Stamp) -> bool {
        dispatched_at > last.at + MAX_DISORDER
            || self.whole.is_some_and(|span| span.reaches(dispatched_at) && span.to == last)
    }

    /// When the job was cancelled, and by whom.
    pub fn find(&self, job: Subject) -> Option<Made> {
        let takes_it = |made: &&Made| job.dispatched_at <= made.at;
        // Whoever cancels a UUID has seen that job, even if a slow clock puts the cancel before its dispatch.
        let has_seen_it = |made: &&Made| {
            job.is_first_dispatch
                && job.dispatched_at <= made.at + MAX_DISORDER
                && uuid::Uuid::try_parse(job.id).is_ok()
        };
        let by_id = self.ids.get(job.id).filter(|made| takes_it(made) || has_seen_it(made));
        let by_flow =
            job.flow.and_then(|flow| self.flows.get(flow)).filter(|made| takes_it(made) || job.is_first_dispatch);
        if by_id.or(by_flow).is_some() || self.targets.is_empty() {
            return by_id.or(by_flow).cloned();
        }
        Target::all_that_take(job.job, job.tenant)
            .filter_map(|target| self.targets.get(&target))
            .find(takes_it)
            .cloned()
    }

    pub fn forget_if_old(&mut self, now: Time) {
        if now.since(self.emptied_at) > KEPT_FOR {
            *self = Self { emptied_at: now, ..Self::default() };
        }
    }

    /// The next key to read for a job of this age, or `None` once there are enough.
    fn next_key(&mut self, dispatched_at: Time, last: Stamp, now: Time) -> Option<String> {
        if self.reading.is_none() && !self.are_enough_for(dispatched_at, last) {
            let (from, start) = match self.whole {
                Some(span) if span.reaches(dispatched_at) => (span.from, span.to.at - MAX_DISORDER),
                // Twice as far as this job needs, so that each older job does not cost another read.
                _ => {
                    let from = dispatched_at - now.since(dispatched_at) - 2 * MAX_DISORDER;
                    (from, from)
                }
            };
            self.reading = Some((Span { from, to: last }, keys::at(start, "")));
        }
        self.reading.as_ref().map(|(_, key)| key.clone())
    }

    fn add(&mut self, Cancel { at, by, ids, target, flow }: Cancel) {
        let made = Made { at, by: by.into() };
        let keep_later = |old: &mut Made| {
            if old.at < at {
                *old = made.clone();
            }
        };
        for id in ids {
            self.ids.entry(id).and_modify(keep_later).or_insert_with(|| made.clone());
        }
        if let Some(flow) = flow {
            self.flows.entry(flow).and_modify(keep_later).or_insert_with(|| made.clone());
        }
        if let Some(target) = target {
            self.targets.entry(target).and_modify(keep_later).or_insert_with(|| made.clone());
        }
    }
}

impl Rules {
    pub(super) async fn read_cancels(&self, dispatched_at: Time, last: Stamp) -> Result<(), Error> {
        loop {
            let Some(first_key) = self.known.lock().cancels.next_key(dispatched_at, last, self.clock.now()) else {
                return Ok(());
            };
            let page = RetryBudget::TWICE
                .call(|| Box::pin(self.records.read(keys::CANCELS, &first_key, LAST_KEY, PAGE)))
                .await?;
            let cancels = &mut self.known.lock().cancels;
            page.iter().filter_map(|record| record.json()).for_each(|cancel| cancels.add(cancel));
            let span = cancels.reading.take().map(|(span, _)| span);
            match page.get(PAGE - 1) {
                Some(last_read) => cancels.reading = span.map(|span| (span, last_read.next_key())),
                None => cancels.whole = span,
            }
        }
    }
}

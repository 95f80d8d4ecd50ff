//! What this process knows of pauses and cancels, and what they mean for a job.

mod cancels;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::cancels::{Cancels, Made, Stamp};
use crate::error::Error;
use crate::ports::{Clock, FIRST_KEY, LAST_KEY, RecordClient, RetryBudget};
use crate::time::Time;
use crate::wire::{Delivery, Pause, Target, keys};

/// By the wall clock, because Lambda freezes a process between invocations.
const MAX_AGE: Duration = Duration::from_secs(5);
/// Jobs wait while no rules are known, so a first read that failed is soon tried again.
const MAX_AGE_OF_ERROR: Duration = Duration::from_secs(1);
pub(crate) const MAX_PAUSES: usize = 1000;

pub(crate) struct Rules {
    pub records: RecordClient,
    clock: Clock,
    known: Mutex<Known>,
    /// Held while records are read, so that a batch makes one read.
    reading: tokio::sync::Mutex<()>,
}

struct Known {
    /// When the last read began, whether or not it worked.
    read_at: Option<Time>,
    /// The last that could be read, or else why none could.
    standing: Result<Standing, Error>,
    cancels: Cancels,
}

/// The partition that is read every few seconds.
#[derive(Default)]
pub(crate) struct Standing {
    pub pauses: HashMap<Target, Pause>,
    pub last_cancel: Option<Stamp>,
}

/// The rule that keeps a job from running.
pub(crate) enum Ruling {
    Cancelled { at: Time, by: Arc<str> },
    Paused(Pause),
}

/// What the rules need to know of a job.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub id: &'a str,
    pub job: Option<&'a str>,
    pub tenant: Option<&'a str>,
    pub flow: Option<&'a str>,
    pub dispatched_at: Time,
    /// It is known not to have been sent back from the failed jobs.
    pub is_first_dispatch: bool,
    /// Rules that were read before this time are too old for it.
    pub not_before: Time,
}

impl<'a> Subject<'a> {
    pub fn of(delivery: &'a Delivery) -> Self {
        let receipt = delivery.message.receipt().filter(|_| delivery.retry_state.by_rule);
        Self {
            id: delivery.id(),
            job: delivery.name(),
            tenant: delivery.tenant(),
            flow: delivery.flow(),
            dispatched_at: delivery.dispatched_at(),
            is_first_dispatch: !delivery.retry_state.renewed,
            not_before: receipt.map_or(Time(0), |receipt| receipt.received_at),
        }
    }
}

impl Rules {
    pub fn new(records: RecordClient, clock: Clock) -> Self {
        let standing = Err(Error::unavailable("they have not been read"));
        let known = Mutex::new(Known { read_at: None, standing, cancels: Cancels::default() });
        Self { records, clock, known, reading: tokio::sync::Mutex::default() }
    }

    /// Whether it is known, without a call, that no rule holds the job.
    pub fn is_clear(&self, job: Subject) -> bool {
        let known = self.known.lock();
        known.is_fresh(job, self.clock.now())
            && known.missing_cancels(job).is_none()
            && matches!(known.judge(job), Ok(None))
    }

    /// Fails if the rules that could hold the job have never been read.
    pub async fn judge(&self, job: Subject<'_>) -> Result<Option<Ruling>, Error> {
        let (now, _reading) = (self.clock.now(), self.reading.lock().await);
        if !self.known.lock().is_fresh(job, now) {
            self.refresh().await;
        }
        let missing = self.known.lock().missing_cancels(job);
        if let Some(stamp) = missing {
            self.read_cancels(job.dispatched_at, stamp)
                .await
                .map_err(|error| error.context("cancels could not be read"))?;
        }
        self.known.lock().judge(job)
    }

    /// Has the next job read them again, after this process has changed them.
    pub fn forget(&self) {
        self.known.lock().read_at = None;
    }

    pub async fn read_standing(&self, retries: RetryBudget) -> Result<Standing, Error> {
        // Two operators at once can go a little over the limit.
        let read = retries.call(|| Box::pin(self.records.read(keys::RULES, FIRST_KEY, LAST_KEY, 2 * MAX_PAUSES)));
        let mut standing = Standing::default();
        for record in read.await? {
            if record.key == keys::LAST_CANCEL {
                standing.last_cancel = record.json().map(|at| Stamp { at, version: record.version });
            } else if let Some(pause) = record.json::<Pause>() {
                standing.pauses.insert(pause.target.clone(), pause);
            }
        }
        Ok(standing)
    }

    async fn refresh(&self) {
        let began = self.clock.now();
        let read = self.read_standing(RetryBudget::TWICE).await;
        let mut known = self.known.lock();
        known.read_at = Some(began);
        known.cancels.forget_if_old(began);
        match read {
            Err(error) if known.standing.is_ok() => {
                tracing::warn!(%error, "pauses and cancels could not be read, so the last known ones hold");
                // A slow failure must not leave the next job to try at once.
                known.read_at = Some(self.clock.now());
            }
            read => known.standing = read,
        }
    }
}

impl Known {
    fn is_fresh(&self, job: Subject, now: Time) -> bool {
        let max_age = if self.standing.is_ok() { MAX_AGE } else { MAX_AGE_OF_ERROR };
        // A clock can be set back.
        self.read_at.is_some_and(|at| at >= job.not_before.min(now) && now.since(at).max(at.since(now)) < max_age)
    }

    /// How far cancels must be read before the job can be judged, if they must.
    fn missing_cancels(&self, job: Subject) -> Option<Stamp> {
        let stamp = self.standing.as_ref().ok()?.last_cancel?;
        (!self.cancels.are_enough_for(job.dispatched_at, stamp)).then_some(stamp)
    }

    fn judge(&self, job: Subject) -> Result<Option<Ruling>, Error> {
        let unknown = |error: &Error| error.clone().context("pauses and cancels could not be read");
        let pauses = &self.standing.as_ref().map_err(unknown)?.pauses;
        if let Some(Made { at, by }) = self.cancels.find(job) {
            return Ok(Some(Ruling::Cancelled { at, by }));
        }
        if pauses.is_empty() {
            return Ok(None);
        }
        Ok(Target::all_that_take(job.job, job.tenant)
            .find_map(|target| pauses.get(&target))
            .cloned()
            .map(Ruling::Paused))
    }
}

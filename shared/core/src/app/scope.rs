//! What a job's context shares with the engine that runs it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, SetOnce};
use tokio::time::Instant;

use super::findings::Findings;
use super::forwarding::OutsideEnding;
use super::threads::Threads;
use crate::client::{HeldId, Resources};
use crate::error::Error;
use crate::wire::{Delivery, IdRefusal, Suspension};

pub(crate) struct RunScope {
    pub delivery: Delivery,
    pub resources: Arc<Resources>,
    /// When the invocation cuts its jobs off.
    cutoff: Option<Instant>,
    /// With how far the clock had been advanced when the stage began.
    stage: Mutex<(Stage, Duration)>,
    pub is_in_lane: AtomicBool,
    pub(super) is_in_doubt: AtomicBool,
    pub threads: Threads,
    pub findings: Findings,
    /// Made on first use.
    pub(super) durable: OnceLock<Box<Durable>>,
    stop: SetOnce<Stop>,
}

/// What few runs have.
#[derive(Default)]
pub(super) struct Durable {
    pub held: OnceCell<Result<Arc<HeldId>, IdRefusal>>,
    pub has_progressed: AtomicBool,
    pub outside_ending: OnceLock<OutsideEnding>,
    /// What the crate that keeps the journal knows of this run.
    pub local: OnceLock<Arc<dyn Any + Send + Sync>>,
}

pub(crate) struct Stop {
    pub at: Instant,
    pub cause: StopCause,
}

pub(crate) enum StopCause {
    OutOfTime,
    /// It returns at once, at no cost, for this reason.
    HandedBack(&'static str),
    /// Its first step found that it may not run.
    Refused(IdRefusal),
    /// A step needs the records, and they cannot be used.
    Unavailable(Box<Error>),
    Suspended(Box<Suspension>),
}

/// How far a run has got.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    /// It waits for a lane, or is being admitted.
    Waiting,
    BuildingState {
        since: Instant,
    },
    /// The handler started `at` this time, when the job had been due for `waited`.
    Started {
        at: Instant,
        waited: Duration,
    },
}

impl RunScope {
    pub fn new(delivery: Delivery, resources: Arc<Resources>, cutoff: Option<Instant>) -> Self {
        Self {
            is_in_doubt: AtomicBool::new(delivery.retry_state.in_doubt),
            delivery,
            resources,
            cutoff,
            stage: Mutex::new((Stage::Waiting, Duration::ZERO)),
            is_in_lane: AtomicBool::new(false),
            threads: Threads::default(),
            findings: Findings::default(),
            durable: OnceLock::new(),
            stop: SetOnce::new(),
        }
    }

    pub(super) fn durable(&self) -> &Durable {
        self.durable.get_or_init(Box::default)
    }

    /// Whether the run has saved a step.
    pub fn has_progressed(&self) -> bool {
        self.durable.get().is_some_and(|durable| durable.has_progressed.load(Ordering::Relaxed))
    }

    pub fn stage(&self) -> Stage {
        self.stage.lock().0
    }

    pub fn set_stage(&self, stage: Stage) {
        *self.stage.lock() = (stage, self.resources.clock.skipped());
    }

    /// When the stage that it is in runs out of time.
    pub fn times_out_at(&self) -> Option<Instant> {
        let (since, limit) = match self.stage() {
            Stage::Waiting => return None,
            Stage::BuildingState { since } => (since, self.resources.settings.config.state_timeout),
            Stage::Started { at, .. } => (at, self.delivery.policy.timeout?.saturating_add(self.threads.time_queued())),
        };
        // A test may have moved the clock since.
        since.checked_add(limit.saturating_sub(self.resources.clock.skipped().saturating_sub(self.stage.lock().1)))
    }

    pub fn time_left(&self) -> Option<Duration> {
        let end = self.times_out_at().into_iter().chain(self.cutoff).min()?;
        Some(end.saturating_duration_since(Instant::now()))
    }

    /// Whether the job has queued for a core until the rest of it no longer fits the invocation.
    pub fn is_too_late_for_a_core(&self) -> bool {
        let (Stage::Started { at, .. }, Some(cutoff)) = (self.stage(), self.cutoff) else { return false };
        let (queued, now) = (self.threads.time_queued(), Instant::now());
        let expected =
            self.delivery.name().and_then(|name| self.resources.run_times.expected(name)).unwrap_or_default();
        // A job that has hardly waited would get no more time in another invocation.
        queued > (cutoff - at) / 10 && expected.saturating_sub((now - at).saturating_sub(queued)) > cutoff - now
    }

    /// Tells the run to end at its next `.await`. Only the first call counts.
    pub fn stop(&self, cause: StopCause) {
        let _ = self.stop.set(Stop { at: Instant::now(), cause });
    }

    /// Stops the run from within.
    pub async fn halt<T>(&self, cause: StopCause) -> T {
        self.stop(cause);
        std::future::pending().await
    }

    pub fn stopped(&self) -> Option<&Stop> {
        self.stop.get()
    }

    pub async fn wait_for_stop(&self) {
        self.stop.wait().await;
    }

    /// Whether any of the job's code is on a thread.
    pub fn is_on_a_thread(&self) -> bool {
        self.is_in_lane.load(Ordering::Acquire) || self.threads.is_busy()
    }
}

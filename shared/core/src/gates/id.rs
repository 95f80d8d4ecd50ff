//! An id names one job: a delivery takes the lock on it before anything else is done with the job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;

use crate::app::LOCK_LOST;
use crate::client::HeldId;
use crate::engine::{Gate, Permit, Run, RunEnd, RunResult};
use crate::job::Outcome;
use crate::ports::Clock;
use crate::wire::{Delivery, IdRefusal, JobStatus, State};

/// A job that has been paused this long may have steps that no copy of it has told of, and they must be renewed.
const LONG_PAUSE: Duration = Duration::from_hours(14 * 24);

pub(super) struct HoldId;

#[async_trait]
impl Gate for HoldId {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        let is_long_paused =
            || delivery.retry_state.by_rule && delivery.message.sent_at.since(delivery.first_due) > LONG_PAUSE;
        delivery.has_own_id() || delivery.must_hold_id() || (delivery.has_records && is_long_paused())
    }

    async fn before_run(&self, run: &Run, _: Option<&str>) -> Result<(), RunResult> {
        let (delivery, resources) = (run.delivery(), run.resources());
        if !delivery.has_records {
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| tracing::warn!("jobs that share an id all run, as JOBS_RECORDS_URL is not set"));
            return Ok(());
        }
        let held = match run.scope.hold_id().await? {
            Err(IdRefusal::InUse(None)) => return Ok(()),
            taken => taken?.clone(),
        };
        resources.renew_loaded_payload(delivery).await?;
        // A tracked job's own state must be saved first, because its duplicate would not save it.
        if !delivery.is_tracked() {
            let (status, clock) = (delivery.status(State::Completed, resources.clock.now()), resources.clock.clone());
            run.permits.add(Success { held, status, clock, is_recorded: AtomicBool::new(false) });
        }
        Ok(())
    }
}

/// Holds a job that shares the ending of another dispatch. That comes after the rules, so that a cancel ends its wait.
pub(super) struct AwaitOtherDispatch;

#[async_trait]
impl Gate for AwaitOtherDispatch {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        delivery.shares_ending() && delivery.must_hold_id()
    }

    async fn before_run(&self, run: &Run, _: Option<&str>) -> Result<(), RunResult> {
        Ok(run.scope.hold_id().await?.map(drop)?)
    }
}

/// The job may have waited since it took the lock.
pub(super) struct ConfirmLock;

#[async_trait]
impl Gate for ConfirmLock {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        delivery.must_hold_id()
    }

    async fn before_run(&self, run: &Run, _: Option<&str>) -> Result<(), RunResult> {
        match run.scope.held_id() {
            Some(held) if !held.confirm().await? => Err(RunResult::Released(LOCK_LOST)),
            _ => Ok(()),
        }
    }
}

/// Records a success at once. The commit does so too, but another job may crash the process before then.
struct Success {
    held: Arc<HeldId>,
    status: JobStatus,
    clock: Clock,
    is_recorded: AtomicBool,
}

#[async_trait]
impl Permit for Success {
    fn is_spent(&self) -> bool {
        self.is_recorded.load(Ordering::Relaxed)
    }

    async fn after_run(&self, end: &RunEnd) {
        self.is_recorded.store(true, Ordering::Relaxed);
        if matches!(end.result, RunResult::Completed) {
            self.held.give_up();
            let _ = self.held.slot.end(&JobStatus { since: self.clock.now(), ..self.status.clone() }).await;
        }
    }

    async fn after_commit(&self, _: &RunEnd, _: Outcome, _: bool) {}
}

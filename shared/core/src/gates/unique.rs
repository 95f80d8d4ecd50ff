//! `unique`: the dispatcher takes a lease for the job, and these gates free it.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;

use crate::client::UniqueLease;
use crate::engine::{Gate, Permit, Run, RunEnd, RunResult};
use crate::job::Outcome;
use crate::ports::{LeaseClient, LeaseEnd};
use crate::wire::Delivery;

/// Frees the lease just before the job starts, so that a change made during the run gets a run of its own.
pub(super) struct FreeAtStart;

/// Frees the lease once the job has ended: one that is unique until it has finished, or one that never started.
pub(super) struct FreeAtEnd;

fn has_lease(delivery: &Delivery) -> bool {
    delivery.extras().is_some_and(|extras| extras.unique.is_some())
}

fn lasts_until_finished(delivery: &Delivery) -> bool {
    delivery.policy.unique.is_some_and(|unique| unique.until_finished)
}

fn lease_of(run: &Run) -> Option<(UniqueLease, &LeaseClient)> {
    let digest = run.delivery().extras()?.unique.as_deref()?;
    Some((UniqueLease::new(digest, run.delivery().id(), run.delivery().flow()), run.resources().leases.as_ref()?))
}

#[async_trait]
impl Gate for FreeAtStart {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        has_lease(delivery) && !lasts_until_finished(delivery)
    }

    async fn before_run(&self, run: &Run, _: Option<&str>) -> Result<(), RunResult> {
        let Some((lease, store)) = lease_of(run) else { return Ok(()) };
        Ok(lease.free(store).await?)
    }
}

#[async_trait]
impl Gate for FreeAtEnd {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        has_lease(delivery)
    }

    async fn before_run(&self, run: &Run, _: Option<&str>) -> Result<(), RunResult> {
        if let Some((lease, store)) = lease_of(run) {
            let until_finished = lasts_until_finished(run.delivery());
            run.permits.add(Pending { lease, store: store.clone(), until_finished, is_free: AtomicBool::new(false) });
        }
        Ok(())
    }
}

struct Pending {
    lease: UniqueLease,
    store: LeaseClient,
    until_finished: bool,
    is_free: AtomicBool,
}

impl Pending {
    async fn free(&self, end: &RunEnd) {
        let was_freed_at_start = end.has_started() && !self.until_finished;
        if !was_freed_at_start && let Err(error) = self.lease.free(&self.store).await {
            tracing::warn!(%error, id = self.lease.id(), "a unique job's lease could not be freed, and is tried again");
            self.store.end(&self.lease.key, &self.lease.owner, LeaseEnd::Release).await;
        }
        self.is_free.store(true, Ordering::Relaxed);
    }
}

#[async_trait]
impl Permit for Pending {
    fn is_spent(&self) -> bool {
        self.is_free.load(Ordering::Relaxed)
    }

    async fn after_run(&self, end: &RunEnd) {
        if end.result.is_done() || matches!(end.result, RunResult::Fatal(_) | RunResult::Expired) {
            self.free(end).await;
        }
    }

    async fn after_commit(&self, end: &RunEnd, outcome: Outcome, _: bool) {
        if outcome.is_final() {
            self.free(end).await;
        }
    }
}

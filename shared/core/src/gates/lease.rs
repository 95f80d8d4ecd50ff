//! A lease that lasts for one run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::app::{RunScope, StopCause};
use crate::engine::{Run, RunResult};
use crate::error::Error;
use crate::ports::{Claim, LeaseClient, LeaseEnd, new_owner};
use crate::wire::keys::DONE;

/// A lease lasts this long and is renewed, so a crash leaves nothing locked for longer.
const LEASE_TIME: Duration = Duration::from_secs(30);
/// An invocation that ends within this time takes its leases for all of it, and saves the renewals.
const MAX_UNRENEWED: Duration = Duration::from_secs(40);

pub(super) struct Lease {
    store: LeaseClient,
    key: String,
    owner: String,
    capacity: u32,
    has_ended: AtomicBool,
}

/// Why a lease was not given.
pub(super) enum Denied {
    /// Other runs hold the key.
    Full,
    /// The key is marked as finished.
    Done,
    StoreFailed(Error),
}

impl Lease {
    /// Takes one of the `capacity` places under `key`, until the run ends.
    pub async fn acquire(run: &Run, key: String, capacity: u32) -> Result<Arc<Self>, Denied> {
        Self::acquire_for(run, key, capacity, run.budget.time_to_outlast().filter(|time| *time <= MAX_UNRENEWED)).await
    }

    /// Takes the only place under `key`. After a crash, it stays taken until the invocation would have ended.
    pub async fn acquire_for_invocation(run: &Run, key: String) -> Result<Arc<Self>, Denied> {
        Self::acquire_for(run, key, 1, run.budget.time_to_outlast()).await
    }

    async fn acquire_for(
        run: &Run,
        key: String,
        capacity: u32,
        fixed_time: Option<Duration>,
    ) -> Result<Arc<Self>, Denied> {
        let (store, owner) = (store(run).map_err(Denied::StoreFailed)?.clone(), new_owner());
        match store
            .acquire(&key, &owner, fixed_time.unwrap_or(LEASE_TIME), capacity)
            .await
            .map_err(Denied::StoreFailed)?
        {
            Claim::Acquired => {}
            Claim::Held { by, .. } if by == DONE => return Err(Denied::Done),
            Claim::Held { .. } => return Err(Denied::Full),
        }
        let lease = Arc::new(Self { store, key, owner, capacity, has_ended: AtomicBool::new(false) });
        if fixed_time.is_none() {
            run.resources().io.spawn(lease.clone().keep_renewing(Arc::downgrade(&run.scope)));
        }
        Ok(lease)
    }

    /// A blocked thread keeps its run alive, so its lease is renewed for as long as its code may be running.
    async fn keep_renewing(self: Arc<Self>, run: Weak<RunScope>) {
        loop {
            tokio::time::sleep(LEASE_TIME / 4).await;
            let Some(run) = run.upgrade().filter(|_| !self.has_ended()) else { return };
            match self.renew().await {
                Ok(true) => {}
                Ok(false) => {
                    tracing::error!(
                        key = self.key,
                        id = run.delivery.id(),
                        "a lease was lost to another job, so this one stops"
                    );
                    return run
                        .stop(StopCause::HandedBack("it lost its guard's lease to another job, and was stopped"));
                }
                Err(error) => tracing::warn!(%error, key = self.key, "a guard's lease could not be renewed"),
            }
        }
    }

    /// Tells whether the run may go on. A lease that has lapsed, as in an outage, is taken again if there is room.
    async fn renew(&self) -> Result<bool, Error> {
        if self.store.transfer(&self.key, &self.owner, &self.owner, LEASE_TIME).await? || self.has_ended() {
            return Ok(true);
        }
        tracing::warn!(key = self.key, "a running job's lease was lost, and is being taken again");
        let claim = self.store.reacquire(&self.key, &self.owner, LEASE_TIME, self.capacity).await?;
        if self.has_ended() {
            self.store.end(&self.key, &self.owner, LeaseEnd::Release).await;
            return Ok(true);
        }
        Ok(claim == Claim::Acquired)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    pub async fn release(&self) {
        self.end(LeaseEnd::Release).await;
    }

    /// Leaves the key marked as finished for `remembered`.
    pub async fn mark_done(&self, remembered: Duration) {
        self.end(LeaseEnd::Transfer(DONE, remembered)).await;
    }

    async fn end(&self, how: LeaseEnd) {
        if !self.has_ended.swap(true, Ordering::Relaxed) {
            self.store.end(&self.key, &self.owner, how).await;
        }
    }
}

impl Denied {
    /// The result for a run that needed to be the only one of `subject`.
    pub fn for_duplicate_of(self, subject: &str) -> RunResult {
        match self {
            Self::Done => RunResult::Duplicate(format!("duplicate: {subject} has already run")),
            Self::Full => RunResult::held(format!("{subject} is running elsewhere")),
            Self::StoreFailed(error) => error.into(),
        }
    }
}

pub(super) fn store(run: &Run) -> Result<&LeaseClient, Error> {
    run.resources().leases.as_ref().ok_or_else(|| Error::config("a guard needs a store; set JOBS_STORE_URL"))
}

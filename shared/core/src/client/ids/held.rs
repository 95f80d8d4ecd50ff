//! One delivery's lock on its job.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::IdSlot;
use crate::client::Resources;
use crate::error::Error;
use crate::ports::{RetryBudget, new_owner};
use crate::time::Time;
use crate::wire::{Delivery, IdRecord, IdRefusal, JobStatus, Lock, MAX_ABSENCE, State};

/// The lock lasts this long and is renewed, so a crash keeps the job from running no longer.
const LOCK_TIME: Duration = Duration::from_secs(6);
/// An outage makes a lock lapse too, though its job still runs. Once the records answer again, its owner has this long.
const LAST_CHANCE: Duration = Duration::from_secs(4);

pub(crate) struct HeldId {
    pub slot: IdSlot,
    /// As it was when the lock was taken.
    pub record: IdRecord,
    owner: String,
    renewed_at: Mutex<Time>,
    is_given_up: AtomicBool,
}

impl HeldId {
    pub const RENEW_EVERY: Duration = Duration::from_secs(2);

    /// The outer error means that the records cannot be used.
    pub async fn take(resources: &Resources, delivery: &Delivery) -> Result<Result<Self, IdRefusal>, Error> {
        let (slot, owner) = (IdSlot::of(resources, delivery, RetryBudget::TWICE)?, new_owner());
        let (now, mut admission, mut is_new) = (resources.clock.now(), Ok(()), false);
        let (status, lock) = (delivery.status(State::Running, now), new_lock(&owner, now));
        let record = slot.update(|found| {
            let current = found.filter(|record| !record.is_over(delivery, now));
            admission = current.map_or(Ok(()), |record| record.admits(delivery, &slot.dispatch, now));
            is_new = current.is_none();
            if let Some(record) = current.filter(|_| admission.is_ok())
                && let Some(lapsed) = record.lock.clone().filter(|lock| !lock.is_contested)
            {
                admission = Err(IdRefusal::InUse(Some(LAST_CHANCE)));
                let lock = Some(Lock { until: resources.clock.now() + LAST_CHANCE, is_contested: true, ..lapsed });
                return Some(IdRecord { lock, ..record.clone() });
            }
            admission.is_ok().then(|| IdRecord {
                status: status.clone(),
                dispatch: slot.dispatch.clone(),
                lock: Some(lock.clone()),
                is_forgotten: false,
                last_due: found.map_or(Time(0), |record| record.last_due),
                ..current.cloned().unwrap_or_else(|| slot.new_record(status.clone()))
            })
        });
        let mut record = record.await?.expect("it found a record, or made one");
        if let Err(refusal) = admission {
            return Ok(Err(refusal));
        }
        if is_new && delivery.is_tracked() {
            resources.forget_success(delivery.id()).await?;
        }
        if record.kept_until < now + MAX_ABSENCE {
            slot.keep_until(&record, now + 2 * MAX_ABSENCE).await?;
            record.kept_until = now + 2 * MAX_ABSENCE;
        }
        Ok(Ok(Self { slot, record, owner, renewed_at: Mutex::new(now), is_given_up: AtomicBool::new(false) }))
    }

    /// Tells whether the lock is still this delivery's. One that has lapsed is, unless another has taken it.
    pub async fn renew(&self) -> Result<bool, Error> {
        let now = self.slot.store.now();
        let lock = new_lock(&self.owner, now);
        let is_ours = self.change(|record| record.lock = Some(lock.clone())).await?;
        if is_ours {
            *self.renewed_at.lock() = now;
        }
        Ok(is_ours)
    }

    /// Like [`HeldId::renew`], but it makes no call while no other delivery can have taken the lock.
    pub async fn confirm(&self) -> Result<bool, Error> {
        let is_fresh = self.slot.store.now().since(*self.renewed_at.lock()) < LOCK_TIME;
        Ok(!self.is_given_up() && (is_fresh || self.renew().await?))
    }

    /// Says where the job stands until its next delivery, and lets that one run it.
    pub async fn unlock(&self, status: &JobStatus) -> Result<(), Error> {
        self.give_up();
        let unlock = |record: &mut IdRecord| {
            (record.status, record.lock) = (status.clone(), None);
            record.last_due = record.last_due.max(status.due.unwrap_or(status.since));
        };
        self.change(unlock).await.map(drop)
    }

    /// Ends the renewals.
    pub fn give_up(&self) {
        self.is_given_up.store(true, Ordering::Relaxed);
    }

    pub fn is_given_up(&self) -> bool {
        self.is_given_up.load(Ordering::Relaxed)
    }

    /// Changes the record if the lock is still this delivery's, and tells whether it was.
    async fn change(&self, change: impl Fn(&mut IdRecord)) -> Result<bool, Error> {
        let mut is_ours = false;
        let update = self.slot.update(|found| {
            let mut record = found.filter(|record| is_locked_by(record, &self.owner)).cloned();
            is_ours = record.is_some();
            record.iter_mut().for_each(&change);
            record
        });
        update.await?;
        Ok(is_ours)
    }
}

fn new_lock(owner: &str, now: Time) -> Lock {
    Lock { owner: owner.into(), until: now + LOCK_TIME, is_contested: false }
}

fn is_locked_by(record: &IdRecord, owner: &str) -> bool {
    record.lock.as_ref().is_some_and(|lock| lock.owner == owner)
}

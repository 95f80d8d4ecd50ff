//! An id names one job. Its record says which dispatch holds it, which delivery may run it, and how it ended.

mod held;

use std::time::Duration;

use futures_util::FutureExt;

pub(crate) use self::held::HeldId;
use super::{Resources, Store};
use crate::error::Error;
use crate::ports::{Expected, Record, RetryBudget, side_by_side};
use crate::time::Time;
use crate::wire::{Delivery, HELD_AFTER_END, IdRecord, JobStatus, MAX_ABSENCE, State, keys};

/// The key of a caller's id. Other ids may be shared by several jobs, as by the subscribers of one SNS message.
const OWN_ID: &str = "-";
/// A step that lasts nearly long enough was renewed by a call that was cut short.
const RENEWAL_SLACK: Duration = Duration::from_hours(24);

/// Where one delivery's record is.
pub(crate) struct IdSlot {
    store: Store,
    partition: String,
    key: String,
    pub dispatch: String,
}

impl IdSlot {
    pub fn of(resources: &Resources, delivery: &Delivery, retries: RetryBudget) -> Result<Self, Error> {
        let dispatch = delivery.dispatch_digest();
        Ok(Self {
            store: resources.store("ids and steps are", retries)?,
            partition: keys::id(delivery.id()),
            key: if delivery.has_own_id() { OWN_ID.into() } else { dispatch.clone() },
            dispatch,
        })
    }

    fn new_record(&self, status: JobStatus) -> IdRecord {
        IdRecord {
            kept_until: status.since + MAX_ABSENCE * 4 / 3,
            status,
            dispatch: self.dispatch.clone(),
            token: uuid::Uuid::new_v4().simple().to_string(),
            lock: None,
            last_due: Time(0),
            is_forgotten: false,
        }
    }

    pub async fn read(&self) -> Result<Option<IdRecord>, Error> {
        self.store.get(&self.partition, &self.key).await
    }

    /// Stores what `change` gives, if anything, and gives the record that is then there.
    async fn update(
        &self,
        mut change: impl FnMut(Option<&IdRecord>) -> Option<IdRecord>,
    ) -> Result<Option<IdRecord>, Error> {
        let with_expiry = |found: Option<&IdRecord>| {
            let record = change(found)?;
            let expires_at = record.expires_at();
            Some((record, expires_at))
        };
        self.store.update(&self.partition, &self.key, with_expiry).await
    }

    /// Records how the job has ended, whoever has its lock. The first ending stands, but success outranks a failure.
    pub async fn end(&self, status: &JobStatus) -> Result<Option<IdRecord>, Error> {
        self.update(|found| match found {
            None => Some(self.new_record(status.clone())),
            Some(record) if record.dispatch != self.dispatch || record.has_ended() => None,
            Some(record) if record.status.state == State::Failed && status.state != State::Completed => None,
            Some(record) => Some(IdRecord { status: status.clone(), lock: None, ..record.clone() }),
        })
        .await
    }

    /// Has the record and the job's steps last until then. If this is cut short, the next call goes on with it.
    pub async fn keep_until(&self, record: &IdRecord, until: Time) -> Result<(), Error> {
        let (store, journal) = (&self.store, keys::journal(&record.token));
        let mut steps = store.list(&journal, "").await?;
        steps.retain(|step| step.expires_at < until - RENEWAL_SLACK);
        let renew = async |step: &Record| {
            store.write(&journal, &Record::new(&step.key, &step.value, until), Expected::Anything).await
        };
        side_by_side(steps.iter().map(|step| renew(step).boxed()).collect())
            .await
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        let is_same_job = |found: &&IdRecord| found.token == record.token && found.kept_until < until;
        self.update(|found| found.filter(is_same_job).map(|found| IdRecord { kept_until: until, ..found.clone() }))
            .await?;
        Ok(())
    }

    /// The steps of a job that has ended stay only while its id is held, for an operator to see.
    pub async fn retire_steps(&self, record: &IdRecord) -> Result<(), Error> {
        self.store.retire(&keys::journal(&record.token), HELD_AFTER_END).await
    }
}

impl Resources {
    /// The record of the job with this id. If several jobs share it, one that has not ended comes first.
    pub async fn read_id(&self, id: &str) -> Result<Option<IdRecord>, Error> {
        let store = self.store("ids and steps are", RetryBudget::BRIEF)?;
        let found = store.list(&keys::id(id), "").await?;
        let kept = found.iter().filter(|record| store.now() < record.expires_at);
        Ok(kept
            .filter_map(|record| record.json::<IdRecord>())
            .max_by_key(|record| (!record.has_ended(), record.status.since)))
    }

    /// Keeps a failed job's record, if it has one, for as long as it may be retried and then be on its way.
    pub async fn keep_failed_id(&self, delivery: &Delivery, until: Time, retries: RetryBudget) -> Result<(), Error> {
        let slot = IdSlot::of(self, delivery, retries)?;
        match slot.read().await? {
            Some(record) if !record.has_ended() => slot.keep_until(&record, until + MAX_ABSENCE).await,
            _ => Ok(()),
        }
    }

    /// The record of the job that has this as its caller's id.
    pub async fn read_own_id(&self, id: &str) -> Result<Option<IdRecord>, Error> {
        self.store("ids and steps are", RetryBudget::BRIEF)?.get(&keys::id(id), OWN_ID).await
    }

    /// Lets a new job have the id of a failed one, and none of its signals.
    pub async fn free_failed_id(&self, id: &str) -> Result<(), Error> {
        let (store, signals) = (self.store("ids and steps are", RetryBudget::BRIEF)?, keys::signals(id));
        for signal in store.list(&signals, "").await? {
            store.delete(&signals, &signal.key).await?;
        }
        let forget = |found: Option<&IdRecord>| {
            let record = found.filter(|record| record.status.state == State::Failed)?;
            Some((IdRecord { is_forgotten: true, ..record.clone() }, record.expires_at()))
        };
        store.update(&keys::id(id), OWN_ID, forget).await.map(drop)
    }
}

//! Signals. The sender stores one and then looks for its job, and the job parks and then looks for the signal. So at
//! least one of them sees the other.

use std::time::Duration;

use serde_json::value::RawValue;

use super::entry::Entry;
use super::{Parking, Start};
use crate::client::{Dispatcher, Store};
use crate::error::Error;
use crate::ports::RetryBudget;
use crate::wire::{Delivery, MAX_ABSENCE, Signal, Waiter, keys};

/// A signal may come early, for a job that is delayed or failed for up to a year.
const KEPT_FOR: Duration = Duration::from_hours(400 * 24);

/// The signals that a job is parked for.
pub(super) struct Awaited {
    pub id: String,
    pub dispatch: String,
    pub names: Vec<String>,
}

impl Store {
    pub(crate) async fn read_signal(&self, id: &str, name: &str) -> Result<Option<Signal>, Error> {
        self.get(&keys::signals(id), &keys::signal(name)).await
    }
}

impl Dispatcher {
    /// Stores a signal, unless the job has one of that name, and wakes the job if it waits for it. Gives `false`, and
    /// stores nothing, if this is the caller's id of a job that has ended.
    pub async fn deliver_signal(&self, id: &str, name: &str, data: Box<RawValue>) -> Result<bool, Error> {
        let (store, resources) = (self.store("signals are")?, self.resources());
        if resources.read_own_id(id).await?.is_some_and(|record| record.has_lately_ended(store.now())) {
            return Ok(false);
        }
        let (partition, parking) = (keys::signals(id), Parking::of(resources).expect("there are records"));
        store
            .put_first(&partition, &keys::signal(name), Signal { at: store.now(), data }, store.now() + KEPT_FOR)
            .await?;
        for record in store.list(&partition, keys::WAITER).await? {
            let waiter: Waiter = record.value()?;
            if waiter.signals.iter().any(|awaited| awaited == name) {
                parking.wake_waiter(&store, &waiter).await?;
                store.delete(&partition, &record.key).await?;
            }
        }
        Ok(true)
    }
}

impl Parking {
    /// Parks a job where a signal finds it.
    pub(super) async fn store_waiter(
        &self,
        awaited: &Awaited,
        entry: &Entry,
        storing: impl Future<Output = Result<(), Error>>,
        retries: RetryBudget,
    ) -> Result<(), Error> {
        let store = self.resources.store("signals are", retries)?;
        let (partition, key) = (entry.partition.clone(), entry.record.key.clone());
        let waiter = Waiter { partition, key, signals: awaited.names.clone(), dispatch: awaited.dispatch.clone() };
        let key = format!("{}{}", keys::WAITER, waiter.key);
        store.put(&keys::signals(&awaited.id), &key, &waiter, self.now() + MAX_ABSENCE).await?;
        storing.await?;
        for name in &awaited.names {
            if store.read_signal(&awaited.id, name).await?.is_some() {
                return self.wake_waiter(&store, &waiter).await;
            }
        }
        Ok(())
    }

    /// For a job that has ended: removes its stray copies that are parked, and its signals.
    pub async fn forget_signals(&self, delivery: &Delivery, retries: RetryBudget) -> Result<(), Error> {
        let (store, partition) = (self.resources.store("signals are", retries)?, keys::signals(delivery.id()));
        let records = store.list(&partition, "").await?;
        for record in &records {
            let waiter = record.json::<Waiter>().filter(|waiter| waiter.dispatch == delivery.dispatch_digest());
            if let Some(waiter) = waiter
                && let Some(entry) = parked(&store, &waiter).await?
            {
                self.remove(&entry, retries).await?;
            }
            // A later job with this id must find no signal. Any other id may be shared with a job that has not ended.
            if delivery.has_own_id() {
                store.delete(&partition, &record.key).await?;
            }
        }
        if records.is_empty() { Ok(()) } else { store.retire(&partition, MAX_ABSENCE).await }
    }

    async fn wake_waiter(&self, store: &Store, waiter: &Waiter) -> Result<(), Error> {
        while let Some(mut entry) = parked(store, waiter).await? {
            // No sweep would follow up on a waker that died before the job's time is up. A second copy does no harm.
            entry.parked.claimed_until = None;
            if self.wake(&[entry], Start::Now).await.remove(0)? {
                break;
            }
        }
        Ok(())
    }
}

async fn parked(store: &Store, Waiter { partition, key, .. }: &Waiter) -> Result<Option<Entry>, Error> {
    Ok(store.range(partition, key, key, 1).await?.pop().and_then(|found| Entry::read(partition, found)))
}

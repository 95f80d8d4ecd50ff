//! Looks after batches: reports one that is not sealed, gives up on it in the end, and frees old records.

use std::time::Duration;

use futures_util::FutureExt;
use lambda_jobs::ports::Record;
use lambda_jobs::{Dispatcher, Error, Time};

use super::head::{BatchKey, Head, LIST, Seal, WATCH};
use super::page::Chunk;
use super::records::{BatchRecords, all, store_of};
use super::send::seal;

/// An unsealed batch is reported when its sender has been silent for this long.
pub(super) const REPORT_AFTER: Duration = Duration::from_mins(15);
/// Often enough to keep the alarm raised.
const REPORT_EVERY: Duration = Duration::from_mins(5);
const GIVE_UP_AFTER: Duration = Duration::from_hours(24);
const KEPT_AFTER_SUCCESS: Duration = Duration::from_hours(30 * 24);
const AT_ONCE: usize = 100;

pub(crate) async fn sweep(dispatcher: &Dispatcher) -> Result<(), Error> {
    let store = store_of(dispatcher)?;
    let look_at = async |due: &Record| {
        let batch = BatchRecords::new(dispatcher, due.value()?)?;
        match batch.look_after().await? {
            Some(next) => batch.watch(next).await?,
            None => store.delete(LIST, &batch.key.key_in_list()).await?,
        }
        store.delete(WATCH, &due.key).await
    };
    let (mut first, last, mut result) = ("0".to_owned(), format!("{:020}~", store.now().0), Ok(()));
    loop {
        let due = store.range(WATCH, &first, &last, AT_ONCE).await?;
        // One batch's trouble must not keep the sweep from the rest.
        result = result.and(all(due.iter().map(|due| look_at(due).boxed()).collect()).await.map(drop));
        let Some(last_read) = due.get(AT_ONCE - 1) else { return result };
        first = format!("{}!", last_read.key);
    }
}

impl BatchRecords<'_> {
    pub async fn watch(&self, at: Time) -> Result<(), Error> {
        self.store
            .put(WATCH, &self.key.key_in_watch(at), &self.key, at.max(self.key.expires_at()) + KEPT_AFTER_SUCCESS)
            .await
    }

    /// Says when to look again, or `None` if the batch has expired. Rival sweeps choose the same time.
    async fn look_after(&self) -> Result<Option<Time>, Error> {
        let (Some(head), now) = (self.head().await?, self.store.now()) else { return Ok(None) };
        // A job that sends it as a step may be retried much later. Only that job waits for it, and its failure is noticed.
        if head.seal.is_none() && head.wakes.is_none() && !self.give_up_if_silent().await? {
            return Ok(Some(next_look(&self.key, now, |age| age + REPORT_EVERY)));
        }
        // Its sender may have died just after sealing it.
        self.fire_what_is_due().await?;
        if head.has_succeeded() {
            return Ok(self.retire(head).await?.map(|head| head.expires_at));
        }
        Ok(Some(next_look(&self.key, now, |age| age * 2).min(head.expires_at)))
    }

    /// Tells whether it has.
    async fn give_up_if_silent(&self) -> Result<bool, Error> {
        let chunks = self.chunks().await?;
        let last_heard = chunks.iter().filter(|chunk| chunk.depth == 0).map(|chunk| chunk.at).max();
        let (batch, silence) = (&self.key.id, self.store.now().since(last_heard.unwrap_or(self.key.created)));
        if silence >= GIVE_UP_AFTER {
            tracing::error!(batch, "a batch was never sealed, and is given up on");
            self.change_head(|head| seal(head, Seal::GivenUp)).await?;
        } else if silence >= REPORT_AFTER {
            tracing::error!(batch, cannot_start = true, "a batch is not sealed; send it again, or cancel it");
        }
        Ok(silence >= GIVE_UP_AFTER)
    }

    /// The head comes last, so that this is done again if it is cut short.
    async fn retire(&self, head: Head) -> Result<Option<Head>, Error> {
        let expires_at = self.store.now() + KEPT_AFTER_SUCCESS;
        if head.expires_at <= expires_at {
            return Ok(Some(head));
        }
        let pages: Vec<_> = self.chunks().await?.iter().flat_map(Chunk::pages).collect();
        let endings = pages.iter().map(|page| self.endings_partition(page));
        let partitions: Vec<_> =
            endings.chain("0123456789abcdef".chars().map(|digit| self.ids_partition(digit))).collect();
        all(partitions.iter().map(|partition| self.store.retire(partition, Duration::ZERO).boxed()).collect()).await?;
        self.store.retire(&self.partition, KEPT_AFTER_SUCCESS + GIVE_UP_AFTER).await?;
        let shorten = |head: &mut Head| {
            head.expires_at = expires_at;
            true
        };
        self.change_head(shorten).await
    }
}

/// The first of the batch's ages, each made from the last by `next`, that is yet to come.
fn next_look(key: &BatchKey, now: Time, next: fn(Duration) -> Duration) -> Time {
    let mut age = REPORT_AFTER;
    while key.created + age <= now {
        age = next(age);
    }
    key.created + age
}

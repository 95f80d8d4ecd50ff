//! Reading and writing the records of one batch.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lambda_jobs::flow::{Store, digest};
use lambda_jobs::ports::{Record, side_by_side};
use lambda_jobs::{Dispatcher, Error};
use serde::Serialize;

use super::head::{BatchKey, HEAD, Head, head_partition};
use super::page::{CHUNK, Chunk, Page, Tally};

pub(super) fn store_of(dispatcher: &Dispatcher) -> Result<Store, Error> {
    dispatcher.store("batches are")
}

/// Makes calls side by side, and fails if any does.
pub(super) async fn all<T>(calls: Vec<BoxFuture<'_, Result<T, Error>>>) -> Result<Vec<T>, Error> {
    side_by_side(calls).await.into_iter().collect()
}

pub(super) struct BatchRecords<'a> {
    pub dispatcher: &'a Dispatcher,
    pub store: Store,
    pub key: BatchKey,
    pub partition: String,
}

impl<'a> BatchRecords<'a> {
    pub fn new(dispatcher: &'a Dispatcher, key: BatchKey) -> Result<Self, Error> {
        Ok(Self { dispatcher, store: store_of(dispatcher)?, partition: key.partition(), key })
    }

    /// `None` once the batch has expired.
    pub async fn head(&self) -> Result<Option<Head>, Error> {
        self.change_head(|_| false).await
    }

    /// `change` tells whether it has changed anything.
    pub async fn change_head(&self, change: impl Fn(&mut Head) -> bool) -> Result<Option<Head>, Error> {
        let update = |found: Option<&Head>| {
            let mut head = found.filter(|head| head.key == self.key)?.clone();
            let has_changed = change(&mut head);
            has_changed.then_some(head.expires_at).map(|expires_at| (head, expires_at))
        };
        let head = self.store.update(&head_partition(&self.key.id), HEAD, update).await?;
        Ok(head.filter(|head| head.key == self.key))
    }

    pub async fn put(&self, key: &str, value: &(impl Serialize + Sync)) -> Result<(), Error> {
        self.store.put(&self.partition, key, value, self.key.expires_at()).await
    }

    pub async fn chunk(&self, name: &str) -> Result<Option<Chunk>, Error> {
        self.store.get(&self.partition, &Chunk::key(name)).await
    }

    pub async fn chunks(&self) -> Result<Vec<Chunk>, Error> {
        self.store.list(&self.partition, CHUNK).await?.iter().map(Record::value).collect()
    }

    /// Each page has a partition of its own, so that no partition is hot.
    pub fn endings_partition(&self, page: &Page) -> String {
        format!("batch:ends:{}", digest(&[&self.partition, &page.name]))
    }

    /// Where the ids that begin with this hex digit of their digest are kept.
    pub fn ids_partition(&self, digit: char) -> String {
        format!("{}:ids:{digit}", self.partition)
    }

    /// Each writer adds a record of its own, so none has to wait for another.
    pub async fn add_endings(&self, page: &Page, tally: Tally) -> Result<(), Error> {
        self.store.put(&self.endings_partition(page), &tally.key(), &0, self.key.expires_at()).await
    }

    pub async fn tally(&self, page: &Page) -> Result<Tally, Error> {
        let records = self.store.list(&self.endings_partition(page), "").await?;
        Ok(records.iter().filter_map(|record| Tally::of_key(&record.key)).fold(Tally::default(), Tally::merge))
    }

    pub async fn tallies(&self, pages: &[Page]) -> Result<Vec<Tally>, Error> {
        all(pages.iter().map(|page| self.tally(page).boxed()).collect()).await
    }

    /// Takes a page whose members have all ended off the open ones. It is never missing from both lists meanwhile.
    pub async fn close(&self, page: &Page, tally: Tally) -> Result<(), Error> {
        if tally.failed() > 0 {
            self.put(&page.failed_key(), page).await?;
        } else if tally.has_ever_failed() {
            self.store.delete(&self.partition, &page.failed_key()).await?;
        }
        self.store.delete(&self.partition, &page.open_key()).await
    }
}

//! Records as values: JSON, retried calls, whole ranges, and updates that start again when they lose a race.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::ports::{Clock, Expected, FIRST_KEY, LAST_KEY, Record, RecordClient, RetryBudget};
use crate::time::Time;

/// The most records in one read.
const PAGE: usize = 250;
/// Each round is lost only to another writer's progress.
const MAX_ROUNDS: usize = 50;

/// An app's records. Every partition is under the app's prefix.
#[derive(Clone)]
pub struct Store {
    records: RecordClient,
    clock: Clock,
    retries: RetryBudget,
}

impl Store {
    pub(crate) fn new(records: RecordClient, clock: Clock, retries: RetryBudget) -> Self {
        Self { records, clock, retries }
    }

    /// The time on the app's clock.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// The value under a key, unless it has expired.
    pub async fn get<T: DeserializeOwned>(&self, partition: &str, key: &str) -> Result<Option<T>, Error> {
        let found = self.range(partition, key, key, 1).await?.pop();
        found.filter(|record| self.now() < record.expires_at).map(|record| record.value()).transpose()
    }

    /// The first `limit` records from the key `first` to the key `last`, expired or not.
    pub async fn range(&self, partition: &str, first: &str, last: &str, limit: usize) -> Result<Vec<Record>, Error> {
        self.retries.call(|| Box::pin(self.records.read(partition, first, last, limit))).await
    }

    /// Every record whose key begins with `start`, expired or not.
    pub async fn list(&self, partition: &str, start: &str) -> Result<Vec<Record>, Error> {
        let first = if start.is_empty() { FIRST_KEY } else { start };
        self.between(partition, first, &format!("{start}{LAST_KEY}")).await
    }

    pub(crate) async fn between(&self, partition: &str, first: &str, last: &str) -> Result<Vec<Record>, Error> {
        let (mut first, mut records) = (first.to_owned(), Vec::new());
        loop {
            let page = self.range(partition, &first, last, PAGE).await?;
            let next = page.get(PAGE - 1).map(Record::next_key);
            records.extend(page);
            match next {
                Some(next) => first = next,
                None => return Ok(records),
            }
        }
    }

    /// Stores a value, whatever was under its key.
    pub async fn put(&self, partition: &str, key: &str, value: &impl Serialize, expires_at: Time) -> Result<(), Error> {
        self.write(partition, &Record::of_json(key, value, expires_at), Expected::Anything).await.map(drop)
    }

    /// Stores a value unless its key is taken, and gives whichever value is then there.
    pub async fn put_first<T>(&self, partition: &str, key: &str, value: T, expires_at: Time) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned + Clone,
    {
        if self.write(partition, &Record::of_json(key, &value, expires_at), Expected::Nothing).await? {
            return Ok(value);
        }
        let keep_first = |found: Option<&T>| found.is_none().then(|| (value.clone(), expires_at));
        Ok(self.update(partition, key, keep_first).await?.unwrap_or(value))
    }

    /// Gives `change` the value under a key, and stores its answer with that expiry. If it answers `None`, nothing is
    /// stored. It is asked again if another writer came between. Gives the value that is then there.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        partition: &str,
        key: &str,
        mut change: impl FnMut(Option<&T>) -> Option<(T, Time)>,
    ) -> Result<Option<T>, Error> {
        for _ in 0..MAX_ROUNDS {
            let found = self.range(partition, key, key, 1).await?.pop();
            let expected = found.as_ref().map_or(Expected::Nothing, |record| Expected::Version(record.version));
            let old = found.filter(|record| self.now() < record.expires_at).map(|record| record.value()).transpose()?;
            let Some((new, expires_at)) = change(old.as_ref()) else { return Ok(old) };
            if self.write(partition, &Record::of_json(key, &new, expires_at), expected).await? {
                return Ok(Some(new));
            }
        }
        Err(Error::unavailable("too many writers are changing one record; try again"))
    }

    pub(crate) async fn write(&self, partition: &str, record: &Record, expected: Expected) -> Result<bool, Error> {
        self.retries.call(|| Box::pin(self.records.write(partition, record.clone(), expected))).await
    }

    /// Removes a record, if it is there.
    pub async fn delete(&self, partition: &str, key: &str) -> Result<(), Error> {
        self.retries.call(|| Box::pin(self.records.delete(partition, key, None))).await
    }

    /// Lets the database drop a whole partition after `wait`, where that saves memory.
    pub async fn retire(&self, partition: &str, wait: Duration) -> Result<(), Error> {
        self.retries.call(|| Box::pin(self.records.retire(partition, self.now() + wait))).await
    }
}

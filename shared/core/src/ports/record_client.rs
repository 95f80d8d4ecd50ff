//! Records as the library uses them: partitions prefixed, values in JSON, and every call bounded in time.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::breaker::Breaker;
use super::io_runtime::IoRuntime;
use super::records::{Expected, Record, Records};
use crate::error::Error;
use crate::time::Time;

/// Every key is from the first of these to the second.
pub(crate) const FIRST_KEY: &str = "!";
pub(crate) const LAST_KEY: &str = "~";
/// The key of a record that has its partition to itself.
const ONLY_KEY: &str = "-";
/// How long a database that was found to be safe is trusted to stay so.
const CHECK_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct RecordClient(Arc<Inner>);

struct Inner {
    records: Arc<dyn Records>,
    prefix: String,
    breaker: Breaker,
    checked_at: Mutex<Option<Instant>>,
}

impl Record {
    /// The lowest key after this record's.
    pub(crate) fn next_key(&self) -> String {
        format!("{}{FIRST_KEY}", self.key)
    }

    pub(crate) fn of_json(key: &str, value: &impl Serialize, expires_at: Time) -> Self {
        Self::new(key, serde_json::to_string(value).expect("a record is plain data"), expires_at)
    }

    /// The value, unless it cannot be read as a `T`.
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.value).ok()
    }

    /// The value, as the JSON of a `T`.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.json().ok_or_else(|| Error::refused("a record cannot be read; deploy the release that wrote it"))
    }

    /// A record that has its partition to itself.
    pub(crate) fn only(value: &impl Serialize, expires_at: Time) -> Self {
        Self::of_json(ONLY_KEY, value, expires_at)
    }
}

impl RecordClient {
    pub fn new(records: Arc<dyn Records>, prefix: &str, io: IoRuntime) -> Self {
        let breaker = Breaker::new(io, "records do not answer; check JOBS_RECORDS_URL and the network");
        Self(Arc::new(Inner { records, prefix: prefix.into(), breaker, checked_at: Mutex::default() }))
    }

    /// Refuses a database that might lose the record.
    pub async fn write(&self, partition: &str, record: Record, expected: Expected) -> Result<bool, Error> {
        let (inner, partition) = self.parts(partition);
        let call = async move {
            if inner.checked_at.lock().is_none_or(|at| at.elapsed() >= CHECK_EVERY) {
                inner.records.check(&partition).await?;
                *inner.checked_at.lock() = Some(Instant::now());
            }
            inner.records.write(&partition, &record, expected).await
        };
        self.0.breaker.call(Box::pin(call)).await
    }

    pub async fn delete(&self, partition: &str, key: &str, version: Option<u64>) -> Result<(), Error> {
        let ((inner, partition), key) = (self.parts(partition), key.to_owned());
        self.0.breaker.call(Box::pin(async move { inner.records.delete(&partition, &key, version).await })).await
    }

    pub async fn read(&self, partition: &str, first: &str, last: &str, limit: usize) -> Result<Vec<Record>, Error> {
        let ((inner, partition), first, last) = (self.parts(partition), first.to_owned(), last.to_owned());
        self.0.breaker.call(Box::pin(async move { inner.records.read(&partition, &first..=&last, limit).await })).await
    }

    pub async fn read_one(&self, partition: &str, key: &str) -> Result<Option<Record>, Error> {
        Ok(self.read(partition, key, key, 1).await?.pop())
    }

    pub async fn read_only(&self, partition: &str) -> Result<Option<Record>, Error> {
        self.read_one(partition, ONLY_KEY).await
    }

    pub async fn delete_only(&self, partition: &str) -> Result<(), Error> {
        self.delete(partition, ONLY_KEY, None).await
    }

    pub async fn reserve(
        &self,
        counter: &str,
        within: RangeInclusive<u64>,
        step: u64,
        expires_at: Time,
    ) -> Result<Option<u64>, Error> {
        let (inner, counter) = self.parts(counter);
        let call = async move { inner.records.reserve(&counter, within, step, expires_at).await };
        self.0.breaker.call(Box::pin(call)).await
    }

    pub async fn retire(&self, partition: &str, expires_at: Time) -> Result<(), Error> {
        let (inner, partition) = self.parts(partition);
        self.0.breaker.call(Box::pin(async move { inner.records.retire(&partition, expires_at).await })).await
    }

    fn parts(&self, partition: &str) -> (Arc<Inner>, String) {
        (self.0.clone(), format!("{}:{partition}", self.0.prefix))
    }
}

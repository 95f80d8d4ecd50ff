//! Small versioned items under a partition and a key: all that tries, parking, debouncing and flows need of a database.

use std::ops::RangeInclusive;

use async_trait::async_trait;

use crate::error::Error;
use crate::time::Time;

/// A place for records. Every operation is atomic, and a read sees every write that was confirmed before it.
#[async_trait]
pub trait Records: Send + Sync {
    /// Stores a record if what is under its key is as `expected`, and tells whether it did. Finding the record's own
    /// version counts as that, so a write may be repeated safely.
    async fn write(&self, partition: &str, record: &Record, expected: Expected) -> Result<bool, Error>;

    /// Removes a record, unless `version` is given and the record has another.
    async fn delete(&self, partition: &str, key: &str, version: Option<u64>) -> Result<(), Error>;

    /// The first `limit` records whose keys are in the range, in the order of their keys.
    async fn read(&self, partition: &str, keys: RangeInclusive<&str>, limit: usize) -> Result<Vec<Record>, Error>;

    /// Gives the counter's next number, raised to the start of the range, and moves the counter `step` past it. Gives
    /// `None`, and changes nothing, if that number is beyond the range. Numbers are below 2^53.
    async fn reserve(
        &self,
        counter: &str,
        within: RangeInclusive<u64>,
        step: u64,
        expires_at: Time,
    ) -> Result<Option<u64>, Error>;

    /// Lets the database drop the whole partition at `expires_at`, though its records were to last longer. Only one that
    /// keeps them in memory need do so.
    async fn retire(&self, _partition: &str, _expires_at: Time) -> Result<(), Error> {
        Ok(())
    }

    /// Fails if the database is set up in a way that would lose this partition's records.
    async fn check(&self, _partition: &str) -> Result<(), Error> {
        Ok(())
    }
}

/// One item of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Printable ASCII, and not empty.
    pub key: String,
    /// Up to 300 KB of text.
    pub value: String,
    /// A random number that the writer chooses.
    pub version: u64,
    /// From this time on the database may drop the record. It need not.
    pub expires_at: Time,
}

impl Record {
    /// A record with a fresh version.
    pub fn new(key: impl Into<String>, value: impl Into<String>, expires_at: Time) -> Self {
        Self { key: key.into(), value: value.into(), version: uuid::Uuid::new_v4().as_u64_pair().1, expires_at }
    }
}

/// What a write must find under its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// A record or none.
    Anything,
    /// No record.
    Nothing,
    /// A record of this version.
    Version(u64),
}

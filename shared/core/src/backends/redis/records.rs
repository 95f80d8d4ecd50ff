//! [`Records`] on Redis or Valkey: one script call for each operation.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use async_trait::async_trait;
use redis::Script;

use super::Redis;
use crate::error::Error;
use crate::ports::{Clock, Expected, Record, Records};
use crate::time::{Time, millis};

static RECORDS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("records.lua")));

fn ttl(expires_at: Time) -> u64 {
    millis(expires_at.since(Clock::default().now())).max(1)
}

fn read_member(member: &str) -> Option<Record> {
    let [key, version, expires_at, value] = member.splitn(4, '\0').collect::<Vec<_>>()[..] else { return None };
    let (version, expires_at) = (version.parse().ok()?, Time(expires_at.parse().ok()?));
    Some(Record { key: key.into(), value: value.into(), version, expires_at })
}

#[async_trait]
impl Records for Redis {
    async fn write(&self, partition: &str, record: &Record, expected: Expected) -> Result<bool, Error> {
        let Record { key, value, version, expires_at } = record;
        let expected = match expected {
            Expected::Anything => "anything".into(),
            Expected::Nothing => "nothing".into(),
            Expected::Version(version) => version.to_string(),
        };
        let member = format!("{key}\0{version}\0{}\0{value}", expires_at.0);
        self.run(RECORDS.key(partition).arg(("write", key, version, expected, ttl(*expires_at), member))).await
    }

    async fn delete(&self, partition: &str, key: &str, version: Option<u64>) -> Result<(), Error> {
        self.run(RECORDS.key(partition).arg(("delete", key, version))).await
    }

    async fn read(&self, partition: &str, keys: RangeInclusive<&str>, limit: usize) -> Result<Vec<Record>, Error> {
        let members: Vec<String> =
            self.run(RECORDS.key(partition).arg(("read", keys.start(), keys.end(), limit))).await?;
        let foreign = || Error::config("Redis holds something else under a record's key; set `[store] prefix`");
        members.iter().map(|member| read_member(member).ok_or_else(foreign)).collect()
    }

    async fn reserve(
        &self,
        counter: &str,
        within: RangeInclusive<u64>,
        step: u64,
        expires_at: Time,
    ) -> Result<Option<u64>, Error> {
        self.run(RECORDS.key(counter).arg(("reserve", within.start(), within.end(), step, ttl(expires_at)))).await
    }

    async fn retire(&self, partition: &str, expires_at: Time) -> Result<(), Error> {
        self.run(RECORDS.key(partition).arg(("retire", ttl(expires_at)))).await
    }

    async fn check(&self, partition: &str) -> Result<(), Error> {
        self.refuse_eviction(partition).await
    }
}

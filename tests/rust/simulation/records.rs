//! Records that fail, hang and lose their answers, and tell the ledger what is parked.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use lambda_jobs::ports::{Expected, Record, Records};
use lambda_jobs::{Error, Time};
use serde_json::Value;

use super::faults::{Outside, lost};
use super::plan::number_in;

const PARKED_JOBS: [&str; 2] = ["lambda-jobs:parked:due:", "lambda-jobs:parked:line:"];
const LAST_START: &str = "\"unfinished\":4";
/// Long enough for many sweeps in a row to fail.
const STRANDED_AFTER: Duration = Duration::from_mins(30);

/// The job that a record parks, if it does.
fn job_in(partition: &str, record: &Record) -> Option<usize> {
    PARKED_JOBS.iter().any(|start| partition.starts_with(start)).then(|| number_in(&record.value))?
}

fn is_claimed(record: &Record) -> bool {
    record.value.contains("claimed_until")
}

impl Outside {
    async fn recorded<T>(&self, effect: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.call("fault: records error", effect).await.unwrap_or_else(|| Err(lost()))
    }

    async fn find(&self, partition: &str, key: &str) -> Option<Record> {
        self.records.read(partition, key..=key, 1).await.unwrap().pop()
    }

    /// Counts the parked jobs, and reports those that nothing wakes.
    pub fn check_parked(&self) -> usize {
        let parked = PARKED_JOBS.map(|start| self.records.all(start)).concat();
        for record in &parked {
            let times: Value = serde_json::from_str(&record.value).unwrap();
            let since = Time(times["due"].as_u64().or(times["parked_at"].as_u64()).unwrap());
            if let Some(job) = number_in(&record.value).filter(|_| self.clock.now().since(since) > STRANDED_AFTER) {
                self.ledger.lock().stranded(job);
            }
        }
        parked.len()
    }
}

#[async_trait]
impl Records for Outside {
    async fn write(&self, partition: &str, record: &Record, expected: Expected) -> Result<bool, Error> {
        let job = job_in(partition, record);
        // Nothing can tell a killer from a job that is killed from outside at every start. So its last start is spared.
        if partition.contains(":tries:") && record.value.contains(LAST_START) {
            self.stay_calm_for(Duration::from_secs(10));
        }
        let writing = async {
            let old = self.find(partition, &record.key).await;
            let is_written = self.records.write(partition, record, expected).await?;
            if is_written {
                self.flows.lock().written(partition, record);
            }
            if let Some(job) = job.filter(|_| is_written) {
                self.ledger.lock().parked(job, &record.key, partition.contains(":line:"), is_claimed(record));
                // A claim that has lapsed may have been sent.
                if is_claimed(record) && old.is_some_and(|old| is_claimed(&old) && old.version != record.version) {
                    self.ledger.lock().redelivered(job);
                }
            }
            Ok(is_written)
        };
        let answer = self.recorded(writing).await;
        // Parking it again may bring back a record that has been woken meanwhile.
        if let Some(job) = job.filter(|_| answer.is_err() && expected == Expected::Nothing) {
            self.ledger.lock().redelivered(job);
        }
        answer
    }

    async fn delete(&self, partition: &str, key: &str, version: Option<u64>) -> Result<(), Error> {
        let deleting = async {
            if let Some(job) = self.find(partition, key).await.and_then(|record| job_in(partition, &record)) {
                self.ledger.lock().unparked(job, key);
            }
            self.records.delete(partition, key, version).await
        };
        self.recorded(deleting).await
    }

    async fn read(&self, partition: &str, keys: RangeInclusive<&str>, limit: usize) -> Result<Vec<Record>, Error> {
        if self.flows.lock().hides.is_some_and(|start| partition.contains(start)) {
            return Ok(Vec::new());
        }
        self.recorded(self.records.read(partition, keys, limit)).await
    }

    async fn reserve(
        &self,
        counter: &str,
        within: RangeInclusive<u64>,
        step: u64,
        expiry: Time,
    ) -> Result<Option<u64>, Error> {
        self.recorded(self.records.reserve(counter, within, step, expiry)).await
    }
}

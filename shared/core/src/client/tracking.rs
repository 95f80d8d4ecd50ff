//! The records of jobs that have `track = true`.
//!
//! Success and progress have keys of their own. So no write needs a read, and neither a duplicate delivery nor a late
//! report of progress can undo an ending.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Resources;
use crate::error::Error;
use crate::ports::{Expected, FIRST_KEY, LAST_KEY, Record, RecordClient, RetryBudget};
use crate::time::Time;
use crate::wire::{JobStatus, Progress, State, keys};

const STATE: &str = "state";
const COMPLETED: &str = "completed";
const PROGRESS: &str = "progress";
/// Longer than a message lives. It is the same for a run and for its ending, so that the ending expires last.
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);
/// For a job that waits for an operator.
const KEPT_WHILE_HELD: Duration = Duration::from_hours(400 * 24);

#[derive(Serialize, Deserialize)]
struct Reported {
    at: Time,
    #[serde(flatten)]
    progress: Progress,
}

impl Resources {
    fn tracking(&self) -> Result<&RecordClient, Error> {
        self.records.as_ref().ok_or_else(|| Error::config("a tracked job needs records; set JOBS_RECORDS_URL"))
    }

    pub async fn save_status(&self, status: &JobStatus, retries: RetryBudget) -> Result<(), Error> {
        self.save_status_if(Expected::Anything, status, retries).await
    }

    pub async fn save_status_if(
        &self,
        expected: Expected,
        status: &JobStatus,
        retries: RetryBudget,
    ) -> Result<(), Error> {
        let is_held = status.state == State::Failed || (status.state == State::Waiting && status.due.is_none());
        let expires_at = status.due.unwrap_or(status.since) + if is_held { KEPT_WHILE_HELD } else { KEPT_FOR };
        let record =
            Record::of_json(if status.state == State::Completed { COMPLETED } else { STATE }, status, expires_at);
        let (records, partition) = (self.tracking()?, keys::tracked(&status.id));
        retries.call(|| Box::pin(records.write(&partition, record.clone(), expected))).await.map(drop)
    }

    /// For a new job under the id of one that succeeded.
    pub async fn forget_success(&self, id: &str) -> Result<(), Error> {
        self.tracking()?.delete(&keys::tracked(id), COMPLETED, None).await
    }

    pub async fn save_progress(&self, id: &str, progress: Progress) -> Result<(), Error> {
        let at = self.clock.now();
        let record = Record::of_json(PROGRESS, &Reported { at, progress }, at + KEPT_FOR);
        self.tracking()?.write(&keys::tracked(id), record, Expected::Anything).await.map(drop)
    }

    /// One read.
    pub async fn read_status(&self, id: &str) -> Result<Option<JobStatus>, Error> {
        let (records, partition, now) = (self.tracking()?, keys::tracked(id), self.clock.now());
        let found = RetryBudget::BRIEF.call(|| Box::pin(records.read(&partition, FIRST_KEY, LAST_KEY, 10))).await?;
        let under = |key: &str| found.iter().find(|record| record.key == key && now < record.expires_at);
        let Some(mut status) = under(COMPLETED).or(under(STATE)).and_then(Record::json::<JobStatus>) else {
            return Ok(None);
        };
        if status.state == State::Running {
            let reported = under(PROGRESS).and_then(Record::json::<Reported>);
            status.progress = reported.filter(|reported| reported.at >= status.since).map(|reported| reported.progress);
        }
        Ok(Some(status))
    }
}

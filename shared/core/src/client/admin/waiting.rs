//! The jobs that are parked in records.

use std::collections::{HashSet, VecDeque};

use super::{Admin, Filter};
use crate::client::{Entry, Parking, Start};
use crate::error::Error;
use crate::ports::{FIRST_KEY, LAST_KEY, Record, RetryBudget};
use crate::time::Time;
use crate::wire::{Parked, QueueUrl, keys};

const PAGE: usize = 500;

/// A parked job.
#[derive(Clone)]
pub struct WaitingJob {
    /// The job's id.
    pub id: String,
    /// The job's name.
    pub job: Option<String>,
    /// Its tenant.
    pub tenant: Option<String>,
    /// Why it waits: a delay, a limit, a pause, or the error of its last try.
    pub reason: String,
    /// When it was parked.
    pub since: Time,
    /// When it is due. `None` if it waits for a slot of a concurrency limit, or is paused.
    pub due: Option<Time>,
    /// The queue that it returns to.
    pub queue: Option<QueueUrl>,
    entry: Entry,
}

/// One pass over the parked jobs. Reading changes nothing, so any number of passes may run at once.
pub struct WaitingJobs {
    parking: Parking,
    filter: Filter,
    began: Time,
    /// The partitions that are still to be read, and where the first goes on.
    partitions: VecDeque<String>,
    first_key: String,
    /// Where the list of lines goes on; `None` at its end.
    first_line: Option<String>,
    /// Jobs that this pass has woken. One that parks again must not be taken again.
    woken: HashSet<String>,
}

impl Admin {
    /// Begins a pass over the parked jobs. The filter's ages count from when a job was parked.
    pub fn waiting_jobs(&self, filter: Filter) -> Result<WaitingJobs, Error> {
        Ok(WaitingJobs {
            parking: self.parking("parked jobs are")?,
            filter,
            began: self.resources.clock.now(),
            partitions: (0..keys::DUE_SHARDS).map(keys::due).collect(),
            first_key: FIRST_KEY.into(),
            first_line: Some(FIRST_KEY.into()),
            woken: HashSet::new(),
        })
    }
}

impl WaitingJobs {
    /// The next jobs that the filter takes, perhaps none; `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<WaitingJob>>, Error> {
        if self.partitions.is_empty()
            && let Some(first_line) = &self.first_line
        {
            let lines = self.read(keys::LINES, first_line).await?;
            self.first_line = lines.get(PAGE - 1).map(Record::next_key);
            self.partitions = lines.iter().map(|line| keys::line(&line.key)).collect();
        }
        let Some(partition) = self.partitions.front().cloned() else { return Ok(None) };
        let page = self.read(&partition, &self.first_key).await?;
        self.first_key = page.get(PAGE - 1).map_or_else(|| FIRST_KEY.into(), Record::next_key);
        if page.len() < PAGE {
            self.partitions.pop_front();
        }
        let jobs = page.into_iter().filter_map(|record| Entry::read(&partition, record)).map(WaitingJob::of);
        Ok(Some(jobs.filter(|job| self.takes(job)).collect()))
    }

    async fn read(&self, partition: &str, first_key: &str) -> Result<Vec<Record>, Error> {
        RetryBudget::BRIEF.call(|| Box::pin(self.parking.records.read(partition, first_key, LAST_KEY, PAGE))).await
    }

    fn takes(&self, job: &WaitingJob) -> bool {
        let filter = &self.filter;
        (filter.ids.is_empty() || filter.ids.contains(&job.id))
            && (filter.flow.is_none() || filter.flow == job.entry.parked.flow)
            && (filter.queue.is_none() || filter.queue == job.queue)
            && filter.allows(job.job.as_deref(), job.tenant.as_deref(), &job.reason, self.began.since(job.since))
            && !(job.since >= self.began && self.woken.contains(&job.id))
    }

    /// Cuts each job's delay or backoff short. Its limits still hold.
    ///
    /// Tells for each whether this call woke it. If not, something else is waking it.
    #[must_use = "a job whose result is an error is still parked"]
    pub async fn run(&mut self, jobs: &[WaitingJob]) -> Vec<Result<bool, Error>> {
        self.wake(jobs, Start::Now).await
    }

    /// Like [`WaitingJobs::run`], but each job keeps its due time. A function that has records parks it again.
    #[must_use = "a job whose result is an error is still parked"]
    pub async fn requeue(&mut self, jobs: &[WaitingJob]) -> Vec<Result<bool, Error>> {
        self.wake(jobs, Start::WhenDue).await
    }

    pub(super) async fn wake(&mut self, jobs: &[WaitingJob], start: Start) -> Vec<Result<bool, Error>> {
        self.woken.extend(jobs.iter().map(|job| job.id.clone()));
        self.parking.wake(&jobs.iter().map(|job| job.entry.clone()).collect::<Vec<_>>(), start).await
    }
}

impl WaitingJob {
    fn of(entry: Entry) -> Self {
        let Parked { id, job, tenant, reason, parked_at, due, queue, .. } = entry.parked.clone();
        Self { id, job, tenant, reason, since: parked_at, due, queue: queue.parse().ok(), entry }
    }
}

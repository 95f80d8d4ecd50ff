//! One job's whole story: what the log says, and where the job is now.

use std::collections::HashSet;
use std::time::Duration;

use super::Event;
use crate::client::admin::{Admin, Filter};
use crate::client::{Ruling, Subject};
use crate::error::Error;
use crate::job::Outcome;
use crate::ports::{Record, RetryBudget};
use crate::time::Time;
use crate::wire::{JobStatus, State, keys};

/// All that is known of one job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Story {
    /// Where it stands. Only a job that is tracked, or has its own id or steps, is ever seen to be running.
    pub status: JobStatus,
    /// Each of its deliveries, oldest first. Empty if there is no log to read.
    pub events: Vec<Event>,
    /// Why the log could not be read, for a job that the records know.
    pub log_error: Option<Error>,
}

impl Admin {
    /// Looks for a job in the records, and in the log as far back as `newer_than`. `None` if neither knows it, as before
    /// an untracked job's first delivery.
    pub async fn story(&self, id: &str, newer_than: Option<Duration>) -> Result<Option<Story>, Error> {
        if !self.has_history() && self.resources.records.is_none() {
            return Err(Error::config(
                "there is nowhere to look; set JOBS_LOG_GROUP and JOBS_RECORDS_URL, or pass --stack",
            ));
        }
        let filter = Filter { ids: HashSet::from([id.into()]), ..Filter::default() };
        let (events, recorded) =
            tokio::join!(self.events(Filter { newer_than, ..filter.clone() }), self.recorded_status(id));
        let (events, log_error) = events.map_or_else(|error| (Vec::new(), Some(error)), |events| (events, None));
        let status = match recorded?.or_else(|| logged_status(&events, self.resources.clock.now())) {
            None if self.resources.records.is_some() => self.parked_status(filter).await?,
            status => status,
        };
        let Some(status) = status else { return log_error.map_or(Ok(None), Err) };
        // A retry from the failed jobs is a new dispatch.
        let since_dispatch = events.rsplit(|event| event.outcome == Outcome::Failed).next().unwrap_or_default();
        let seen_at = since_dispatch.first().map_or(status.since, |event| event.at.min(status.since));
        Ok(Some(Story { status: self.unless_cancelled(status, seen_at).await?, events, log_error }))
    }

    /// The records that the job with this id has in its [`Journal`](crate::flow::Journal).
    pub async fn journal(&self, id: &str) -> Result<Vec<Record>, Error> {
        if self.resources.records.is_none() {
            return Ok(Vec::new());
        }
        let Some(record) = self.resources.read_id(id).await? else { return Ok(Vec::new()) };
        self.resources.store("steps are", RetryBudget::BRIEF)?.list(&keys::journal(&record.token), "").await
    }

    async fn events(&self, filter: Filter) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        if let Ok(mut history) = self.history(filter, None) {
            while let Some(page) = history.next().await? {
                events.extend(page);
            }
        }
        events.sort_by_key(|event| event.at);
        Ok(events)
    }

    async fn recorded_status(&self, id: &str) -> Result<Option<JobStatus>, Error> {
        if self.resources.records.is_none() {
            return Ok(None);
        }
        let (tracked, filed, held) =
            tokio::try_join!(self.resources.read_status(id), self.filed_with_id(id), self.resources.read_id(id))?;
        let filed = filed.last().map(|job| job.status(State::Failed, job.failed_at));
        Ok(tracked.or(filed).or(held.map(|record| record.status)))
    }

    /// This reads every parked job, so it comes last.
    async fn parked_status(&self, filter: Filter) -> Result<Option<JobStatus>, Error> {
        let mut pass = self.waiting_jobs(filter)?;
        while let Some(jobs) = pass.next().await? {
            if let Some(job) = jobs.into_iter().next() {
                let status =
                    JobStatus::new(&job.id, job.job.as_deref(), job.tenant.as_deref(), State::Waiting, job.since);
                return Ok(Some(JobStatus { reason: Some(job.reason), due: job.due, ..status }));
            }
        }
        Ok(None)
    }

    /// A cancelled job ends only when it is next delivered, but it will not run. `seen_at` is some time after its dispatch.
    async fn unless_cancelled(&self, status: JobStatus, seen_at: Time) -> Result<JobStatus, Error> {
        let is_open = matches!(status.state, State::Queued | State::Waiting);
        let Some(rules) = self.resources.rules.as_ref().filter(|_| is_open) else { return Ok(status) };
        let (job, tenant, now) = (status.job.as_deref(), status.tenant.as_deref(), self.resources.clock.now());
        Ok(
            match rules
                .judge(Subject {
                    id: &status.id,
                    job,
                    tenant,
                    flow: None,
                    dispatched_at: seen_at,
                    is_first_dispatch: false,
                    not_before: now,
                })
                .await?
            {
                Some(Ruling::Cancelled { at, by }) => JobStatus {
                    state: State::Cancelled,
                    since: at,
                    reason: Some(format!("cancelled by {by}")),
                    due: None,
                    ..status
                },
                _ => status,
            },
        )
    }
}

fn logged_status(events: &[Event], now: Time) -> Option<JobStatus> {
    // A duplicate delivery may be logged after a success.
    let last = events.iter().find(|event| event.outcome == Outcome::Completed).or(events.last())?;
    let is_due = last.due.is_some_and(|due| due <= now);
    Some(JobStatus {
        attempt: last.attempt.unwrap_or_default(),
        reason: last.reason.clone(),
        due: last.due,
        ..JobStatus::new(
            &last.id,
            last.job.as_deref(),
            last.tenant.as_deref(),
            if is_due { State::Queued } else { State::after(last.outcome) },
            last.at,
        )
    })
}

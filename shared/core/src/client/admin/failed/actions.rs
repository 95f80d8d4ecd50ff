//! Retrying and forgetting failed jobs.

use std::collections::{BTreeMap, HashMap};

use futures_util::FutureExt;

use super::{FailedJob, FailedJobs};
use crate::client::Admin;
use crate::error::{Error, ErrorKind};
use crate::ports::{HELD_BACK, RetryBudget, batches, side_by_side};
use crate::wire::{Outgoing, QueueUrl, State};

pub(super) type FifoGroup = (QueueUrl, Option<String>);
type Results = Vec<Result<(), Error>>;

struct Claimed {
    renewals: Vec<Outgoing>,
    /// Of the claim, for a filed job.
    version: Option<u64>,
}

impl FailedJobs {
    /// Sends each job back to its source queue with fresh tries and retention, and only then deletes it.
    /// `fallback` takes those whose source is not recorded.
    ///
    /// A job that someone else is retrying, or has dealt with, gives [`ErrorKind::Conflict`](crate::ErrorKind::Conflict).
    #[must_use = "a job whose result is an error has not been sent back"]
    pub async fn retry(&mut self, jobs: &[FailedJob], fallback: Option<&QueueUrl>) -> Results {
        self.audit("retry", jobs.len()).await;
        let claims = self.claim_all(jobs, fallback).await;
        let (mut results, mut messages, mut owners, mut versions) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (index, claim) in claims.into_iter().enumerate() {
            results.push(claim.map(|Claimed { renewals, version }| {
                owners.extend(renewals.iter().map(|_| index));
                messages.extend(renewals);
                versions.push((index, version));
            }));
        }
        let answers = batches::send(&*self.admin.resources.queue, &messages, RetryBudget::DEFAULT).await;
        for (index, sent) in owners.into_iter().zip(answers) {
            if let Err(error) = sent {
                results[index] = Err(error);
            }
        }
        for (job, result) in jobs.iter().zip(&results) {
            if let (Some(group), Err(error)) = (fifo_group(job, fallback), result) {
                self.halted.entry(group).or_insert_with(|| held_back(error));
            }
        }
        versions.retain(|(index, _)| results[*index].is_err());
        side_by_side(versions.iter().map(|(index, version)| self.give_up(&jobs[*index], *version).boxed()).collect())
            .await;

        let (sent, slots): (Vec<_>, Vec<_>) =
            jobs.iter().zip(&mut results).filter(|(_, result)| result.is_ok()).unzip();
        self.retried.extend(sent.iter().map(|job| job.id.clone()));
        for (slot, deleted) in slots.into_iter().zip(self.delete(sent).await) {
            *slot = deleted.map_err(|error| error.context("it was sent back, but is still listed, so forget it"));
        }
        results
    }

    /// A FIFO group's jobs are claimed in order, and none behind one that is not. So only one operator sends a group.
    async fn claim_all(&self, jobs: &[FailedJob], fallback: Option<&QueueUrl>) -> Vec<Result<Claimed, Error>> {
        let mut chains: HashMap<Result<FifoGroup, usize>, Vec<usize>> = HashMap::new();
        for (index, job) in jobs.iter().enumerate() {
            chains.entry(fifo_group(job, fallback).ok_or(index)).or_default().push(index);
        }
        let claim_in_turn = async |(group, indexes): (Result<FifoGroup, usize>, Vec<usize>)| {
            let (mut halt, mut claims) = (group.ok().and_then(|group| self.halted.get(&group).cloned()), Vec::new());
            for index in indexes {
                let claim = match &halt {
                    Some(error) => Err(error.clone()),
                    None => self.claim(&jobs[index], fallback).await.inspect_err(|error| halt = Some(held_back(error))),
                };
                claims.push((index, claim));
            }
            claims
        };
        let chains = side_by_side(chains.into_iter().map(|chain| claim_in_turn(chain).boxed()).collect()).await;
        BTreeMap::from_iter(chains.into_iter().flatten()).into_values().collect()
    }

    /// Makes sure that nobody else sends the job back.
    async fn claim(&self, job: &FailedJob, fallback: Option<&QueueUrl>) -> Result<Claimed, Error> {
        let resources = &self.admin.resources;
        let claimed = match self.filed.as_ref().zip(job.entry.as_ref()) {
            Some((filed, entry)) => {
                let whole = filed.with_body(job.clone()).await?.ok_or_else(taken_by_another)?;
                let renewals = whole.renewals(resources, fallback).await?;
                let version = filed.parking.try_claim(entry, RetryBudget::DEFAULT).await?;
                Claimed { renewals, version: Some(version.ok_or_else(taken_by_another)?) }
            }
            None => Claimed { renewals: job.renewals(resources, fallback).await?, version: None },
        };
        job.track_as(State::Queued, resources).await;
        Ok(claimed)
    }

    async fn give_up(&self, job: &FailedJob, version: Option<u64>) {
        job.track_as(State::Failed, &self.admin.resources).await;
        if let (Some(filed), Some(entry), Some(version)) = (&self.filed, &job.entry, version) {
            filed.parking.release_claim(entry, version).await;
        }
    }

    /// Deletes jobs for good, and frees their ids.
    #[must_use = "a job whose result is an error has not been deleted"]
    pub async fn forget<'a>(&mut self, jobs: impl IntoIterator<Item = &'a FailedJob>) -> Results {
        let jobs: Vec<_> = jobs.into_iter().collect();
        self.audit("forget", jobs.len()).await;
        let (deleted, admin) = (self.delete(jobs.clone()).await, &self.admin);
        let free_id = async |job: &FailedJob, deleted: Result<(), Error>| {
            deleted?;
            admin.free_id(&job.id).await.map_err(|error| error.context("it is deleted, but its id is still held"))
        };
        side_by_side(jobs.into_iter().zip(deleted).map(|(job, deleted)| free_id(job, deleted).boxed()).collect()).await
    }

    async fn delete(&mut self, jobs: Vec<&FailedJob>) -> Results {
        let in_queues: Vec<_> = jobs.iter().copied().filter(|job| job.entry.is_none()).collect();
        let mut deleted = self.queued.delete(&in_queues).await.into_iter();
        let removals = jobs.iter().map(|job| match self.filed.as_ref().zip(job.entry.as_ref()) {
            Some((filed, entry)) => filed.remove(entry).boxed(),
            None => std::future::ready(deleted.next().unwrap_or_else(|| Err(taken_by_another()))).boxed(),
        });
        side_by_side(removals.collect()).await
    }

    /// Once for the pass, and before it acts, so that a command which is killed is still on record.
    async fn audit(&mut self, action: &'static str, jobs: usize) {
        if jobs > 0 && self.audited.insert(action) {
            self.admin.note(action, &format!("failed jobs: {}", self.filter)).await;
        }
    }
}

impl Admin {
    /// Frees a failed job's id, unless another dead letter has it too.
    async fn free_id(&self, id: &str) -> Result<(), Error> {
        if self.resources.records.is_some()
            && self.resources.read_own_id(id).await?.is_some_and(|record| record.status.state == State::Failed)
            && self.filed_with_id(id).await?.is_empty()
        {
            self.resources.free_failed_id(id).await?;
        }
        Ok(())
    }
}

fn fifo_group(job: &FailedJob, fallback: Option<&QueueUrl>) -> Option<FifoGroup> {
    Some((job.source.as_ref().or(fallback).filter(|queue| queue.is_fifo())?.clone(), job.message.group.clone()))
}

/// The error for the jobs behind one that met `error`.
fn held_back(error: &Error) -> Error {
    if error.kind() == ErrorKind::Conflict { error.clone() } else { Error::refused(HELD_BACK) }
}

fn taken_by_another() -> Error {
    Error::conflict("someone else is dealing with it; if it is still listed in a minute, try again")
}

//! The effects on a job's own records: its tracked state, the lock on its id, and its ending.

use futures_util::FutureExt;

use super::MAX_RECORDS_TIME;
use crate::client::End;
use crate::engine::decide::Effect;
use crate::engine::{Decided, Engine, RunResult};
use crate::error::Error;
use crate::ports::{RetryBudget, side_by_side};
use crate::time::Time;
use crate::wire::{JobStatus, State};

type Results = [Result<(), Error>];

fn status(Decided { run, decision, .. }: &Decided, now: Time) -> JobStatus {
    JobStatus {
        reason: Some(decision.reason.clone()).filter(|reason| !reason.is_empty()),
        due: decision.due(),
        ..run.delivery().status(State::after(decision.outcome), now)
    }
}

/// Fails only the decisions that end a job. The state of one that comes back is put right by its next delivery.
pub(super) async fn save_states(engine: &Engine, jobs: &[&Decided], results: &mut Results, retries: RetryBudget) {
    let (retries, now, mut saves) = (retries.first_half(MAX_RECORDS_TIME), engine.now(), Vec::new());
    for (index, job) in jobs.iter().enumerate() {
        if job.decision.effects.contains(&Effect::Track) {
            let (progress, result) = job.run.scope.findings.all();
            let status = JobStatus { progress, result, ..status(job, now) };
            saves.push(async move { (index, engine.resources().save_status(&status, retries).await) }.boxed());
        }
        if let Some(held) = job.run.scope.held_id().filter(|_| job.decision.effects.contains(&Effect::Unlock)) {
            held.give_up();
            let status = status(job, now);
            saves.push(async move { (index, retries.within_deadline(held.unlock(&status)).await.flatten()) }.boxed());
        }
    }
    for (index, saved) in side_by_side(saves).await {
        match saved {
            Err(error) if !jobs[index].decision.outcome.is_final() => {
                tracing::warn!(%error, "a job's state could not be saved, and is out of date until it returns");
            }
            Err(error) => results[index] = Err(error),
            Ok(()) => {}
        }
    }
}

/// Concludes the jobs whose other effects have succeeded.
pub(super) async fn end(engine: &Engine, jobs: &[&Decided], results: &mut Results, retries: RetryBudget) {
    let (now, mut places, mut ends) = (engine.now(), Vec::new(), Vec::new());
    for (index, job) in jobs.iter().enumerate().filter(|(_, job)| job.decision.effects.contains(&Effect::End)) {
        job.run.scope.held_id().inspect(|held| held.give_up());
        if results[index].is_ok() {
            let (delivery, mut status) = (job.run.delivery(), status(job, now));
            if job.decision.dead_letters() {
                status.state = State::Failed;
            }
            let is_duplicate = matches!(job.end.result, RunResult::Duplicate(_));
            let has_id_record = job.end.has_id_record() || delivery.must_hold_id();
            ends.push(End { delivery, status: (!is_duplicate).then_some(status), has_id_record, is_given_up: false });
            places.push(index);
        }
    }
    if !ends.is_empty() {
        let concluded = Box::pin(engine.resources().conclude(&ends, retries)).await;
        places.into_iter().zip(concluded).for_each(|(index, concluded)| results[index] = concluded);
    }
}

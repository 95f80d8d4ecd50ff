//! What must be done when a job ends, before its message is acknowledged. All of it is safe to repeat.

use std::sync::Arc;

use futures_util::FutureExt;

use super::ids::IdSlot;
use super::{Dispatcher, Ending, Parking, Resources};
use crate::error::Error;
use crate::job::Failure;
use crate::ports::{RetryBudget, side_by_side};
use crate::text;
use crate::wire::{Delivery, EXPIRED, HELD_AFTER_END, IdRecord, JobStatus, State};

/// A delivery whose message is done with.
pub(crate) struct End<'a> {
    pub delivery: &'a Delivery,
    /// `None` for a duplicate, which is no ending. It repeats what the ending led to, which a crash may have cut short.
    pub status: Option<JobStatus>,
    pub has_id_record: bool,
    /// No engine has seen it fail: the redrive policy or Lambda has given up on it.
    pub is_given_up: bool,
}

/// How the job has ended, as all its deliveries agree.
struct Agreed {
    status: JobStatus,
    /// The same for every delivery of the job, and for no other job.
    cause: String,
    /// Tells a failure from an earlier one, which an operator retried.
    round: u64,
    /// If not, another dispatch holds the id, or this is a stray copy of a job that ended long ago.
    is_own: bool,
}

impl Resources {
    /// Records each ending, and sends what it leads to. Answers for each.
    pub async fn conclude(self: &Arc<Self>, ends: &[End<'_>], retries: RetryBudget) -> Vec<Result<(), Error>> {
        let steps = ends.iter().map(|end| retries.within_deadline(self.conclude_one(end, retries)).boxed());
        let (mut results, mut places, mut endings) = (Vec::new(), Vec::new(), Vec::new());
        for (place, concluded) in side_by_side(steps.collect()).await.into_iter().enumerate() {
            results.push(concluded.flatten().map(|ending| {
                places.extend(ending.as_ref().map(|_| place));
                endings.extend(ending);
            }));
        }
        if let Some(coordinator) = self.registry.coordinator.as_ref().filter(|_| !endings.is_empty()) {
            let answers = retries.within_deadline(coordinator.ended(&endings)).await;
            let answers = answers.unwrap_or_else(|late| vec![Err(late); endings.len()]);
            places.into_iter().zip(answers).for_each(|(place, answer)| results[place] = answer);
        }
        if let Some(error) = results.iter().find_map(|result| result.as_ref().err()) {
            tracing::error!(%error, cannot_start = true, "a job's ending could not be passed on, so the job will return");
        }
        results
    }

    /// Gives what the job's flow must hear, if anything.
    async fn conclude_one<'a>(
        self: &Arc<Self>,
        end: &End<'a>,
        retries: RetryBudget,
    ) -> Result<Option<Ending<'a>>, Error> {
        let (delivery, Some(agreed)) = (end.delivery, self.agree(end, retries).await?) else { return Ok(None) };
        if agreed.is_own {
            self.call_failure_handler(end, &agreed).await?;
        }
        Ok(delivery.role().filter(|role| agreed.is_own || role.shares_ending).map(|role| Ending {
            role,
            has_succeeded: agreed.status.state == State::Completed,
            cause: agreed.cause,
            dispatcher: Dispatcher::following(self.clone(), delivery),
        }))
    }

    /// `None` if the job has not ended.
    async fn agree(self: &Arc<Self>, end: &End<'_>, retries: RetryBudget) -> Result<Option<Agreed>, Error> {
        let End { delivery, status, .. } = end;
        let as_delivered = || {
            let round = if delivery.retry_state.renewed { delivery.dispatched_at().0 } else { 0 };
            Some(Agreed { status: status.clone()?, cause: delivery.id().into(), round, is_own: !end.has_id_record })
        };
        if !end.has_id_record {
            return Ok(as_delivered());
        }
        let (slot, now) = (IdSlot::of(self, delivery, retries)?, self.clock.now());
        let record = match status {
            Some(status) => slot.end(status).await?,
            None => slot.read().await?,
        };
        // What an old ending led to has given up its id, and would run again.
        let has_ended =
            |record: &IdRecord| record.status.state.is_final() && now.since(record.status.since) < HELD_AFTER_END;
        // A job that waited for another dispatch's ending may have been given up on first.
        let Some(record) = record.filter(has_ended) else { return Ok(as_delivered()) };
        let is_own = record.dispatch == slot.dispatch;
        if is_own && record.has_ended() {
            let parking = Parking::of(self).expect("there are records");
            tokio::try_join!(slot.retire_steps(&record), parking.forget_signals(delivery, retries))?;
        }
        Ok(Some(Agreed { round: record.status.since.0, status: record.status, cause: record.token, is_own }))
    }

    async fn call_failure_handler(self: &Arc<Self>, end: &End<'_>, agreed: &Agreed) -> Result<(), Error> {
        let (delivery, Agreed { status, cause, round, .. }) = (end.delivery, agreed);
        if !delivery.policy.has_failure_handler || !matches!(status.state, State::Failed | State::Expired) {
            return Ok(());
        }
        let reason = status.reason.clone().unwrap_or_default();
        let failure = Failure { id: delivery.id().into(), has_expired: reason == EXPIRED, reason };
        let id = text::derived_uuid(&["failure", cause, &delivery.dispatch_digest(), &round.to_string()]);
        Dispatcher::following(self.clone(), delivery).call_failure_handler(end, failure, &id).await
    }
}

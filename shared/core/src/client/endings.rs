//! What must be done when a job ends, before its message is acknowledged. All of it is safe to repeat.

use std::sync::Arc;

use futures_util::FutureExt;

use super::ids::IdSlot;
use super::{Dispatcher, Resources};
use crate::error::Error;
use crate::job::Failure;
use crate::ports::{RetryBudget, side_by_side};
use crate::text;
use crate::wire::{Delivery, EXPIRED, HELD_AFTER_END, JobStatus, State};

/// A delivery whose message is done with.
pub(crate) struct End<'a> {
    pub delivery: &'a Delivery,
    /// `None` for a duplicate, which is no ending. It repeats what the ending led to, which a crash may have cut short.
    pub status: Option<JobStatus>,
    pub holds_id: bool,
}

/// How the job has ended, as all its deliveries agree.
struct Agreed {
    status: JobStatus,
    /// The same for every delivery of the job, and for no other job.
    cause: String,
    /// Tells a failure from an earlier one, which an operator retried.
    round: u64,
}

impl Resources {
    /// Records each ending, and sends what it leads to. Answers for each.
    pub async fn conclude(self: &Arc<Self>, ends: &[End<'_>], retries: RetryBudget) -> Vec<Result<(), Error>> {
        let conclude = async |end| {
            if let Some(agreed) = self.agree(end, retries).await? {
                self.call_failure_handler(end.delivery, &agreed).await?;
            }
            Ok(())
        };
        let steps = ends.iter().map(|end| retries.within_deadline(conclude(end)).map(Result::flatten).boxed());
        let results = side_by_side(steps.collect()).await;
        if let Some(error) = results.iter().find_map(|result| result.as_ref().err()) {
            tracing::error!(%error, cannot_start = true, "a job's ending could not be passed on, so the job will return");
        }
        results
    }

    /// `None` if the job has not ended, or if its id is another dispatch's.
    async fn agree(&self, end: &End<'_>, retries: RetryBudget) -> Result<Option<Agreed>, Error> {
        let End { delivery, status, .. } = end;
        if !end.holds_id {
            let cause = text::digest(&[delivery.id(), &delivery.dispatch_digest()]);
            let round = if delivery.retry_state.renewed { delivery.dispatched_at().0 } else { 0 };
            return Ok(status.clone().map(|status| Agreed { status, cause, round }));
        }
        let slot = IdSlot::of(self, delivery, retries)?;
        let record = match status {
            Some(status) => slot.end(status).await?,
            None => slot.read().await?,
        };
        let record = record.filter(|record| record.dispatch == slot.dispatch);
        if let Some(record) = record.as_ref().filter(|record| record.has_lately_ended(self.clock.now())) {
            slot.tidy(record).await?;
        }
        // What an old ending led to has given up its id, and would run again.
        let is_recent = |status: &JobStatus| self.clock.now().since(status.since) < HELD_AFTER_END;
        Ok(record.filter(|record| record.status.state.is_final() && is_recent(&record.status)).map(|record| Agreed {
            round: record.status.since.0,
            status: record.status,
            cause: record.token,
        }))
    }

    async fn call_failure_handler(self: &Arc<Self>, delivery: &Delivery, agreed: &Agreed) -> Result<(), Error> {
        let Agreed { status, cause, round } = agreed;
        if !delivery.policy.has_failure_handler || !matches!(status.state, State::Failed | State::Expired) {
            return Ok(());
        }
        let reason = status.reason.clone().unwrap_or_default();
        let failure = Failure { id: delivery.id().into(), has_expired: reason == EXPIRED, reason };
        let id = text::derived_uuid(&["failure", cause, &round.to_string()]);
        Dispatcher::following(self.clone(), delivery).call_failure_handler(delivery, failure, &id).await
    }
}

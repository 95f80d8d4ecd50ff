//! What must be done when a job ends, before its message is acknowledged. All of it is safe to repeat.

use futures_util::FutureExt;

use super::Resources;
use super::ids::IdSlot;
use crate::error::Error;
use crate::ports::{RetryBudget, side_by_side};
use crate::wire::{Delivery, JobStatus};

/// A delivery whose message is done with.
pub(crate) struct End<'a> {
    pub delivery: &'a Delivery,
    /// `None` for a duplicate, which is no ending. It repeats what the job's own ending began, which a crash may have cut short.
    pub status: Option<JobStatus>,
    pub holds_id: bool,
}

impl Resources {
    /// Answers for each.
    pub async fn conclude(&self, ends: &[End<'_>], retries: RetryBudget) -> Vec<Result<(), Error>> {
        side_by_side(ends.iter().map(|end| self.record(end, retries).boxed()).collect()).await
    }

    async fn record(&self, end: &End<'_>, retries: RetryBudget) -> Result<(), Error> {
        match &end.status {
            Some(status) if end.holds_id => IdSlot::of(self, end.delivery, retries)?.end(status).await.map(drop),
            _ => Ok(()),
        }
    }
}

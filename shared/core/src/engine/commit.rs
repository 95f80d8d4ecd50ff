//! Carries decisions out: effects first, acknowledgement second. When in doubt, a message stays where it is.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout_at};

use super::Engine;
use super::decide::Decision;
use super::effects::{self, warn_of_failures};
use super::result::RunEnd;
use super::run::Run;
use crate::ports::{RetryBudget, batches, side_by_side};
use crate::wire::Message;

/// A delivery whose run has ended, with what is to be done about it.
pub(crate) struct Decided {
    pub run: Arc<Run>,
    pub end: RunEnd,
    /// Committing may put its fallback in its place.
    pub decision: Decision,
    /// The message is no longer needed: its job is over, or a copy is safely elsewhere. Only committing sets this.
    pub can_ack: bool,
}

/// How messages that are no longer needed leave their queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Acknowledge {
    /// The source acknowledges them, as Lambda does with the records that are not reported as failed.
    BySource,
    /// They are deleted here and now.
    ByDeleting,
}

/// Commits a batch by `deadline`. `spent` holds messages that stand for no job, and need only an acknowledgement.
pub(super) async fn commit(
    engine: &Engine,
    batch: &mut [Decided],
    spent: &[Message],
    how: Acknowledge,
    deadline: Instant,
) {
    // A job whose effects keep failing must not use up the time in which the finished ones could be acknowledged.
    let (mut with_effects, mut without): (Vec<_>, Vec<_>) =
        batch.iter_mut().partition(|job| job.decision.needs_calls());
    let slow = async {
        let now = Instant::now();
        apply_effects(engine, &mut with_effects, now + deadline.saturating_duration_since(now) * 4 / 5).await;
        acknowledge(engine, with_effects, &[], how, deadline).await;
    };
    let quick = async {
        without.iter_mut().for_each(|job| job.can_ack = job.decision.acknowledge);
        acknowledge(engine, without, spent, how, deadline).await;
    };
    tokio::join!(slow, quick);
    tell_gates(batch, deadline).await;
}

async fn acknowledge(
    engine: &Engine,
    mut jobs: Vec<&mut Decided>,
    spent: &[Message],
    how: Acknowledge,
    deadline: Instant,
) {
    close_messages(engine, &mut jobs, deadline).await;
    if how == Acknowledge::ByDeleting {
        let messages = jobs.iter().filter(|job| job.can_ack).map(|job| &job.run.delivery().message).chain(spent);
        let receipts: Vec<_> = messages.filter_map(Message::receipt).collect();
        let deleted =
            Box::pin(batches::delete(&*engine.resources().queue, &receipts, RetryBudget::until(deadline))).await;
        warn_of_failures(&deleted, "could not be deleted, and may run again");
    }
}

/// Applies each decision's effects. Where one is refused, the decision's fallback takes its place, and is applied in turn.
async fn apply_effects(engine: &Engine, jobs: &mut [&mut Decided], deadline: Instant) {
    let mut open: Vec<_> = jobs.iter_mut().collect();
    while !open.is_empty() {
        let decisions: Vec<_> = open.iter().map(|job| &***job).collect();
        let results = Box::pin(effects::apply(engine, &decisions, RetryBudget::until(deadline))).await;
        for (job, result) in std::mem::take(&mut open).into_iter().zip(results) {
            match (result, job.decision.fallback.take()) {
                (Ok(()), _) => job.can_ack = job.decision.acknowledge,
                (Err(error), Some(fallback)) if !error.is_transient() => {
                    job.decision = *fallback;
                    open.push(job);
                }
                // After an outage the message simply returns, with no try counted.
                (Err(_), _) => {}
            }
        }
    }
}

/// Lets the queue service drop whatever it keeps for these messages. One that it fails for is not acknowledged.
async fn close_messages(engine: &Engine, batch: &mut [&mut Decided], deadline: Instant) {
    let is_stored =
        |job: &Decided| job.run.delivery().message.receipt().is_some_and(|receipt| receipt.stored_as.is_some());
    let stored: Vec<_> = batch.iter_mut().filter(|job| job.can_ack && is_stored(job)).collect();
    let receipts: Vec<_> = stored.iter().filter_map(|job| job.run.delivery().message.receipt()).collect();
    if receipts.is_empty() {
        return;
    }
    let closed = batches::close(&*engine.resources().queue, &receipts, RetryBudget::until(deadline)).await;
    warn_of_failures(&closed, "could not be removed from the store, and may run again");
    for (job, closed) in stored.into_iter().zip(closed) {
        job.can_ack = closed.is_ok();
    }
}

async fn tell_gates(batch: &[Decided], deadline: Instant) {
    let gated = batch.iter().filter(|job| !job.run.permits.is_empty());
    let steps: Vec<_> =
        gated.map(|job| job.run.permits.after_commit(&job.end, job.decision.outcome, job.can_ack).boxed()).collect();
    if !steps.is_empty() {
        let _ = timeout_at(deadline, side_by_side(steps)).await;
    }
}

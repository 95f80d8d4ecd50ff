//! Carries out effects, ten to a call.

mod records;

use std::time::Duration;

use futures_util::FutureExt;

use super::Engine;
use super::commit::Decided;
use super::decide::Effect;
use super::result::RunResult;
use super::run::Run;
use super::tries::TriesRecord;
use crate::client::{Parking, Resources, ToPark};
use crate::error::Error;
use crate::ports::{RetryBudget, batches, side_by_side};
use crate::text;
use crate::time::Time;
use crate::wire::{DeadLetterNote, Delivery, Origin, Outgoing, RETRY_STATE_ATTRIBUTE, Receipt, RetryState, limits};

/// Below this age, a message is safe from any likely retention period, so the queue is not asked for its own.
const MIN_AGE_TO_CHECK: Duration = Duration::from_hours(1);
/// An invocation is billed while it waits for records, and can do without them.
const MAX_RECORDS_TIME: Duration = Duration::from_secs(5);

enum Call<'a> {
    Send(Outgoing),
    SetVisibility(&'a Receipt, Duration),
    Park(Box<ToPark>),
    SaveState(TriesRecord, &'a RetryState),
    Done,
}

/// Carries out every effect of each decision, and tells for each decision whether all of them succeeded.
pub(super) async fn apply(engine: &Engine, jobs: &[&Decided], retries: RetryBudget) -> Vec<Result<(), Error>> {
    let (queue, now) = (&*engine.resources().queue, engine.now());
    let mut results = vec![Ok(()); jobs.len()];
    // Once a copy is sent, its next run may write a newer state.
    records::save_states(engine, jobs, &mut results, retries).await;
    let (mut messages, mut senders, mut waits, mut states) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let (mut to_park, mut parkers) = (Vec::new(), Vec::new());
    for (index, job) in jobs.iter().enumerate() {
        let effects = if results[index].is_ok() { &job.decision.effects[..] } else { &[] };
        for effect in effects {
            match call_for(engine, job, effect, now).await {
                Ok(Call::Send(message)) => {
                    messages.push(message);
                    senders.push(index);
                }
                Ok(Call::SetVisibility(receipt, wait)) => waits.push((receipt, wait)),
                Ok(Call::Park(job)) => {
                    to_park.push(*job);
                    parkers.push(index);
                }
                Ok(Call::SaveState(record, state)) => states.push((record, state)),
                Ok(Call::Done) => {}
                Err(error) => results[index] = Err(error),
            }
        }
    }
    let hiding = async {
        // A message must not be visible before its state is saved.
        save_tries(&states, retries).await;
        batches::set_visibility(queue, &waits, now, retries).await
    };
    let (sent, hidden, parked) =
        tokio::join!(batches::send(queue, &messages, retries), hiding, park(engine, &to_park, retries));
    for (index, sent) in senders.into_iter().zip(sent) {
        if let Err(error) = sent {
            results[index] = Err(error);
        }
    }
    records::end(engine, jobs, &mut results, retries).await;
    // A message whose visibility could not be set still returns, so that is no failure of its decision.
    warn_of_failures(&hidden, "will return after their queue's own visibility timeout");
    warn_of_failures(&results, "could not be committed, and stay with their source");
    warn_of_failures(&parked, "could not be parked, and wait in their queue");
    for (index, parked) in parkers.into_iter().zip(parked) {
        // Whatever went wrong with records, the queue can take the job.
        results[index] = parked.map_err(|error| Error::refused(error.to_string()));
    }
    results
}

async fn park(engine: &Engine, jobs: &[ToPark], retries: RetryBudget) -> Vec<Result<(), Error>> {
    match Parking::of(engine.resources()) {
        Some(parking) if !jobs.is_empty() => Box::pin(parking.park(jobs, retries.first_half(MAX_RECORDS_TIME))).await,
        _ => Vec::new(),
    }
}

/// A message whose state is not saved still returns, as after any outage, with no try counted.
async fn save_tries(states: &[(TriesRecord, &RetryState)], retries: RetryBudget) {
    let retries = retries.first_half(MAX_RECORDS_TIME);
    let saves = states.iter().map(|(record, state)| retries.call(|| record.save(state).boxed()).boxed());
    let saved = side_by_side(saves.collect()).await;
    warn_of_failures(&saved, "could not have their tries recorded, and may get one more");
}

async fn call_for<'a>(engine: &Engine, job: &'a Decided, effect: &'a Effect, now: Time) -> Result<Call<'a>, Error> {
    let (run, reason) = (&*job.run, &*job.decision.reason);
    let (resources, delivery) = (engine.resources(), run.delivery());
    let to_park = |state, signals| {
        let copy = copy(resources, delivery, state, now)?;
        limits::check(&copy).map_err(Error::refused)?;
        Ok(Call::Park(Box::new(ToPark::new(delivery, copy, state, signals, reason, now))))
    };
    let message = match effect {
        Effect::SendCopy(state) => copy(resources, delivery, state, now)?,
        Effect::DeadLetter { tries } => dead_letter(run, reason, *tries, now)?,
        Effect::Park(state) => return to_park(state, &[]),
        Effect::ParkForSignal(state, signals) => return to_park(state, signals),
        Effect::Track | Effect::Unlock | Effect::End => return Ok(Call::Done),
        Effect::SaveState(state) => {
            let record = TriesRecord::of(&delivery.message, resources).expect("only records save a state");
            return Ok(Call::SaveState(record, state));
        }
        Effect::SetVisibility(due) => {
            let receipt = delivery.message.receipt().expect("only a queue's message returns by visibility");
            let wait = due.since(now);
            // A sleep that cannot fit is refused at once, before it has held up its group for days.
            let is_sleep = matches!(job.end.result, RunResult::Suspended(_));
            let certain_wait = if is_sleep { wait } else { wait.min(limits::MAX_VISIBILITY) };
            if would_outlast_retention(engine, run, receipt, certain_wait).await {
                return Err(Error::refused("its wait would outlast its queue's retention period"));
            }
            return Ok(Call::SetVisibility(receipt, wait));
        }
    };
    limits::check(&message).map_err(Error::refused)?;
    Ok(Call::Send(message))
}

fn copy(resources: &Resources, delivery: &Delivery, state: &RetryState, now: Time) -> Result<Outgoing, Error> {
    let (queue, message) = (resources.return_queue(delivery)?, &delivery.message);
    if matches!(message.origin, Origin::Direct) && resources.settings.routed_job(&queue).is_some() {
        let name = queue.name();
        return Err(Error::config(format!(
            "queue `{name}` has a `queue` route, so it takes no other job; give the job another"
        )));
    }
    let delay = state.due.unwrap_or(now).since(now);
    Ok(Outgoing::retry(queue, message, state.clone().write_into(&message.attributes), delay))
}

fn dead_letter(run: &Run, reason: &str, tries: u32, now: Time) -> Result<Outgoing, Error> {
    let (resources, delivery) = (run.resources(), run.delivery());
    let (settings, message) = (&resources.settings, &delivery.message);
    let failure = DeadLetterNote {
        reason: reason.into(),
        job: delivery.name().map(|name| text::name(name).into()),
        tries,
        queue: resources.return_queue(delivery).ok().map(|queue| queue.to_string()),
        at: now,
    };
    let held = delivery.retry_state.held || run.scope.has_id_record();
    let state = RetryState { held, ..delivery.retry_state.for_dead_letter(delivery.id(), failure) };
    let mut attributes = state.write_into(&message.attributes);
    if attributes.len() > limits::MAX_ATTRIBUTES || limits::size(&message.body, &attributes) > limits::MAX_BYTES {
        attributes.remove(RETRY_STATE_ATTRIBUTE);
    }
    Ok(Outgoing::copy(settings.failed_queue()?.clone(), message, attributes))
}

/// SQS deletes a message that is past its queue's retention period, and tells nobody.
async fn would_outlast_retention(engine: &Engine, run: &Run, receipt: &Receipt, wait: Duration) -> bool {
    let message = &run.delivery().message;
    let age = engine.now().since(message.sent_at) + wait;
    let is_follower = message.is_fifo() && wait.is_zero();
    if age < MIN_AGE_TO_CHECK || receipt.stored_as.is_some() || is_follower {
        return false;
    }
    let attributes = engine.0.queues.get(&receipt.queue, run.budget).await;
    attributes.and_then(|attributes| attributes.retention).is_some_and(|retention| age > retention.mul_f64(0.95))
}

/// One line for all the failures of a batch.
pub(super) fn warn_of_failures(results: &[Result<(), Error>], consequence: &str) {
    let mut errors = results.iter().filter_map(|result| result.as_ref().err());
    if let Some(error) = errors.next() {
        tracing::warn!(%error, "{} message(s) {consequence}", errors.count() + 1);
    }
}

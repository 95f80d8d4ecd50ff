//! `debounce`: of a burst of jobs, only the last runs.

use std::time::Duration;

use async_trait::async_trait;

use crate::engine::{Gate, Hold, Run, RunResult};
use crate::job::{self, Per};
use crate::ports::{Expected, Record};
use crate::time::Time;
use crate::wire::{Burst, Contender, Delivery, keys};

/// Once a burst is forgotten, a straggler of it runs.
const REMEMBERED: Duration = Duration::from_hours(24);
/// Each round is lost only to another job of the burst.
const MAX_ROUNDS: usize = 10;

pub(super) struct Debounce;

#[async_trait]
impl Gate for Debounce {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        // A job that waits for a limit has been let through. If newer ones replaced it, a stream would never run.
        let state = &delivery.retry_state;
        is_debounced(delivery) && state.limit_line().is_none() && state.appointment.is_none()
    }

    async fn before_run(&self, run: &Run, key: Option<&str>) -> Result<(), RunResult> {
        update(run, key, enter).await
    }
}

/// Drops a job that a newer one has overtaken while it waited for a limit.
pub(super) struct DropOvertaken;

#[async_trait]
impl Gate for DropOvertaken {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        is_debounced(delivery) && delivery.policy.has_limit()
    }

    async fn before_run(&self, run: &Run, key: Option<&str>) -> Result<(), RunResult> {
        update(run, key, start).await
    }
}

fn is_debounced(delivery: &Delivery) -> bool {
    let is_meant_to_run = || delivery.retry_state.renewed || delivery.must_hold_id() || delivery.role().is_some();
    // On FIFO no newer job can arrive while one waits.
    delivery.policy.debounce.is_some() && !delivery.message.is_fifo() && !is_meant_to_run()
}

/// Changes a burst for one job, and says whether that job may go on.
type Step = fn(&mut Burst, &Delivery, job::Debounce, Time) -> Result<(), RunResult>;

async fn update(run: &Run, key: Option<&str>, step: Step) -> Result<(), RunResult> {
    let (resources, delivery) = (run.resources(), run.delivery());
    let (Some(policy), Some(records)) = (delivery.policy.debounce, &resources.records) else { return Ok(()) };
    // Two tenants' jobs with equal data are not equal.
    let tenant = delivery.tenant().filter(|_| policy.per != Per::Job);
    let partition = keys::burst(delivery.name().unwrap_or_default(), tenant, delivery.scope(policy.per, key));
    for _ in 0..MAX_ROUNDS {
        let found = records.read_only(&partition).await?;
        let (now, before) = (resources.clock.now(), found.as_ref().and_then(Record::json).unwrap_or_default());
        let mut burst = Burst::clone(&before);
        let result = step(&mut burst, delivery, policy, now);
        let expected = found.map_or(Expected::Nothing, |record| Expected::Version(record.version));
        let record = Record::only(&burst, now + policy.at_most + REMEMBERED);
        if burst == before || records.write(&partition, record, expected).await? {
            return result;
        }
    }
    Err(RunResult::held("it is debounced"))
}

fn enter(burst: &mut Burst, delivery: &Delivery, policy: job::Debounce, now: Time) -> Result<(), RunResult> {
    let id = delivery.id();
    if burst.released.as_ref().is_some_and(|released| released.id == id) {
        return Ok(());
    }
    give_way(delivery, burst.waiting.as_ref())?;
    give_way(delivery, since_dispatch(delivery, &burst.released))?;
    let began = *burst.began.get_or_insert(now);
    let own_time = burst.waiting.as_ref().filter(|waiting| waiting.id == id).map(|waiting| waiting.at);
    let at = own_time.unwrap_or((now + policy.quiet).min(began + policy.at_most));
    if now < at {
        burst.waiting = Some(contender(delivery, at));
        return Err(RunResult::Held { reason: "it is debounced".into(), hold: Hold::Until(at) });
    }
    (burst.began, burst.waiting, burst.released) = (None, None, Some(contender(delivery, now)));
    Ok(())
}

fn start(burst: &mut Burst, delivery: &Delivery, _: job::Debounce, now: Time) -> Result<(), RunResult> {
    give_way(delivery, since_dispatch(delivery, &burst.started))?;
    burst.started = Some(contender(delivery, now));
    Ok(())
}

/// A job that went ahead before this one was sent may have missed its change, whatever their senders' clocks say.
fn since_dispatch<'a>(delivery: &Delivery, other: &'a Option<Contender>) -> Option<&'a Contender> {
    other.as_ref().filter(|other| other.at >= delivery.first_due)
}

/// Cancels the job if `other` is newer.
fn give_way(delivery: &Delivery, other: Option<&Contender>) -> Result<(), RunResult> {
    match other.filter(|other| (other.order, &*other.id) > (delivery.debounce_order(), delivery.id())) {
        Some(newer) => Err(RunResult::Cancelled(format!("debounced: job {} takes its place", newer.id))),
        None => Ok(()),
    }
}

fn contender(delivery: &Delivery, at: Time) -> Contender {
    Contender { id: delivery.id().into(), order: delivery.debounce_order(), at }
}

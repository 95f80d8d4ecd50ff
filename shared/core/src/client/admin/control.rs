//! Pausing, resuming and cancelling. Every process obeys within 5 s.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::FutureExt;

use super::audit::{KEPT_FOR, append};
use super::{Admin, Filter};
use crate::client::rules::MAX_PAUSES;
use crate::client::{Rules, Start};
use crate::error::Error;
use crate::ports::{Expected, Record, RetryBudget, side_by_side};
use crate::text;
use crate::wire::{Cancel, Line, MAX_ID_BYTES, Pause, Target, keys};

/// A pause never expires.
const A_CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
const MAX_NAME_BYTES: usize = 1000;
const MAX_IDS: usize = 100_000;
/// So many of the longest ids, escaped, still fit in one record.
const IDS_IN_A_RECORD: usize = 250;

/// A cancel that is in force. Each job that it takes ends when it is next delivered.
pub struct Cancelled {
    admin: Admin,
    filter: Filter,
}

impl Admin {
    /// Keeps these jobs from starting, at no cost in tries. Running jobs go on.
    pub async fn pause(&self, target: Target) -> Result<(), Error> {
        check(&target)?;
        let (rules, since) = (self.rules()?, self.resources.clock.now());
        let pauses = rules.read_standing(RetryBudget::BRIEF).await?.pauses;
        if pauses.contains_key(&target) {
            return Ok(());
        }
        if pauses.len() >= MAX_PAUSES {
            return Err(Error::input(format!("{MAX_PAUSES} pauses are in force, which is the limit; resume some")));
        }
        let pause = Pause { target, since, by: self.actor.clone() };
        write_rule(rules, Record::of_json(&pause.target.pause_key(), &pause, since + A_CENTURY)).await?;
        self.note("pause", &pause.target.to_string()).await;
        Ok(())
    }

    /// Lifts the pause with just this target, and sends its parked jobs to their queues. Tells how many those were, or
    /// `None` if there was no such pause. If this is cut short, the sweep sends the rest.
    pub async fn resume(&self, target: &Target) -> Result<Option<usize>, Error> {
        check(target)?;
        let (rules, key) = (self.rules()?, target.pause_key());
        if !rules.read_standing(RetryBudget::BRIEF).await?.pauses.contains_key(target) {
            return Ok(None);
        }
        RetryBudget::BRIEF.call(|| Box::pin(rules.records.delete(keys::RULES, &key, None))).await?;
        rules.forget();
        self.note("resume", &target.to_string()).await;
        let parking = self.parking("paused jobs are")?;
        let lines: Vec<_> = (0..keys::PAUSE_SHARDS).map(|shard| Line::for_pause(&key, shard)).collect();
        let woken =
            side_by_side(lines.iter().map(|line| parking.wake_if_resumed(line, usize::MAX, None).boxed()).collect());
        let woken: Result<usize, Error> = woken.await.into_iter().sum();
        woken.map(Some).map_err(|error| error.context("the pause is lifted, but some of its jobs wait for the sweep"))
    }

    /// Whether this app runs the job, or knows what does. A pause of any other name is probably misspelt.
    pub fn knows_job(&self, name: &str) -> bool {
        self.resources.registry.contains(name) || self.resources.may_run_elsewhere(name)
    }

    /// The pauses that are in force, the oldest first.
    pub async fn pauses(&self) -> Result<Vec<Pause>, Error> {
        let Some(rules) = &self.resources.rules else { return Ok(Vec::new()) };
        let mut pauses: Vec<_> = rules.read_standing(RetryBudget::BRIEF).await?.pauses.into_values().collect();
        pauses.sort_by_key(|pause| pause.since);
        Ok(pauses)
    }

    /// Cancels the jobs of a name or a tenant that have been dispatched so far, wherever they wait.
    pub async fn cancel(&self, target: Target) -> Result<Cancelled, Error> {
        check(&target)?;
        if target == Target::EVERYTHING {
            return Err(Error::input("a cancel needs a job, a tenant or ids"));
        }
        self.write_cancels(vec![Cancel { target: Some(target.clone()), ..self.new_cancel() }]).await?;
        self.note("cancel", &target.to_string()).await;
        let shortened = |name: Option<String>| name.map(|name| text::name(&name).into());
        let filter = Filter { job: shortened(target.job), tenant: shortened(target.tenant), ..Filter::default() };
        Ok(Cancelled { admin: self.clone(), filter })
    }

    /// Cancels the jobs with these ids that have been dispatched so far. An id that no job has is no error.
    pub async fn cancel_ids(&self, ids: impl IntoIterator<Item = impl Into<String>>) -> Result<Cancelled, Error> {
        let ids: Vec<String> = ids.into_iter().map(Into::into).take(MAX_IDS + 1).collect();
        if !(1..=MAX_IDS).contains(&ids.len()) {
            return Err(Error::input(format!("one cancel takes from 1 to {MAX_IDS} ids")));
        }
        if !ids.iter().all(|id| (1..=MAX_ID_BYTES).contains(&id.len())) {
            return Err(Error::input(format!(
                "a job's id has from 1 to {MAX_ID_BYTES} bytes; give it as the log does"
            )));
        }
        let cancel = |ids: &[String]| Cancel { ids: ids.into(), ..self.new_cancel() };
        self.write_cancels(ids.chunks(IDS_IN_A_RECORD).map(cancel).collect()).await?;
        let filter = Filter { ids: HashSet::from_iter(ids), ..Filter::default() };
        self.note("cancel", &filter.to_string()).await;
        Ok(Cancelled { admin: self.clone(), filter })
    }

    /// Cancels the jobs whose [role](crate::flow::Role::cancelled_with) names `flow`. The audit says `label`.
    pub async fn cancel_flow(&self, flow: &str, label: &str) -> Result<Cancelled, Error> {
        self.write_cancels(vec![Cancel { flow: Some(flow.into()), ..self.new_cancel() }]).await?;
        self.note("cancel", label).await;
        Ok(Cancelled { admin: self.clone(), filter: Filter { flow: Some(flow.into()), ..Filter::default() } })
    }

    fn new_cancel(&self) -> Cancel {
        Cancel { at: self.resources.clock.now(), by: self.actor.clone(), ids: Vec::new(), target: None, flow: None }
    }

    async fn write_cancels(&self, cancels: Vec<Cancel>) -> Result<(), Error> {
        let (rules, at) = (self.rules()?, self.resources.clock.now());
        // Processes read on from the last cancel, so one from a slow clock must not sort before it.
        let place = rules.read_standing(RetryBudget::BRIEF).await?.last_cancel.map_or(at, |last| last.at.max(at));
        let writes = cancels.iter().map(|cancel| append(&rules.records, keys::CANCELS, place, cancel).boxed());
        side_by_side(writes.collect()).await.into_iter().collect::<Result<(), _>>()?;
        write_rule(rules, Record::of_json(keys::LAST_CANCEL, &place, place + KEPT_FOR)).await?;
        // A job that the caller dispatches next must not share the cancel's millisecond.
        tokio::time::sleep(Duration::from_millis(2)).await;
        Ok(())
    }

    fn rules(&self) -> Result<&Rules, Error> {
        self.resources.records("pauses and cancels are")?;
        let is_off = || Error::config("jobs.toml has `control = false`, so no job would obey; remove that, and deploy");
        self.resources.rules.as_deref().ok_or_else(is_off)
    }
}

impl Cancelled {
    /// Has the parked jobs that it takes delivered now, so that they end at once and not when they are due. This reads
    /// every parked job. Tells how many it sent.
    pub async fn end_parked(&self) -> Result<usize, Error> {
        let (mut pass, mut count) = (self.admin.waiting_jobs(self.filter.clone())?, 0);
        while let Some(jobs) = pass.next().await? {
            for woken in pass.wake(&jobs, Start::ByRules).await {
                count += usize::from(
                    woken.map_err(|error| error.context("a cancelled job stays parked, and will not run"))?,
                );
            }
        }
        Ok(count)
    }
}

async fn write_rule(rules: &Rules, record: Record) -> Result<(), Error> {
    RetryBudget::BRIEF.call(|| Box::pin(rules.records.write(keys::RULES, record.clone(), Expected::Anything))).await?;
    rules.forget();
    Ok(())
}

fn check(target: &Target) -> Result<(), Error> {
    // An unset shell variable must not come to mean everything.
    let is_bad = |name: &String| name.trim().is_empty() || name.len() > MAX_NAME_BYTES;
    if target.job.iter().chain(&target.tenant).any(is_bad) {
        return Err(Error::input(format!(
            "a job's name or a tenant must not be blank, or over {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok(())
}

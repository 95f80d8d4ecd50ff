//! Durable steps, sleeps and waits, on the job's journal.

mod entry;
mod run;
mod saved;

use std::time::Duration;

use lambda_jobs::{Context, JobError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub(crate) use self::entry::describe;
use self::entry::{Saved, end_key, key};
pub use self::entry::{Step, StepState};
use self::run::{Call, Wait};
use crate::context::to_job_error;
use crate::limits;

pub(crate) const MAX_NAME_BYTES: usize = 200;
pub(crate) const MAX_WAIT: Duration = Duration::from_hours(366 * 24);

tokio::task_local! {
    static IN_STEP: ();
}

pub(crate) async fn step<S, T: Serialize + DeserializeOwned>(
    cx: &Context<S>,
    name: &str,
    body: impl Future<Output = Result<T, JobError>>,
) -> Result<T, JobError> {
    let (call, journal) = (Call::begin(cx, name)?, cx.journal().await?);
    let entries = call.saved(&journal).await;
    let saved = match entries.get(&key(name)) {
        Some(saved) => saved,
        None => {
            entries.check_room()?;
            journal.confirm_lock().await;
            let result = IN_STEP.scope((), body).await?;
            let json = limits::to_json(&format!("the result of step `{name}`"), &result).map_err(to_job_error)?;
            entries.save(&journal, name, Saved::Result(json)).await
        }
    };
    call.finish();
    // Even the first run gets what was saved, so that every run goes on from the same value.
    let Saved::Result(json) = saved else { return Err(changed_kind(name)) };
    read(&json, || format!("the saved result of step `{name}`"))
}

pub(crate) async fn sleep<S>(cx: &Context<S>, name: &str, duration: Duration) -> Result<(), JobError> {
    check_wait(name, duration)?;
    let (call, journal) = (Call::begin(cx, name)?, cx.journal().await?);
    journal.check_can_wait(false)?;
    let entries = call.saved(&journal).await;
    let saved = entries.get_or_save(&journal, name, Saved::SleepsUntil(journal.store().now() + duration)).await?;
    let Saved::SleepsUntil(until) = saved else { return Err(changed_kind(name)) };
    if journal.store().now() < until {
        return call.suspend(&journal, Wait { until, is_for_signal: false }).await;
    }
    call.finish();
    Ok(())
}

pub(crate) async fn wait_for<S, T: DeserializeOwned>(
    cx: &Context<S>,
    name: &str,
    timeout: Duration,
) -> Result<Option<T>, JobError> {
    check_wait(name, timeout)?;
    let (call, journal) = (Call::begin(cx, name)?, cx.journal().await?);
    journal.check_can_wait(true)?;
    let entries = call.saved(&journal).await;
    let saved = entries.get_or_save(&journal, name, Saved::WaitsUntil(journal.store().now() + timeout)).await?;
    let Saved::WaitsUntil(until) = saved else { return Err(changed_kind(name)) };
    let end = match entries.get(&end_key(name)) {
        Some(end) => end,
        None => {
            // The clock is read first, so that no signal which came in time is missed.
            let is_over = journal.store().now() >= until;
            match journal.signal(name).await.filter(|signal| signal.at <= until) {
                Some(signal) => entries.save(&journal, name, Saved::Signal(signal.data)).await,
                None if is_over => entries.save(&journal, name, Saved::TimedOut).await,
                None => return call.suspend(&journal, Wait { until, is_for_signal: true }).await,
            }
        }
    };
    call.finish();
    let Saved::Signal(json) = end else { return Ok(None) };
    read(&json, || format!("the data of signal `{name}`")).map(Some)
}

fn check_wait(name: &str, duration: Duration) -> Result<(), JobError> {
    if IN_STEP.try_with(|()| ()).is_ok() {
        return Err(JobError::fatal(format!("`{name}` waits inside a step, which cannot be suspended; move it out")));
    }
    if duration > MAX_WAIT {
        return Err(JobError::fatal(format!("`{name}` would wait for over a year, which is the limit; wait in parts")));
    }
    Ok(())
}

fn read<T: DeserializeOwned>(json: &RawValue, subject: impl FnOnce() -> String) -> Result<T, JobError> {
    lambda_jobs::flow::read_data(json.get(), None).map_err(|problem| {
        JobError::fatal(format!(
            "{} does not fit its type ({problem}); make the type take it, and retry the job",
            subject()
        ))
    })
}

fn changed_kind(name: &str) -> JobError {
    JobError::fatal(format!("`{name}` was saved as another kind of step, sleep or wait; give the new one a new name"))
}

//! What flows add to a running job's context.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream;
use lambda_jobs::flow::derived_uuid;
use lambda_jobs::{Context, Dispatch, Error, ErrorKind, JobError, JobResult};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::{self, BatchStatus, Members};
use crate::dispatcher::FlowDispatcher;
use crate::part::Part;
use crate::steps::{self, MAX_WAIT};

/// Durable steps, and a job's batch.
///
/// A job with steps runs from its start each time, and what is saved gives its answer at once. So the code between
/// steps must be safe to repeat. Steps, sleeps and waits are found by their names, each of which one run may use once.
///
/// Which branch of a `select!` won is not saved, and a later run may take the other. Use a wait's own timeout instead.
pub trait FlowContext {
    /// Runs `body`, and saves its result, unless an earlier run has. An error is not saved.
    ///
    /// A crash before the result is saved runs the body again, so give [`step_key`](Self::step_key) to what it calls.
    fn step<T, E, F>(
        &self,
        name: &str,
        body: impl FnOnce() -> F + Send,
    ) -> impl Future<Output = Result<T, JobError>> + Send
    where
        T: Serialize + DeserializeOwned + Send,
        E: Into<JobError>,
        F: Future<Output = Result<T, E>> + Send;

    /// An idempotency key for a step: a UUID that depends only on the job's id and name, and the step's name.
    fn step_key(&self, name: &str) -> String;

    /// Waits, for up to a year, while nothing runs. The time counts from when a run first got here.
    fn sleep(&self, name: &str, duration: Duration) -> impl Future<Output = JobResult> + Send;

    /// Waits for the [signal](FlowDispatcher::signal) of this name, and gives its data, or `None` after `timeout`.
    fn wait_for<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Duration,
    ) -> impl Future<Output = Result<Option<T>, JobError>> + Send;

    /// Sends a batch, once, and waits until all its members have ended. Gives the counts as they were then.
    fn run_batch<'a, I>(&'a self, name: &'a str, members: I) -> BoxFuture<'a, Result<BatchStatus, JobError>>
    where
        I: IntoIterator<Item: Into<Dispatch> + 'a, IntoIter: Send + 'a>;

    /// The counts of the batch that this job is a member or a callback of. It reads each 64 members that are unfinished,
    /// so it is not for every member of a large batch to call.
    fn batch_status(&self) -> impl Future<Output = Result<BatchStatus, JobError>> + Send;

    /// Adds members to the batch that this job is a member of. If the job runs again and gives the same members in the
    /// same order, they are not added twice. Where the order may change, give them ids.
    fn add_to_batch<'a, I>(&'a self, members: I) -> BoxFuture<'a, JobResult>
    where
        I: IntoIterator<Item: Into<Dispatch> + 'a, IntoIter: Send + 'a>;
}

impl<S: Send + Sync> FlowContext for Context<S> {
    async fn step<T, E, F>(&self, name: &str, body: impl FnOnce() -> F + Send) -> Result<T, JobError>
    where
        T: Serialize + DeserializeOwned + Send,
        E: Into<JobError>,
        F: Future<Output = Result<T, E>> + Send,
    {
        steps::step(self, name, async move { body().await.map_err(Into::into) }).await
    }

    fn step_key(&self, name: &str) -> String {
        derived_uuid(&["step", self.name(), self.id(), name])
    }

    async fn sleep(&self, name: &str, duration: Duration) -> JobResult {
        steps::sleep(self, name, duration).await
    }

    async fn wait_for<T: DeserializeOwned>(&self, name: &str, timeout: Duration) -> Result<Option<T>, JobError> {
        steps::wait_for(self, name, timeout).await
    }

    fn run_batch<'a, I>(&'a self, name: &'a str, members: I) -> BoxFuture<'a, Result<BatchStatus, JobError>>
    where
        I: IntoIterator<Item: Into<Dispatch> + 'a, IntoIter: Send + 'a>,
    {
        Box::pin(run_batch(self, name, boxed(members)))
    }

    async fn batch_status(&self) -> Result<BatchStatus, JobError> {
        let key = match part_of(self)? {
            Some(Part::Member(member)) => member.batch,
            Some(Part::Callback(key)) => key,
            _ => return Err(JobError::fatal("the job asks for its batch, and was not sent in one")),
        };
        let status = self.dispatcher().batch(&key.id).status().await.map_err(to_job_error)?;
        status
            .filter(|status| status.created == key.created)
            .ok_or_else(|| JobError::fatal(format!("the records of batch `{}` have expired", key.id)))
    }

    fn add_to_batch<'a, I>(&'a self, members: I) -> BoxFuture<'a, JobResult>
    where
        I: IntoIterator<Item: Into<Dispatch> + 'a, IntoIter: Send + 'a>,
    {
        let members = boxed(members);
        Box::pin(async move {
            let Some(Part::Member(adder)) = part_of(self)? else {
                return Err(JobError::fatal("only a member of a batch can add to it, and this job is none"));
            };
            batch::add(&self.dispatcher(), adder, members).await.map_err(to_job_error)
        })
    }
}

async fn run_batch<S: Send + Sync>(cx: &Context<S>, name: &str, members: Members<'_>) -> Result<BatchStatus, JobError> {
    let send = async {
        let journal = cx.journal().await?;
        journal.check_can_wait(true)?;
        let id = derived_uuid(&[&journal.partition(), name]);
        let batch = cx.dispatcher().batch(&id).waking(cx.id(), journal);
        batch.dispatch_stream(members).await.map_err(|error| match error.kind() {
            ErrorKind::Input => {
                JobError::fatal(format!("{error}. Renaming the step `{name}` gives its batch a new id"))
            }
            _ => to_job_error(error),
        })?;
        Ok(id)
    };
    let id = steps::step(cx, &format!("{name} (send)"), send).await?;
    cx.wait_for::<()>(&batch::signal_name(&id), MAX_WAIT).await?;
    let counts = async {
        let status = cx.dispatcher().batch(&id).status().await.map_err(to_job_error)?;
        let has_ended = |status: &BatchStatus| status.finished.is_some() || status.pending == 0;
        status.filter(has_ended).ok_or_else(|| JobError::fatal(format!("batch `{id}` has not ended in a year")))
    };
    steps::step(cx, name, counts).await
}

fn boxed<'a>(members: impl IntoIterator<Item: Into<Dispatch> + 'a, IntoIter: Send + 'a>) -> Members<'a> {
    Box::pin(stream::iter(members.into_iter().map(Into::into)))
}

fn part_of<S>(cx: &Context<S>) -> Result<Option<Part>, JobError> {
    cx.role().map(Part::of).transpose().map_err(to_job_error)
}

/// No retry cures bad input or a missing setting.
pub(crate) fn to_job_error(error: Error) -> JobError {
    match error.kind() {
        ErrorKind::Input | ErrorKind::Config => JobError::fatal(error.to_string()),
        _ => error.into(),
    }
}

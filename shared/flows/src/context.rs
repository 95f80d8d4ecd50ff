//! What flows add to a running job's context.

use std::time::Duration;

use futures_util::stream;
use lambda_jobs::flow::derived_uuid;
use lambda_jobs::{Context, Dispatch, Error, ErrorKind, JobError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::{self, BatchStatus};
use crate::dispatcher::FlowDispatcher;
use crate::part::Part;
use crate::steps::{self, MAX_WAIT};

/// Durable steps, and a job's batch.
///
/// A job with steps runs from its start each time, and what is saved gives its answer at once. So the code between
/// steps must be safe to repeat. Steps, sleeps and waits are found by their names, each of which one run may use once.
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
    fn sleep(&self, name: &str, duration: Duration) -> impl Future<Output = Result<(), JobError>> + Send;

    /// Waits for the [signal](FlowDispatcher::signal) of this name, and gives its data, or `None` after `timeout`.
    fn wait_for<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Duration,
    ) -> impl Future<Output = Result<Option<T>, JobError>> + Send;

    /// Sends a batch, once, and waits until all its members have ended. Gives the counts as they were then.
    fn run_batch<I>(&self, name: &str, members: I) -> impl Future<Output = Result<BatchStatus, JobError>> + Send
    where
        I: IntoIterator<Item: Into<Dispatch>, IntoIter: Send> + Send;

    /// The counts of the batch that this job is a member or a callback of.
    fn batch_status(&self) -> impl Future<Output = Result<BatchStatus, JobError>> + Send;

    /// Adds members to the batch that this job is a member of. If the job runs again, equal ones are not added twice.
    fn add_to_batch<I>(&self, members: I) -> impl Future<Output = Result<(), JobError>> + Send
    where
        I: IntoIterator<Item: Into<Dispatch>, IntoIter: Send> + Send;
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

    async fn sleep(&self, name: &str, duration: Duration) -> Result<(), JobError> {
        steps::sleep(self, name, duration).await
    }

    async fn wait_for<T: DeserializeOwned>(&self, name: &str, timeout: Duration) -> Result<Option<T>, JobError> {
        steps::wait_for(self, name, timeout).await
    }

    async fn run_batch<I>(&self, name: &str, members: I) -> Result<BatchStatus, JobError>
    where
        I: IntoIterator<Item: Into<Dispatch>, IntoIter: Send> + Send,
    {
        let send = async {
            let journal = self.journal().await?;
            journal.check_can_wait(true)?;
            let id = derived_uuid(&[&journal.partition(), name]);
            let batch = self.dispatcher().batch(&id).waking(self.id(), journal);
            batch.dispatch(members).await.map_err(to_job_error)?;
            Ok(id)
        };
        let id = steps::step(self, &format!("{name} (send)"), send).await?;
        self.wait_for::<()>(&batch::signal_name(&id), MAX_WAIT).await?;
        let counts = async {
            let status = self.dispatcher().batch(&id).status().await.map_err(to_job_error)?;
            let has_ended = |status: &BatchStatus| status.finished.is_some() || status.pending == 0;
            status.filter(has_ended).ok_or_else(|| JobError::fatal(format!("batch `{id}` has not ended in a year")))
        };
        steps::step(self, name, counts).await
    }

    async fn batch_status(&self) -> Result<BatchStatus, JobError> {
        let key = match part_of(self)? {
            Some(Part::Member(member)) => member.batch,
            Some(Part::Callback(key)) => key,
            _ => return Err(JobError::fatal("the job asks for its batch, and was not sent in one")),
        };
        let status = self.dispatcher().batch(&key.id).status().await.map_err(to_job_error)?;
        status.ok_or_else(|| JobError::fatal(format!("the records of batch `{}` have expired", key.id)))
    }

    async fn add_to_batch<I>(&self, members: I) -> Result<(), JobError>
    where
        I: IntoIterator<Item: Into<Dispatch>, IntoIter: Send> + Send,
    {
        let Some(Part::Member(adder)) = part_of(self)? else {
            return Err(JobError::fatal("only a member of a batch can add to it, and this job is none"));
        };
        let members = stream::iter(members.into_iter().map(Into::into));
        batch::add(&self.dispatcher(), adder, Box::pin(members)).await.map_err(to_job_error)
    }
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

//! What flows add to a running job's context.

use std::time::Duration;

use lambda_jobs::flow::derived_uuid;
use lambda_jobs::{Context, Error, ErrorKind, JobError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::steps::{self};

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
}

/// No retry cures bad input or a missing setting.
pub(crate) fn to_job_error(error: Error) -> JobError {
    match error.kind() {
        ErrorKind::Input | ErrorKind::Config => JobError::fatal(error.to_string()),
        _ => error.into(),
    }
}

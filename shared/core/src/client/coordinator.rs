//! How a crate of flows hears what becomes of its jobs. The engine knows no batch and no chain.

use async_trait::async_trait;

use super::Dispatcher;
use crate::error::Error;
use crate::wire::Role;

pub(crate) const NO_COORDINATOR: &str =
    "the job is part of a batch or a chain, and the app has no flows; add `.flows(lambda_jobs_flows::Flows)`";

/// Moves flows on. Give it to [`App::flows`](crate::App::flows).
#[async_trait]
pub trait Coordinator: Send + Sync {
    /// These jobs have ended. Answers for each; a job whose answer is an error is not acknowledged. It may hear of one
    /// ending many times, and of a success after a failure.
    async fn ended(&self, endings: &[Ending<'_>]) -> Vec<Result<(), Error>>;

    /// Called about once a minute, by any number of processes. It may be cut off.
    async fn sweep(&self, dispatcher: &Dispatcher) -> Result<(), Error>;
}

/// The end of a job that has a [`Role`].
#[non_exhaustive]
pub struct Ending<'a> {
    /// Its role.
    pub role: &'a Role,
    /// If not, it has failed, has expired or was cancelled.
    pub has_succeeded: bool,
    /// The same for every delivery of this job, and for no other job. Derive from it the ids of what the job leads to.
    pub cause: String,
    /// Sends what the job leads to, in its trace.
    pub dispatcher: Dispatcher,
}

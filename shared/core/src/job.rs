use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Policy, text};

/// Any error, as a job or a state builder may return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The data of one kind of job. A producer needs only this type, not the handler.
pub trait Job: Serialize + DeserializeOwned + Send + 'static {
    /// The name that messages carry. For a Laravel job, its class.
    const NAME: &'static str;

    /// How the job is retried, expired and guarded. `[jobs.NAME]` in jobs.toml overrides it.
    const POLICY: Policy = Policy::new();

    /// What makes two of these jobs equal, for `unique` and for limits `per = "key"`. By default, all of the data.
    fn key(&self) -> Option<String> {
        None
    }
}

/// What a handler returns.
pub type JobResult = Result<(), JobError>;

/// Why a job did not succeed. `?` turns any error into a retry.
///
/// The text goes into the log and the dead letter, so keep secrets out of it.
// Not a `std::error::Error`: that would conflict with the blanket `From`.
#[derive(Debug)]
pub struct JobError(pub(crate) Ending);

#[derive(Debug)]
pub(crate) enum Ending {
    Retry { reason: String, wait: Option<Duration> },
    Fatal(String),
    Snooze(Duration),
    Cancel(String),
    Expire,
}

impl JobError {
    /// Counts a failed try, and runs the job again after its backoff.
    pub fn retry(reason: impl Into<String>) -> Self {
        Self(Ending::Retry { reason: reason.into(), wait: None })
    }

    /// Counts a failed try, and runs the job again after `wait` in place of its backoff.
    pub fn retry_in(wait: Duration, reason: impl Into<String>) -> Self {
        Self(Ending::Retry { reason: reason.into(), wait: Some(wait) })
    }

    /// Sends the job to the failed queue now.
    pub fn fatal(reason: impl Into<String>) -> Self {
        Self(Ending::Fatal(reason.into()))
    }

    /// Runs the job again after `wait`, at no cost in tries.
    pub fn snooze(wait: Duration) -> Self {
        Self(Ending::Snooze(wait))
    }

    /// Drops the job: it is neither retried nor kept.
    pub fn cancel(reason: impl Into<String>) -> Self {
        Self(Ending::Cancel(reason.into()))
    }

    /// Treats the job as past its retention, so that `on_expiry` decides whether it is kept.
    pub fn expire() -> Self {
        Self(Ending::Expire)
    }
}

impl<E: Into<BoxError>> From<E> for JobError {
    fn from(error: E) -> Self {
        Self::retry(text::with_causes(&*error.into()))
    }
}

/// Marks an error as one that no retry can cure.
pub trait Fatal<T> {
    /// Sends the job to the failed queue if this is an error.
    fn fatal(self) -> Result<T, JobError>;
}

impl<T, E: Into<BoxError>> Fatal<T> for Result<T, E> {
    fn fatal(self) -> Result<T, JobError> {
        self.map_err(|error| JobError::fatal(text::with_causes(&*error.into())))
    }
}

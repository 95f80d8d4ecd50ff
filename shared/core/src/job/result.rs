//! What a handler returns.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use crate::text;

/// Any error, as a job or a state builder may return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a handler returns.
pub type JobResult = Result<(), JobError>;

/// Why a job did not succeed. `?` turns any error into a retry.
///
/// The text goes into the log and the dead letter, so keep secrets out of it.
// Not a `std::error::Error`: that would conflict with the blanket `From`.
#[derive(Debug)]
#[must_use = "it has no effect until the handler returns it"]
pub struct JobError(pub(crate) HandlerResult);

#[derive(Debug)]
pub(crate) enum HandlerResult {
    Retry { reason: String, wait: Option<Duration> },
    Fatal(String),
    Snooze(Duration),
    Unavailable(String),
    Cancel(String),
    Expire,
}

impl JobError {
    /// Counts a failed try, and runs the job again after its backoff.
    pub fn retry(reason: impl Into<String>) -> Self {
        Self(HandlerResult::Retry { reason: reason.into(), wait: None })
    }

    /// Counts a failed try, and runs the job again after `wait` in place of its backoff.
    pub fn retry_in(wait: Duration, reason: impl Into<String>) -> Self {
        Self(HandlerResult::Retry { reason: reason.into(), wait: Some(wait) })
    }

    /// Sends the job to the failed queue now.
    pub fn fatal(reason: impl Into<String>) -> Self {
        Self(HandlerResult::Fatal(reason.into()))
    }

    /// Runs the job again after `wait`, at no cost in tries.
    pub fn snooze(wait: Duration) -> Self {
        Self(HandlerResult::Snooze(wait))
    }

    /// Says that the job could not begin, because something that it needs is down. It returns after a growing wait, at no
    /// cost in tries, and raises the alarm if that goes on.
    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self(HandlerResult::Unavailable(reason.into()))
    }

    /// Drops the job: it is neither retried nor kept.
    pub fn cancel(reason: impl Into<String>) -> Self {
        Self(HandlerResult::Cancel(reason.into()))
    }

    /// Treats the job as past its retention, so that `on_expiry` decides whether it is kept.
    pub fn expire() -> Self {
        Self(HandlerResult::Expire)
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            HandlerResult::Retry { reason, .. }
            | HandlerResult::Fatal(reason)
            | HandlerResult::Cancel(reason)
            | HandlerResult::Unavailable(reason) => f.write_str(reason),
            HandlerResult::Snooze(wait) => write!(f, "snoozed for {}", humantime::format_duration(*wait)),
            HandlerResult::Expire => f.write_str("expired"),
        }
    }
}

impl<E: Into<BoxError>> From<E> for JobError {
    fn from(error: E) -> Self {
        Self::retry(text::with_causes(&*error.into()))
    }
}

/// Marks an error, or a missing value, as one that no retry can cure.
pub trait Fatal<T> {
    /// Sends the job to the failed queue if this is an error or `None`.
    fn fatal(self) -> Result<T, JobError>;
}

impl<T, E: Into<BoxError>> Fatal<T> for Result<T, E> {
    fn fatal(self) -> Result<T, JobError> {
        self.map_err(|error| JobError::fatal(text::with_causes(&*error.into())))
    }
}

impl<T> Fatal<T> for Option<T> {
    /// `None` has no text of its own, so the reason names the line that called this.
    #[track_caller]
    fn fatal(self) -> Result<T, JobError> {
        let caller = Location::caller();
        self.ok_or_else(|| {
            JobError::fatal(format!("expected a value at {}:{}, found none", caller.file(), caller.line()))
        })
    }
}

use serde::{Deserialize, Serialize};

/// How a job ended badly, as its [failure handler](crate::App::on_failure) is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The id of the job that failed.
    pub id: String,
    /// Its last error, or why it did not run.
    pub reason: String,
    /// Whether it was past its retention.
    pub has_expired: bool,
}

//! The data of the job that calls a failure handler. This is stored data.

use serde::{Deserialize, Serialize};

use crate::job::Failure;
use crate::time::Time;
use crate::wire::{Message, Origin, Receipt};

/// After a job's name, this names its failure handler. A release that does not know it fails such a job, and keeps it.
pub(crate) const ON_FAILURE: &str = ":on_failure";
pub(crate) const EXPIRED: &str = "expired: past its retention";

#[derive(Serialize, Deserialize)]
pub(crate) struct FailureCall {
    pub failure: Failure,
    /// The failed job's body as it came, so that what was encrypted or in S3 stays so. `None` if it did not fit.
    pub body: Option<String>,
    /// The URL of its queue, whose route may be what chose the job.
    pub queue: Option<String>,
    /// It is a firing whose whole tick was given up on, so it may have been dealt with all the same.
    pub is_unclaimed_firing: bool,
}

impl FailureCall {
    pub fn into_message(self, now: Time) -> Result<Message, String> {
        let body =
            self.body.ok_or("the failed job was too large to pass on to its failure handler; set JOBS_PAYLOAD_URL")?;
        let queue = self.queue.and_then(|url| url.parse().ok());
        let origin = queue.map_or(Origin::Direct, |queue| Origin::Queue(Receipt::new(queue, "", now)));
        Ok(Message::new(self.failure.id, body, now, origin))
    }
}

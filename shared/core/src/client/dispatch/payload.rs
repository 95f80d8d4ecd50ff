//! A body that is too large for SQS goes to S3, and the message points to it.

use std::time::Duration;

use bytes::Bytes;
use serde_json::value::to_raw_value;

use super::Dispatcher;
use crate::wire::{Body, MAX_PAYLOAD_BYTES, Outgoing, POINTER_JOB, Pointer, limits};

/// With the job's life and its time in a failed queue, this is within the 90 days that the template's bucket adds to
/// the retention of filed jobs.
const MAX_DELAY: Duration = Duration::from_hours(30 * 24);

pub(super) struct Payload {
    pub pointer: Pointer,
    pub content: Bytes,
}

impl Dispatcher {
    /// Replaces the message's body by a pointer, if it is too large and there is a bucket. `body` is what it was made of.
    pub(super) fn move_to_payload(
        &self,
        message: &mut Outgoing,
        body: Body,
        delay: Duration,
    ) -> Result<Option<Payload>, String> {
        let (bytes, size) = (message.body.len(), limits::size(&message.body, &message.attributes));
        let folder = match &self.resources.settings.payload_folder {
            Some(folder) if size + limits::RETRY_STATE_BYTES > limits::MAX_BYTES => folder,
            None if size > limits::MAX_BYTES => {
                return Err(format!(
                    "the message is {size} bytes, and SQS takes at most {} (1 MiB); set JOBS_PAYLOAD_URL to send it through S3",
                    limits::MAX_BYTES
                ));
            }
            _ => return Ok(None),
        };
        if bytes > MAX_PAYLOAD_BYTES {
            return Err(format!(
                "the job is {bytes} bytes, and the limit is {MAX_PAYLOAD_BYTES} (64 MiB); store the data yourself and send its key"
            ));
        }
        if delay > MAX_DELAY {
            return Err("a job over 1 MiB can be delayed by at most 30 days, because its payload expires".into());
        }
        let pointer = Pointer {
            job: Some(body.name().into()),
            bucket: folder.bucket.clone(),
            key: format!("{}{}", folder.prefix, body.uuid),
            bytes: Some(bytes),
            stored_at: Some(self.resources.clock.now()),
        };
        let data = to_raw_value(&pointer).expect("a pointer is plain data");
        let role = body.flow;
        let stand_in = Body { job: POINTER_JOB.into(), data: &data, ..body }.in_flow(role);
        let content = std::mem::replace(&mut message.body, stand_in.to_json());
        Ok(Some(Payload { pointer, content: content.into() }))
    }
}

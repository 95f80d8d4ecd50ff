//! Writing and reading the payloads that go through S3.

use std::time::Duration;

use bytes::Bytes;

use super::Resources;
use crate::error::{Error, ErrorKind};
use crate::ports::{Blobs, RetryBudget};
use crate::text;
use crate::wire::{Delivery, MAX_PAYLOAD_BYTES, Pointer};

/// A payload of this age is stored again when its job is given a fresh life, is paused, or has steps.
const RENEW_AFTER: Duration = Duration::from_hours(7 * 24);

impl Resources {
    fn blobs(&self) -> Result<&dyn Blobs, Error> {
        self.blobs.as_deref().ok_or_else(|| Error::config("large payloads need `Services::blobs`"))
    }

    /// On a routed queue, a pointer into a bucket that is not named is the job's own data.
    pub fn pointer_of(&self, delivery: &Delivery) -> Option<Pointer> {
        Pointer::of(delivery).filter(|pointer| delivery.routed_data().is_none() || self.settings.may_follow(pointer))
    }

    pub async fn put_payload(&self, pointer: &Pointer, content: Bytes, retries: RetryBudget) -> Result<(), Error> {
        let blobs = self.blobs()?;
        retries.call(|| blobs.put(&pointer.bucket, &pointer.key, content.clone())).await
    }

    /// An error of the kind `Input` is the job's own. Any other means that S3 cannot be used now.
    pub async fn get_payload(&self, pointer: &Pointer, retries: RetryBudget) -> Result<String, Error> {
        let read = async {
            if !self.settings.may_follow(pointer) {
                return Err(Error::input(
                    "that is not under JOBS_PAYLOAD_URL, or in a bucket of `payload_buckets` in jobs.toml",
                ));
            }
            let blobs = self.blobs()?;
            let content = retries.call(|| blobs.get(&pointer.bucket, &pointer.key, MAX_PAYLOAD_BYTES)).await?;
            String::from_utf8(content).map_err(|_| Error::input("the object is not UTF-8"))
        };
        let place = || {
            format!("its payload at s3://{}/{} cannot be read", text::name(&pointer.bucket), text::name(&pointer.key))
        };
        read.await.map_err(|error| error.context(place()))
    }

    /// Like [`Resources::renew_payload_of`], for a delivery whose payload has been read.
    pub async fn renew_loaded_payload(&self, delivery: &Delivery) -> Result<(), Error> {
        let Some(whole) = &delivery.whole else { return Ok(()) };
        match self.old_pointer(&self.read(delivery.message.clone())) {
            Some(pointer) => Box::pin(self.put_payload(pointer, whole.body.clone().into(), RetryBudget::DEFAULT)).await,
            None => Ok(()),
        }
    }

    /// Starts the bucket's expiry afresh for a payload of ours. One that is missing fails its job when that runs.
    pub async fn renew_payload_of(&self, delivery: &Delivery) -> Result<(), Error> {
        let Some(pointer) = self.old_pointer(delivery) else { return Ok(()) };
        match self.get_payload(pointer, RetryBudget::DEFAULT).await {
            Ok(content) => self.put_payload(pointer, content.into(), RetryBudget::DEFAULT).await,
            Err(error) if error.kind() == ErrorKind::Input => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn old_pointer<'a>(&self, delivery: &'a Delivery) -> Option<&'a Pointer> {
        let pointer = delivery.extras()?.pointer.as_ref()?;
        (self.clock.now().since(pointer.stored_at?) >= RENEW_AFTER).then_some(pointer)
    }
}

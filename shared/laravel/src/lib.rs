//! Laravel and Elastic Beanstalk for lambda-jobs: run Laravel's payloads in Rust, and forward the rest to PHP.
//!
//! ```
//! let app = lambda_jobs::App::stateless().extend(lambda_jobs_laravel::extension);
//! ```

mod crypt;
mod forward;
mod payload;
mod php;
mod serve;

use std::time::Duration;

use lambda_jobs::{Decoded, Error, Extension, Policy, Protocol, Settings};

pub use self::serve::serve;

/// Reads Laravel's payloads and, if `JOBS_FORWARD_URL` is set, forwards jobs. Pass it to [`lambda_jobs::App::extend`].
pub fn extension(settings: &Settings) -> Result<Extension, Error> {
    let keys = crypt::Keys::read(settings)?;
    let mut extension = Extension::default();
    extension.dialect = Some(Box::new(move |body, described| payload::decode(body, described, &keys)));
    extension.forwarder = forward::forwarder(settings)?;
    if extension.forwarder.is_some() && settings.forward().protocol == Some(Protocol::Laravel) {
        extension.forwarded_policy = Some(as_under_queue_work);
    }
    Ok(extension)
}

/// The defaults of Laravel's own worker.
fn as_under_queue_work(job: &Decoded) -> Policy {
    // Only the app can read a pointer's tries, and it fails the job when they are used.
    Policy::new().tries(if job.name == payload::POINTER { u32::MAX } else { 1 }).backoff(&[Duration::ZERO])
}

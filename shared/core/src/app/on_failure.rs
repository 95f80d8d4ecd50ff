//! Running a failure handler: the failed job's body is read again, as it was for the job itself.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::context::Context;
use crate::client::Resources;
use crate::error::{Error, ErrorKind};
use crate::job::{Failure, JobError, JobResult, read_data};
use crate::ports::{Claim, RetryBudget, new_owner};
use crate::wire::{FailureCall, keys};

pub(super) async fn call<S, D, F, Fut>(handler: Arc<F>, call: FailureCall, cx: Context<S>) -> JobResult
where
    D: DeserializeOwned,
    F: Fn(D, Failure, Context<S>) -> Fut,
    Fut: Future<Output = JobResult>,
{
    let failure = call.failure.clone();
    if call.is_unclaimed_firing && is_dealt_with(&failure.id, &cx.scope.resources).await? {
        return Err(JobError::cancel("its tick failed, but this task of it did not"));
    }
    let json = data_of(call, &cx.scope.resources).await?;
    let data = read_data(&json, None).map_err(|problem| JobError::fatal(format!("the failed job's {problem}")))?;
    handler(data, failure, cx).await
}

async fn is_dealt_with(firing: &str, resources: &Resources) -> Result<bool, Error> {
    let Some(leases) = &resources.leases else { return Ok(false) };
    let claim = leases.acquire(&keys::firing(firing), &new_owner(), Duration::ZERO, 1).await?;
    Ok(matches!(claim, Claim::Held { by, .. } if by == keys::DONE))
}

async fn data_of(call: FailureCall, resources: &Resources) -> Result<String, JobError> {
    let mut failed = resources.read(call.into_message(resources.clock.now()).map_err(JobError::fatal)?);
    if let Some(pointer) = resources.pointer_of(&failed) {
        failed = match resources.get_payload(&pointer, RetryBudget::TWICE).await {
            Ok(payload) => resources.read_whole(failed, payload),
            Err(error) if error.kind() == ErrorKind::Input => return Err(JobError::fatal(error.to_string())),
            Err(error) => return Err(error.into()),
        };
    }
    failed.decoded.and_then(|job| job.data).map_err(JobError::fatal)
}

//! Sending the job that calls a failure handler.

use super::{Dispatch, DispatchError, Dispatcher};
use crate::client::End;
use crate::error::Error;
use crate::job::Failure;
use crate::wire::{FailureCall, ON_FAILURE};

impl Dispatcher {
    /// `id` is the call's own.
    pub(crate) async fn call_failure_handler(&self, end: &End<'_>, failure: Failure, id: &str) -> Result<(), Error> {
        let (failed, is_unclaimed_firing) = (end.delivery, end.is_given_up && end.delivery.retry_state.firing);
        let name = format!("{}{ON_FAILURE}", failed.name().unwrap_or_default());
        let (resources, source) = (&self.resources, failed.message.receipt().map(|receipt| &receipt.queue));
        // Whatever ran the job has its handler too. But a routed queue takes no other job, and a FIFO one keeps its order.
        let queue = source
            .filter(|queue| !queue.is_fifo() && resources.settings.routed_job(queue).is_none())
            .filter(|_| resources.registry.policy(&name).queue.is_none());
        let send = async |body: Option<String>| {
            let call = FailureCall {
                failure: failure.clone(),
                body,
                queue: source.map(ToString::to_string),
                is_unclaimed_firing,
            };
            let mut job = Dispatch::named(&name, call).id(id);
            job.request.queue = queue.map(ToString::to_string);
            job.request.follows_at_depth = Some(failed.job().map_or(0, |job| job.depth));
            self.dispatch(job).await
        };
        let sent = match send(Some(failed.message.body.clone())).await {
            // Without the body it fails where someone will see it.
            Err(DispatchError::Refused(_)) => send(None).await,
            sent => sent,
        };
        sent.map(drop).map_err(DispatchError::into_error)
    }
}

//! Handlers with their types erased, and which of them runs a delivery.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::context::Context;
use super::scope::{RunScope, Stage};
use super::state::LazyState;
use crate::client::Registry;
use crate::error::Error;
use crate::job::{JobError, JobResult, data_key, read_data};
use crate::wire::{Delivery, unknown_job};

/// Runs a job somewhere else. `[forward] concurrency` bounds how many run at once.
pub type Forwarder = Arc<dyn Fn(Context) -> BoxFuture<'static, JobResult> + Send + Sync>;

/// Reads a job's data and gets what the job needs, without starting it.
pub(crate) type Handler = Box<dyn Fn(Arc<RunScope>) -> BoxFuture<'static, Result<Prepared, NotPrepared>> + Send + Sync>;

/// A job that is ready to start.
pub(crate) struct Prepared {
    /// Its key, if its policy uses one.
    pub key: Option<String>,
    pub job: BoxFuture<'static, JobResult>,
}

pub(crate) enum NotPrepared {
    /// The app's state could not be built, which is no fault of the job's.
    NoState(Error),
    BadData(String),
}

pub(crate) struct Handlers {
    /// In the order of the registry's declarations.
    rust: Vec<Handler>,
    forwarder: Option<Handler>,
}

/// The handler for a delivery.
pub(crate) struct Found<'a> {
    pub handler: &'a Handler,
    pub is_forwarder: bool,
}

impl Handlers {
    pub fn new(rust: Vec<Handler>, forwarder: Option<Forwarder>, forwards_at_once: usize) -> Self {
        Self { rust, forwarder: forwarder.map(|forwarder| forwarding(forwarder, forwards_at_once)) }
    }

    pub fn can_forward(&self) -> bool {
        self.forwarder.is_some()
    }

    /// The job's Rust handler, unless the job must be forwarded or has none.
    pub fn find(&self, registry: &Registry, delivery: &Delivery) -> Result<Found<'_>, JobError> {
        let job = delivery.decoded.as_ref().map_err(JobError::fatal)?;
        if let Some(index) = registry.handler_for(job, &delivery.policy) {
            return Ok(Found { handler: &self.rust[index], is_forwarder: false });
        }
        match (&self.forwarder, &job.forward_only, &job.data) {
            (Some(handler), ..) => Ok(Found { handler, is_forwarder: true }),
            (None, Some(reason), _) => {
                Err(JobError::fatal(format!("{reason}; set JOBS_FORWARD_URL so that its own app can run it")))
            }
            (None, None, Err(reason)) => Err(JobError::fatal(reason)),
            // The producer may have been deployed first, so this is worth another try.
            (None, None, Ok(_)) => Err(JobError::retry(unknown_job(job))),
        }
    }
}

pub(super) fn erase<S, D, F, Fut>(state: Arc<LazyState<S>>, key_of: fn(&D) -> Option<String>, handler: F) -> Handler
where
    S: Send + Sync + 'static,
    D: DeserializeOwned + Send + 'static,
    F: Fn(D, Context<S>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = JobResult> + Send + 'static,
{
    let shared = Arc::new((state, handler));
    Box::new(move |scope| {
        let shared = shared.clone();
        Box::pin(async move {
            let (json, missing_field_hint) = json_of(&scope.delivery)?;
            let data: D = read_data(json, missing_field_hint).map_err(NotPrepared::BadData)?;
            let state = match shared.0.get() {
                Some(state) => state,
                None => Box::pin(build_state(&shared.0, &scope)).await?,
            };
            let key = limit_key(&scope.delivery, || key_of(&data));
            Ok(Prepared { key, job: Box::pin(async move { (shared.1)(data, Context { state, scope }).await }) })
        })
    })
}

fn json_of(delivery: &Delivery) -> Result<(&str, Option<&'static str>), NotPrepared> {
    let bad = |reason: &String| NotPrepared::BadData(reason.clone());
    let job = delivery.decoded.as_ref().map_err(bad)?;
    Ok((job.data.as_ref().map_err(bad)?, job.missing_field_hint))
}

async fn build_state<S>(state: &LazyState<S>, scope: &RunScope) -> Result<Arc<S>, NotPrepared> {
    scope.set_stage(Stage::BuildingState { since: Instant::now() });
    let built = state.get_or_build(&scope.resources.clock).await;
    scope.set_stage(Stage::Waiting);
    built.map_err(NotPrepared::NoState)
}

/// The key for `per = "key"`: the job's own, or else all of its data.
fn limit_key(delivery: &Delivery, own: impl FnOnce() -> Option<String>) -> Option<String> {
    delivery.policy.uses_key().then(|| own().unwrap_or_else(|| data_key(delivery.data().unwrap_or_default())))
}

fn forwarding(forwarder: Forwarder, at_once: usize) -> Handler {
    let slots = Arc::new(Semaphore::new(at_once));
    Box::new(move |scope| {
        let (forwarder, slots) = (forwarder.clone(), slots.clone());
        Box::pin(async move {
            // Taken before the start, so that waiting for it uses none of the job's timeout.
            let slot = slots.acquire_owned().await;
            let key = limit_key(&scope.delivery, || None);
            let job = Box::pin(async move {
                let _slot = slot;
                forwarder(Context { state: Arc::new(()), scope }).await
            });
            Ok(Prepared { key, job })
        })
    })
}

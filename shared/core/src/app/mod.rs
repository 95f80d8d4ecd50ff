//! What runs jobs: the app, its handlers, and the context that they are given.

mod context;
mod findings;
mod forwarding;
mod handler;
mod id_lock;
mod journal;
mod on_failure;
mod scope;
mod state;
mod threads;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::context::Context;
pub use self::forwarding::OutsideEnding;
pub use self::handler::Forwarder;
use self::handler::erase;
pub(crate) use self::handler::{Handler, Handlers, NotPrepared, Prepared};
pub(crate) use self::id_lock::LOCK_LOST;
pub use self::journal::Journal;
pub(crate) use self::scope::{RunScope, Stage, StopCause};
use self::state::LazyState;
use crate::client::{Coordinator, Declaration};
use crate::config::Settings;
use crate::error::Error;
use crate::job::{BoxError, Failure, Job, JobResult, Policy, Report, read_data};
use crate::wire::{Decoded, Dialect, FailureCall, ON_FAILURE};

/// Your jobs, their shared state and their settings.
#[must_use = "an app runs nothing until it is given to a handler, a worker or the test kit"]
pub struct App<S = ()> {
    state: Arc<LazyState<S>>,
    pub(crate) parts: Parts,
}

#[derive(Default)]
pub(crate) struct Parts {
    pub toml: &'static str,
    pub declarations: Vec<Declaration>,
    /// In the order of the declarations.
    pub handlers: Vec<Handler>,
    pub observers: Vec<Observer>,
    pub extension: Option<BuildExtension>,
    pub coordinator: Option<Box<dyn Coordinator>>,
}

pub(crate) type Observer = Arc<dyn Fn(&Report) + Send + Sync>;
type BuildExtension = Box<dyn FnOnce(&Settings) -> Result<Extension, Error> + Send>;

/// What another crate adds to the engine, such as Laravel's payloads.
#[derive(Default)]
#[non_exhaustive]
pub struct Extension {
    /// Reads further into bodies.
    pub dialect: Option<Dialect>,
    /// Runs the jobs that have no Rust handler, or that Rust must not run.
    pub forwarder: Option<Forwarder>,
    /// Set if the forwarder's app keeps its own account of its jobs, as Laravel's worker does. It gives the policy that
    /// holds where neither the body nor jobs.toml sets one. Such an app is [told](Context::outside_ending) of the jobs
    /// that end here.
    pub forwarded_policy: Option<fn(&Decoded) -> Policy>,
}

impl App {
    /// An app whose jobs share no state.
    pub fn stateless() -> Self {
        Self::new(|| async { Ok::<(), BoxError>(()) })
    }
}

impl<S: Send + Sync + 'static> App<S> {
    /// An app whose state is built by `build` just before the first job runs. If that fails, jobs wait, at no cost in
    /// tries, and it is tried again.
    pub fn new<F, Fut, E>(build: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<S, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let state = LazyState::new(Box::new(move || {
            let building = build();
            Box::pin(async move { building.await.map_err(Into::into) })
        }));
        Self { state: Arc::new(state), parts: Parts::default() }
    }

    /// Gives the app this state, so that none is built. A test uses it to pass in fakes.
    pub fn with_state(self, state: S) -> Self {
        self.state.set(state);
        self
    }

    /// Builds the text of jobs.toml into the app, usually by `include_str!`. `JOBS_CONFIG` replaces it.
    pub fn config(mut self, toml: &'static str) -> Self {
        self.parts.toml = toml;
        self
    }

    /// The text given to [`App::config`].
    pub fn built_in_config(&self) -> &'static str {
        self.parts.toml
    }

    /// Registers the handler of a job. A name registered twice is an error at start-up.
    pub fn job<J, F, Fut>(mut self, handler: F) -> Self
    where
        J: Job,
        F: Fn(J, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = JobResult> + Send + 'static,
    {
        let read_key = |json: &str, hint: Option<&str>| read_data::<J>(json, hint).map(|job| job.key());
        self.parts.declarations.push(Declaration { name: J::NAME.into(), policy: J::POLICY, read_key });
        self.parts.handlers.push(erase(self.state.clone(), J::key, handler));
        self
    }

    /// Registers a handler under a name known only at run time. It gets its data as JSON.
    pub fn untyped<F, Fut>(mut self, name: impl Into<String>, handler: F) -> Self
    where
        F: Fn(Value, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = JobResult> + Send + 'static,
    {
        let read_key = |json: &str, hint: Option<&str>| read_data::<Value>(json, hint).map(|_| None);
        self.parts.declarations.push(Declaration { name: name.into(), policy: Policy::new(), read_key });
        self.parts.handlers.push(erase(self.state.clone(), |_| None, handler));
        self
    }

    /// Registers a handler for when a job of this type ends badly: it is fatal, is out of tries, has expired, or has been
    /// taken by the redrive policy. The handler runs as the job `NAME:on_failure`, and is retried as any job is.
    pub fn on_failure<J, F, Fut>(self, handler: F) -> Self
    where
        J: Job,
        F: Fn(J, Failure, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = JobResult> + Send + 'static,
    {
        self.on_failure_of(J::NAME, handler)
    }

    /// Like [`App::on_failure`], for a job that is known by its name. The handler gets the data as any type that takes it.
    pub fn on_failure_of<D, F, Fut>(mut self, name: &str, handler: F) -> Self
    where
        D: DeserializeOwned + Send + 'static,
        F: Fn(D, Failure, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = JobResult> + Send + 'static,
    {
        let read_key = |json: &str, hint: Option<&str>| read_data::<FailureCall>(json, hint).map(|_| None);
        let (name, policy) = (format!("{name}{ON_FAILURE}"), Policy { forward: Some(false), ..Policy::new() });
        self.parts.declarations.push(Declaration { name, policy, read_key });
        let handler = Arc::new(handler);
        let handle = move |call, cx| on_failure::call(handler.clone(), call, cx);
        self.parts.handlers.push(erase(self.state.clone(), |_| None, handle));
        self
    }

    /// Calls `observer` with the outcome of every delivery, once it is committed. Observers run in the order added.
    pub fn observe(mut self, observer: impl Fn(&Report) + Send + Sync + 'static) -> Self {
        self.parts.observers.push(Arc::new(observer));
        self
    }

    /// Lets the app run the jobs of batches and chains. Pass `lambda_jobs_flows::Flows`.
    pub fn flows(mut self, coordinator: impl Coordinator + 'static) -> Self {
        self.parts.coordinator = Some(Box::new(coordinator));
        self
    }

    /// Adds an [`Extension`], built from the settings at start-up. A second call replaces the first.
    pub fn extend(mut self, build: impl FnOnce(&Settings) -> Result<Extension, Error> + Send + 'static) -> Self {
        self.parts.extension = Some(Box::new(build));
        self
    }
}

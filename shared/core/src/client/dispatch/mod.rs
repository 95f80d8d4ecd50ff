//! Sending jobs.

mod bulk;
mod chunk;
mod encode;
mod failure_call;
mod in_flow;
mod payload;
mod request;
mod trace;
mod unique;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub use self::in_flow::{FollowUp, InFlow};
pub use self::request::Dispatch;
use self::trace::Trace;
pub(crate) use self::unique::UniqueLease;
use crate::client::{Admin, Registry, Resources, Store};
use crate::config::Settings;
use crate::error::Error;
use crate::ports::{IoRuntime, RetryBudget, Services};
use crate::wire::{Delivery, JobStatus};

/// Sends jobs. It is cheap to clone, and needs only the jobs' types: no handlers and no [`App`](crate::App).
#[derive(Clone)]
pub struct Dispatcher {
    resources: Arc<Resources>,
    retries: RetryBudget,
    refuses_unknown_jobs: bool,
    /// For follow-up jobs: the job that they follow, and the tenant, chain depth and trace that they get from it.
    parent_id: Option<String>,
    tenant: Option<String>,
    depth: u32,
    trace: Trace,
}

/// What became of a dispatch that did not fail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dispatched {
    /// It is in the queue.
    Sent {
        /// The job's id; for a plain body, SQS's message id.
        id: String,
    },
    /// It was dropped, because the job is unique and an equal one is waiting.
    Duplicate {
        /// The id of that job.
        of: String,
    },
}

/// Why a dispatch failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DispatchError {
    /// It breaks a limit or a setting, and was not tried.
    Refused(String),
    /// SQS or the store did not confirm it. After a timeout it may have arrived all the same.
    NotSent(String),
}

impl fmt::Display for DispatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(reason) | Self::NotSent(reason)) = self;
        f.write_str(reason)
    }
}

impl std::error::Error for DispatchError {}

impl DispatchError {
    /// The same text, with the kind [`Input`](crate::ErrorKind::Input) or [`Unavailable`](crate::ErrorKind::Unavailable).
    pub fn into_error(self) -> Error {
        match self {
            Self::Refused(reason) => Error::input(reason),
            Self::NotSent(reason) => Error::unavailable(reason),
        }
    }
}

impl Dispatcher {
    /// A dispatcher on AWS, set up from the environment. `toml` is the text of jobs.toml, and may be empty.
    pub fn from_env(toml: &str) -> Result<Self, Error> {
        let settings = Settings::from_env(toml)?;
        let services = Services::aws(&settings)?;
        Self::new(settings, services)
    }

    /// A dispatcher on these services, such as [`Services::with_sqs_client`] gives.
    pub fn new(settings: Settings, services: Services) -> Result<Self, Error> {
        let registry = Registry::new(&settings, Vec::new(), None)?;
        Resources::new(settings, services, registry, IoRuntime::default()).map(Self::on)
    }

    pub(crate) fn on(resources: Arc<Resources>) -> Self {
        Self {
            resources,
            retries: RetryBudget::DEFAULT,
            refuses_unknown_jobs: false,
            parent_id: None,
            tenant: None,
            depth: 0,
            trace: Trace::default(),
        }
    }

    /// Sets how often a message is tried, and the first wait between tries, which doubles. By default it is tried for
    /// 20 s.
    #[must_use]
    pub fn with_retries(mut self, tries: u32, wait: Duration) -> Self {
        self.retries = RetryBudget::tries(tries, wait);
        self
    }

    /// Refuses a job that this app knows it cannot run: nothing handles its name, or its Rust type does not take its
    /// data. It is for the dispatcher of an [`Engine`](crate::Engine), which knows the app's jobs.
    #[must_use]
    pub fn checked(self) -> Self {
        Self { refuses_unknown_jobs: true, ..self }
    }

    /// Prepares one job, or any [`Dispatch`]. Add options, then await it.
    pub fn dispatch(&self, job: impl Into<Dispatch>) -> Dispatch<Self> {
        Dispatch { request: job.into().request, to: self.clone() }
    }

    /// The state, progress and result of a [tracked](crate::Policy::track) job, in one read. `None` if no tracked job has
    /// that id, or it ended over 30 days ago.
    pub async fn status(&self, id: &str) -> Result<Option<JobStatus>, Error> {
        self.resources.read_status(id).await
    }

    /// The operator's view of the app that it sends to.
    pub fn admin(&self) -> Admin {
        Admin::on(self.resources.clone())
    }

    /// The app's records, for a crate of flows. `what_is` begins the error if there are none, as in "batches are".
    pub fn store(&self, what_is: &str) -> Result<Store, Error> {
        self.resources.store(what_is, self.retries)
    }

    pub(crate) fn resources(&self) -> &Arc<Resources> {
        &self.resources
    }

    /// The dispatcher for jobs that follow from `parent`.
    pub(crate) fn following(resources: Arc<Resources>, parent: &Delivery) -> Self {
        let depth = parent.job().map_or(0, |job| job.depth).saturating_add(1);
        Self {
            parent_id: Some(parent.id().into()),
            tenant: parent.tenant().map(Into::into),
            depth,
            trace: Trace::of(parent),
            ..Self::on(resources)
        }
    }
}

impl IntoFuture for Dispatch<Dispatcher> {
    type Output = Result<Dispatched, DispatchError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let chunk = vec![self.to.encode(self.request)];
            self.to.send_on_io_runtime(chunk, Default::default()).await.0.remove(0)
        })
    }
}

//! The one table of jobs: what Rust code and jobs.toml say about each name.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::Coordinator;
use crate::config::Settings;
use crate::error::Error;
use crate::job::Policy;
use crate::wire::{Decoded, Dialect, Message, ON_FAILURE, Routes, decode};

/// What Rust code declares about a job that it has a handler for.
pub(crate) struct Declaration {
    pub name: String,
    pub policy: Policy,
    pub read_key: ReadKey,
}

/// Reads JSON as a job's type, given a hint for missing fields, and gives the job's key.
type ReadKey = fn(&str, Option<&str>) -> Result<Option<String>, String>;

pub(crate) struct Registry {
    jobs: BTreeMap<String, Registered>,
    /// The policy of a job that neither Rust nor `[jobs]` names.
    default_policy: Arc<Policy>,
    dialect: Option<Dialect>,
    pub coordinator: Option<Box<dyn Coordinator>>,
    pub forwarded_policy: Option<fn(&Decoded) -> Policy>,
}

struct Registered {
    policy: Arc<Policy>,
    /// `None` for a job that only jobs.toml names.
    rust: Option<RustJob>,
}

struct RustJob {
    /// The position of its declaration, and so of its handler.
    index: usize,
    read_key: ReadKey,
}

impl Registry {
    pub fn new(settings: &Settings, declarations: Vec<Declaration>, dialect: Option<Dialect>) -> Result<Self, Error> {
        let (config, mut jobs) = (&settings.config, BTreeMap::new());
        let resolve = |subject: &str, policy: Policy| {
            policy.resolve_limits(&config.limits).map(Arc::new).map_err(|name| {
                Error::config(format!(
                    "`{subject}` names the limit `{name}`; define it under [limits.{name}] in jobs.toml"
                ))
            })
        };
        let default_policy = resolve("defaults", config.defaults.clone())?;
        for (index, Declaration { name, policy, read_key }) in declarations.into_iter().enumerate() {
            if jobs.contains_key(&name) {
                return Err(Error::config(format!("job `{name}` is registered twice; give each handler its own name")));
            }
            let policy = resolve(&name, config.policy(&name, &policy))?;
            jobs.insert(name, Registered { policy, rust: Some(RustJob { index, read_key }) });
        }
        let handled: Vec<String> =
            jobs.keys().filter_map(|name| name.strip_suffix(ON_FAILURE)).map(Into::into).collect();
        for name in config.jobs.keys().chain(&handled) {
            let policy = resolve(name, config.policy(name, &Policy::new()))?;
            jobs.entry(name.clone()).or_insert(Registered { policy, rust: None });
        }
        for (_, job) in jobs.iter_mut().filter(|(name, _)| handled.contains(name)) {
            Arc::make_mut(&mut job.policy).has_failure_handler = true;
        }
        Ok(Self { jobs, default_policy, dialect, coordinator: None, forwarded_policy: None })
    }

    /// Decodes a message, and finds its job's policy.
    pub fn decode(&self, message: &Message, routes: &Routes) -> (Result<Decoded, String>, Arc<Policy>) {
        // A dialect is another crate's code, reading whatever a producer sent.
        let read = || decode(message, routes, self.dialect.as_ref(), |name| self.has_handler(name));
        let decoded =
            catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err("the body's decoder panicked".into()));
        let mut policy = decoded.as_ref().map_or(&self.default_policy, |job| self.policy(&job.name)).clone();
        if let (Some(weakest), Ok(job)) = (self.forwarded_policy, &decoded)
            && self.is_the_apps_job(job, &policy)
        {
            policy = Arc::new(Policy::clone(&policy).or(&weakest(job)));
        }
        (decoded, policy)
    }

    /// The position of the handler that runs this job, unless it must be forwarded or has none.
    pub fn handler_for(&self, job: &Decoded, policy: &Policy) -> Option<usize> {
        let must_forward = job.forward_only.is_some() || policy.forward == Some(true);
        self.rust_job(&job.name).filter(|_| !must_forward).map(|job| job.index)
    }

    /// Whether it is forwarded to an app that keeps its own account of it. A scheduled command is no job of that app's.
    pub fn is_the_apps_job(&self, job: &Decoded, policy: &Policy) -> bool {
        let is_command = job.extras.as_ref().is_some_and(|extras| extras.command.is_some());
        self.forwarded_policy.is_some() && !is_command && self.handler_for(job, policy).is_none()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.jobs.contains_key(name)
    }

    pub fn policy(&self, name: &str) -> &Arc<Policy> {
        self.jobs.get(name).map_or(&self.default_policy, |job| &job.policy)
    }

    /// Each job's name and policy, and then the default policy, which has no name.
    pub fn policies(&self) -> impl Iterator<Item = (Option<&str>, &Policy)> {
        let named = self.jobs.iter().map(|(name, job)| (Some(name.as_str()), &*job.policy));
        named.chain([(None, &*self.default_policy)])
    }

    pub fn has_handler(&self, name: &str) -> bool {
        self.rust_job(name).is_some()
    }

    /// Reads `json` as the job's Rust type, if it has one, and gives its [`Job::key`](crate::Job::key).
    pub fn read_key(&self, name: &str, json: &str, missing_field_hint: Option<&str>) -> Result<Option<String>, String> {
        self.rust_job(name).map_or(Ok(None), |job| (job.read_key)(json, missing_field_hint))
    }

    fn rust_job(&self, name: &str) -> Option<&RustJob> {
        self.jobs.get(name)?.rust.as_ref()
    }
}

//! Puts an engine together from an app, its settings, its services and the gates, and checks that they fit.

use crate::app::{App, Handlers, Parts};
use crate::client::{Registry, Resources};
use crate::config::Settings;
use crate::engine::{Engine, Lanes};
use crate::error::Error;
use crate::gates::all_gates;
use crate::ports::{IoRuntime, Services};
use crate::wire::ON_FAILURE;

impl Engine {
    /// Puts an engine together. Call [`Engine::check`] before it runs jobs. Must be called within a Tokio runtime.
    pub fn new<S>(app: App<S>, settings: Settings, services: Services) -> Result<Self, Error> {
        Self::assemble(app, settings, services, Lanes::Threads)
    }

    /// Like [`Engine::new`], but jobs run as tasks of the current runtime, so that a test can pause its time.
    pub fn inline<S>(app: App<S>, settings: Settings, services: Services) -> Result<Self, Error> {
        Self::assemble(app, settings, services, Lanes::Inline)
    }

    /// A checked engine on AWS, set up from the environment.
    pub fn from_env<S: Send + Sync + 'static>(app: App<S>) -> Result<Self, Error> {
        Self::from_env_on(Services::aws, app)
    }

    pub(crate) fn from_env_on<S: Send + Sync + 'static>(
        services: fn(&Settings) -> Result<Services, Error>,
        app: App<S>,
    ) -> Result<Self, Error> {
        let settings = Settings::from_env(app.built_in_config())?;
        let services = services(&settings)?;
        let engine = Self::new(app, settings, services)?;
        engine.check()?.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(engine)
    }

    fn assemble<S>(app: App<S>, settings: Settings, services: Services, lanes: Lanes) -> Result<Self, Error> {
        let Parts { declarations, handlers, observers, extension, coordinator, .. } = app.parts;
        let extension = extension.map(|build| build(&settings)).transpose()?.unwrap_or_default();
        let mut registry = Registry::new(&settings, declarations, extension.dialect)?;
        (registry.coordinator, registry.forwarded_policy) = (coordinator, extension.forwarded_policy);
        let handlers = Handlers::new(handlers, extension.forwarder, settings.forward().concurrency);
        let resources = Resources::new(settings, services, registry, IoRuntime::current())?;
        let gates = all_gates(&resources);
        Ok(Self::from_parts(resources, handlers, gates, observers, lanes))
    }

    /// Fails if the settings ask for something that this app cannot do. Otherwise gives what merely looks wrong.
    pub fn check(&self) -> Result<Vec<String>, Error> {
        if self.settings().only_files() {
            return Ok(Vec::new());
        }
        self.check_failure_handlers_have_a_queue()?;
        if self.resources().leases.is_none() {
            self.check_nothing_needs_a_store()?;
        }
        if self.resources().records.is_none() {
            self.check_nothing_needs_records()?;
        }
        if self.handlers().can_forward() { Ok(Vec::new()) } else { self.check_nothing_needs_forwarding() }
    }

    /// Fails if jobs.toml names a job, or gives one data, that this app cannot run. A function starts all the same, so
    /// that one such mistake does not stop the other jobs.
    pub fn check_jobs(&self) -> Result<(), Error> {
        let (resources, settings) = (self.resources(), self.settings());
        for entry in settings.schedule().entries() {
            resources
                .check_job(entry.job(), entry.work.data.get())
                .map_err(|problem| Error::config(format!("schedule `{}`: {problem}", entry.name)))?;
        }
        let is_known = |name: &str| resources.registry.has_handler(name) || resources.may_run_elsewhere(name);
        match settings.config.jobs.keys().find(|name| !is_known(name)) {
            Some(name) => Err(Error::config(format!(
                "jobs.toml has settings for `{name}`, which nothing runs; correct the name, or remove them"
            ))),
            None => Ok(()),
        }
    }

    fn check_failure_handlers_have_a_queue(&self) -> Result<(), Error> {
        let Resources { settings, registry, .. } = &**self.resources();
        let is_routed =
            |queue: Option<&str>| settings.queue(queue).is_ok_and(|queue| settings.routed_job(&queue).is_some());
        for (name, policy) in registry.policies() {
            if let Some(name) = name.filter(|name| name.ends_with(ON_FAILURE) && is_routed(policy.queue.as_deref())) {
                return Err(Error::config(format!(
                    "job `{name}` would go to a queue that has a route; set `queue` under [jobs.\"{name}\"] in jobs.toml"
                )));
            }
        }
        Ok(())
    }

    fn check_nothing_needs_a_store(&self) -> Result<(), Error> {
        let refuse = |what: String| Err(Error::config(format!("{what}, which needs a store; set JOBS_STORE_URL")));
        if let Some(entry) = self.settings().schedule().entries().iter().find(|entry| entry.no_overlap) {
            return refuse(format!("schedule `{}` has `no_overlap`", entry.name));
        }
        match self.resources().registry.policies().find(|(_, policy)| policy.has_guard()) {
            Some((name, _)) => refuse(format!("{} has a guard", subject(name))),
            None => Ok(()),
        }
    }

    fn check_nothing_needs_records(&self) -> Result<(), Error> {
        for (name, policy) in self.resources().registry.policies() {
            let keys = [("debounce", policy.debounce.is_some()), ("track", policy.is_tracked())];
            if let Some((key, _)) = keys.into_iter().find(|(_, is_set)| *is_set) {
                let subject = subject(name);
                return Err(Error::config(format!("{subject} has `{key}`, which needs records; set JOBS_RECORDS_URL")));
            }
        }
        Ok(())
    }

    fn check_nothing_needs_forwarding(&self) -> Result<Vec<String>, Error> {
        let Resources { settings, registry, .. } = &**self.resources();
        if let Some((job, place)) = settings.config.named_jobs.iter().find(|(job, _)| !registry.has_handler(job)) {
            return Err(Error::config(format!("{place}: nothing runs job `{job}`; register it, or correct the name")));
        }
        if settings.variable("JOBS_FORWARD_URL").is_some() {
            return Err(Error::config(
                "JOBS_FORWARD_URL is set, but the app cannot forward; add `.extend(lambda_jobs_laravel::extension)`",
            ));
        }
        if let Some((name, _)) = registry.policies().find(|(_, policy)| policy.forward == Some(true)) {
            let subject = subject(name);
            return Err(Error::config(format!(
                "{subject} has `forward = true`, but nowhere to go; set JOBS_FORWARD_URL"
            )));
        }
        let unhandled = settings.config.jobs.keys().filter(|name| !registry.has_handler(name));
        let mut warnings: Vec<_> =
            unhandled.map(|name| format!("jobs.toml has settings for `{name}`, which this app does not run")).collect();
        if settings.forward().protocol.is_some() {
            warnings.push(
                "jobs.toml has [forward], but JOBS_FORWARD_URL is not set, so jobs with no handler will fail".into(),
            );
        }
        Ok(warnings)
    }
}

/// Whose policy it is, as an error names it.
fn subject(job: Option<&str>) -> String {
    job.map_or("[defaults]".into(), |name| format!("job `{name}`"))
}

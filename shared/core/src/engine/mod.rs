//! The one engine behind every source. Start reading at [`Driver::process`].

mod admit;
mod blocked;
mod commit;
mod commit_queue;
mod decide;
mod driver;
mod effects;
mod execute;
mod gate;
mod inspect;
mod load;
mod permit;
mod queue_cache;
mod report;
mod result;
mod run;
mod scheduler;
mod source;
mod tell_app;
mod time_budget;
mod tries;

use std::sync::Arc;

use self::blocked::BlockedRuns;
pub(crate) use self::commit::Decided;
pub(crate) use self::driver::Driver;
pub(crate) use self::gate::{Gate, Gates};
pub use self::inspect::{Action, Inspection};
pub(crate) use self::permit::Permit;
use self::queue_cache::QueueCache;
pub(crate) use self::result::{Hold, RunEnd, RunResult};
pub(crate) use self::run::Run;
pub(crate) use self::scheduler::Lanes;
pub(crate) use self::source::{Mode, Source};
pub(crate) use self::time_budget::TimeBudget;
use crate::app::{Handlers, Observer};
use crate::client::{Admin, Dispatcher, Resources};
use crate::config::Settings;
use crate::time::Time;

/// An app, put together with its settings and services. The handlers, the worker and the test kit all run one.
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    resources: Arc<Resources>,
    handlers: Handlers,
    gates: Gates,
    observers: Vec<Observer>,
    lanes: Lanes,
    queues: QueueCache,
    blocked: BlockedRuns,
}

impl Engine {
    pub(crate) fn from_parts(
        resources: Arc<Resources>,
        handlers: Handlers,
        gates: Gates,
        observers: Vec<Observer>,
        lanes: Lanes,
    ) -> Self {
        let queues = QueueCache::new(resources.clone());
        Self(Arc::new(Inner { resources, handlers, gates, observers, lanes, queues, blocked: BlockedRuns::default() }))
    }

    /// The settings that it runs under.
    pub fn settings(&self) -> &Settings {
        &self.0.resources.settings
    }

    /// A dispatcher that knows this app's jobs and their policies.
    pub fn dispatcher(&self) -> Dispatcher {
        Dispatcher::on(self.0.resources.clone())
    }

    /// The operator's view of this app.
    pub fn admin(&self) -> Admin {
        Admin::on(self.0.resources.clone())
    }

    /// The names of the jobs that have a Rust handler, sorted.
    pub fn jobs(&self) -> Vec<&str> {
        let registry = &self.0.resources.registry;
        let mut names: Vec<_> = registry.policies().filter_map(|(name, _)| name).collect();
        names.retain(|name| registry.has_handler(name));
        names.sort_unstable();
        names
    }

    /// The time on its clock.
    pub fn now(&self) -> Time {
        self.0.resources.clock.now()
    }

    pub(crate) fn resources(&self) -> &Arc<Resources> {
        &self.0.resources
    }

    pub(crate) fn handlers(&self) -> &Handlers {
        &self.0.handlers
    }
}

//! What operators do: see what became of jobs, pause and cancel them, and deal with those that wait or have failed.

mod audit;
mod control;
mod failed;
mod filter;
mod history;
mod status;
mod upkeep;
mod waiting;

use std::sync::Arc;

pub use self::control::Cancelled;
pub use self::failed::{FailedJob, FailedJobs, FailureGroup, FailureGroups};
pub use self::filter::Filter;
pub use self::history::{Event, History, JobStats, Stats, Story};
pub use self::status::QueueStatus;
pub use self::waiting::{WaitingJob, WaitingJobs};
use crate::client::{Parking, Resources};
use crate::error::Error;
use crate::text;
pub use crate::wire::{AuditEntry, Pause, Target};

/// The operator's view of an app. Get one from [`Engine::admin`](crate::Engine::admin). It is cheap to clone.
#[derive(Clone)]
pub struct Admin {
    resources: Arc<Resources>,
    actor: String,
}

impl Admin {
    pub(crate) fn on(resources: Arc<Resources>) -> Self {
        let names = ["AWS_LAMBDA_FUNCTION_NAME", "USER", "LOGNAME"];
        let actor = names.into_iter().find_map(|name| resources.settings.variable(name)).unwrap_or("an unnamed user");
        Self { actor: text::name(actor).into(), resources }
    }

    fn parking(&self, what_is: &str) -> Result<Parking, Error> {
        self.resources.records(what_is).map(|_| Parking::of(&self.resources).expect("there are records"))
    }
}

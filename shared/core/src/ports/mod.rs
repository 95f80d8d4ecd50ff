//! The outside world as traits. Implement them to run the engine on another queue service or store.

pub(crate) mod batches;
mod blobs;
mod breaker;
mod clock;
mod connections;
mod io_runtime;
mod lease_client;
mod leases;
mod logs;
mod queue;
mod record_client;
mod records;
mod retry;
mod turns;

use std::sync::Arc;

pub(crate) use self::batches::HELD_BACK;
pub use self::batches::side_by_side;
pub use self::blobs::Blobs;
pub(crate) use self::breaker::STORE_TIMEOUT;
pub use self::clock::Clock;
pub use self::connections::{FreshPool, MAX_IDLE};
pub(crate) use self::io_runtime::IoRuntime;
pub(crate) use self::lease_client::{LeaseClient, LeaseEnd, new_owner};
pub use self::leases::{Claim, Leases};
pub use self::logs::{LogEvent, LogPage, LogQuery, Logs};
pub use self::queue::{Opened, Poll, Queue, QueueAttributes};
pub(crate) use self::record_client::{FIRST_KEY, LAST_KEY, RecordClient};
pub use self::records::{Expected, Record, Records};
pub(crate) use self::retry::RetryBudget;
pub use self::turns::{Backlog, Leased, StoredJobs, TenantBacklog, Turns};
pub use crate::wire::{Outgoing, QueueUrl};

/// The outside world, as the engine sees it. Tests swap these parts and run the same engine.
#[derive(Clone)]
#[non_exhaustive]
pub struct Services {
    /// The queue service.
    pub queue: Arc<dyn Queue>,
    /// Where leases are kept.
    pub leases: Option<Arc<dyn Leases>>,
    /// Where jobs wait for their tenant's turn, in round-robin mode.
    pub turns: Option<Arc<dyn Turns>>,
    /// Where what must be remembered about a job is kept.
    pub records: Option<Arc<dyn Records>>,
    /// Where large payloads are kept.
    pub blobs: Option<Arc<dyn Blobs>>,
    /// Where the history of jobs is read from.
    pub logs: Option<Arc<dyn Logs>>,
    /// The wall clock.
    pub clock: Clock,
}

impl Services {
    /// A queue service and a clock, with no store.
    pub fn new(queue: Arc<dyn Queue>, clock: Clock) -> Self {
        Self { queue, leases: None, turns: None, records: None, blobs: None, logs: None, clock }
    }

    /// Adds one store for both leases and round-robin.
    #[must_use]
    pub fn with_store(self, store: Arc<impl Leases + Turns + 'static>) -> Self {
        Self { leases: Some(store.clone()), turns: Some(store), ..self }
    }
}

//! What must be done about once a minute for the jobs that wait outside the queues.

use tokio::time::{Instant, timeout_at};

use crate::client::{Admin, Dispatcher, Parking};
use crate::error::Error;
use crate::ports::RetryBudget;
use crate::wire::QueueUrl;

pub(crate) struct Upkeep {
    pub sent: u64,
    /// `None` if that could not be found out.
    pub has_filed_jobs: Option<bool>,
}

impl Admin {
    /// Wakes the parked jobs that are due or have room, and replaces the round-robin signals that `queues` have lost.
    /// Removes the filed jobs that have expired, and looks after batches. Says how many messages it sent.
    ///
    /// The minute tick and the worker call this. So must any other source that drives
    /// [`Engine::run_batch`](crate::Engine::run_batch), or no job is parked.
    pub async fn sweep(&self, queues: &[QueueUrl], deadline: Instant) -> u64 {
        self.keep_up(queues, deadline).await.sent
    }

    pub(crate) async fn keep_up(&self, queues: &[QueueUrl], deadline: Instant) -> Upkeep {
        let wake = async {
            let Some(parking) = Parking::of(&self.resources) else { return 0 };
            // A page that is cut off between its send and its delete would be sent again.
            let last_page = Instant::now() + deadline.saturating_duration_since(Instant::now()) * 3 / 4;
            timeout_at(deadline, parking.sweep(last_page)).await.unwrap_or_default() as u64
        };
        let trim = RetryBudget::until(deadline).within_deadline(self.trim_filed(deadline));
        let (woken, repaired, trimmed, ()) =
            tokio::join!(wake, self.repair_signals(queues, deadline), trim, self.sweep_flows(deadline));
        let has_filed_jobs =
            trimmed.flatten().inspect_err(|error| tracing::warn!(%error, "filed jobs could not be read"));
        Upkeep { sent: woken + repaired, has_filed_jobs: has_filed_jobs.ok() }
    }

    async fn sweep_flows(&self, deadline: Instant) {
        let (Some(coordinator), Some(_)) = (&self.resources.registry.coordinator, &self.resources.records) else {
            return;
        };
        if let Ok(Err(error)) = timeout_at(deadline, coordinator.sweep(&Dispatcher::on(self.resources.clone()))).await {
            tracing::warn!(%error, "batches could not be looked after");
        }
    }

    async fn repair_signals(&self, queues: &[QueueUrl], deadline: Instant) -> u64 {
        let mut total = 0;
        for queue in queues {
            let repaired = timeout_at(deadline, self.resources.queue.repair_signals(queue, deadline)).await;
            match repaired.unwrap_or_else(|_| Err(Error::unavailable("there was no time left"))) {
                Ok(count) => total += count,
                Err(error) => tracing::warn!(%error, queue = queue.name(), "missing signals could not be replaced"),
            }
        }
        total
    }
}

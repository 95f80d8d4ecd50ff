//! Pauses and cancels.

use std::sync::Arc;

use async_trait::async_trait;

use crate::client::{Rules, Ruling, Subject};
use crate::engine::{Gate, Hold, Run, RunResult};
use crate::wire::{Delivery, Line, keys};

pub(super) struct Control {
    rules: Option<Arc<Rules>>,
    /// One for the process, so that a batch of paused jobs joins one line.
    shard: u32,
}

impl Control {
    pub fn new(rules: Option<Arc<Rules>>) -> Self {
        Self { rules, shard: fastrand::u32(..keys::PAUSE_SHARDS) }
    }
}

#[async_trait]
impl Gate for Control {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        self.rules.as_ref().is_some_and(|rules| !rules.is_clear(Subject::of(delivery)))
    }

    async fn before_run(&self, run: &Run, _: Option<&str>) -> Result<(), RunResult> {
        let (Some(rules), delivery) = (&self.rules, run.delivery()) else { return Ok(()) };
        // A job that is not due goes on waiting for its time, and is judged again then.
        let is_due = delivery.due.is_none_or(|due| due <= run.resources().clock.now());
        match rules.judge(Subject::of(delivery)).await {
            Ok(Some(Ruling::Cancelled { by, .. })) => Err(RunResult::Cancelled(format!("cancelled by {by}"))),
            Ok(Some(Ruling::Paused(pause))) if is_due => {
                run.resources().renew_loaded_payload(delivery).await?;
                Err(RunResult::Held {
                    reason: format!("{} is paused by {}", pause.target, pause.by),
                    hold: Hold::Paused(Box::new(Line::for_pause(&pause.target.pause_key(), self.shard))),
                })
            }
            Err(error) if is_due => Err(error.into()),
            _ => Ok(()),
        }
    }
}

//! An app without flows would run a job of one, and never pass its ending on. So it keeps the job among the failed.

use async_trait::async_trait;

use crate::client::NO_COORDINATOR;
use crate::engine::{Gate, Run, RunResult};
use crate::wire::Delivery;

pub(super) struct NeedsFlows;

#[async_trait]
impl Gate for NeedsFlows {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        delivery.role().is_some()
    }

    async fn before_run(&self, run: &Run, _: Option<&str>) -> Result<(), RunResult> {
        match run.resources().registry.coordinator {
            Some(_) => Ok(()),
            None => Err(RunResult::Fatal(NO_COORDINATOR.into())),
        }
    }
}

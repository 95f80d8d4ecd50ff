//! `once`: a duplicate delivery of a job that has finished is dropped.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::lease::Lease;
use crate::engine::{Gate, Permit, Run, RunEnd, RunResult};
use crate::wire::{Delivery, keys};

const REMEMBERED: Duration = Duration::from_hours(24);

pub(super) struct Once;

#[async_trait]
impl Gate for Once {
    fn applies_to(&self, delivery: &Delivery) -> bool {
        // The record of an id does all that this does.
        delivery.policy.once == Some(true) && !delivery.must_hold_id()
    }

    async fn before_run(&self, run: &Run, _: Option<&str>) -> Result<(), RunResult> {
        let key = keys::once(run.delivery().name().unwrap_or_default(), run.delivery().id());
        let lease = Lease::acquire(run, key, 1).await.map_err(|denied| denied.for_duplicate_of("this job"))?;
        run.permits.add(OnlyRun(lease));
        Ok(())
    }
}

struct OnlyRun(Arc<Lease>);

#[async_trait]
impl Permit for OnlyRun {
    fn is_spent(&self) -> bool {
        self.0.has_ended()
    }

    async fn after_run(&self, end: &RunEnd) {
        if end.has_started() && end.result.is_done() {
            self.0.mark_done(REMEMBERED).await
        } else {
            self.0.release().await
        }
    }
}

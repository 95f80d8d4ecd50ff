//! A run's lock on its job's id: taken once, and renewed for as long as the job's code may be running.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::scope::{RunScope, StopCause};
use crate::client::HeldId;
use crate::error::Error;
use crate::wire::IdRefusal;

const RETRY_EVERY: Duration = Duration::from_millis(250);
pub(crate) const LOCK_LOST: &str = "another delivery of it took over, so this one was stopped";

impl RunScope {
    /// The outer error means that the records cannot be used.
    pub async fn hold_id(self: &Arc<Self>) -> Result<Result<&Arc<HeldId>, IdRefusal>, Error> {
        let take = async || {
            let taken = HeldId::take(&self.resources, &self.delivery).await?.map(Arc::new);
            if let Ok(held) = &taken {
                self.resources.io.spawn(keep_renewing(held.clone(), Arc::downgrade(self)));
            }
            Ok::<_, Error>(taken)
        };
        Ok(self.durable().held.get_or_try_init(take).await?.as_ref().map_err(|refusal| *refusal))
    }

    pub fn has_id_record(&self) -> bool {
        self.durable.get().is_some_and(|durable| durable.held.initialized())
    }

    pub fn held_id(&self) -> Option<&Arc<HeldId>> {
        self.durable.get()?.held.get()?.as_ref().ok()
    }
}

async fn keep_renewing(held: Arc<HeldId>, run: Weak<RunScope>) {
    let mut is_failing = false;
    loop {
        tokio::time::sleep(if is_failing { RETRY_EVERY } else { HeldId::RENEW_EVERY }).await;
        let Some(run) = run.upgrade().filter(|_| !held.is_given_up()) else { return };
        let renewed = held.renew().await;
        match &renewed {
            Ok(false) => return run.stop(StopCause::HandedBack(LOCK_LOST)),
            Err(error) if !is_failing => {
                tracing::warn!(%error, id = run.delivery.id(), "a job's lock could not be renewed")
            }
            _ => {}
        }
        is_failing = renewed.is_err();
    }
}

//! A run's lock on its job's id: taken once, and renewed for as long as the job's code may be running.

use std::sync::{Arc, Weak};

use super::scope::{RunScope, StopCause};
use crate::client::HeldId;
use crate::error::Error;
use crate::wire::IdRefusal;

pub(super) const LOCK_LOST: &str = "another delivery of it took over, so this one was stopped";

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
    loop {
        tokio::time::sleep(HeldId::RENEW_EVERY).await;
        let Some(run) = run.upgrade().filter(|_| !held.is_given_up()) else { return };
        match held.renew().await {
            Ok(true) => {}
            Ok(false) => return run.stop(StopCause::HandedBack(LOCK_LOST)),
            Err(error) => tracing::warn!(%error, id = run.delivery.id(), "a job's lock could not be renewed"),
        }
    }
}

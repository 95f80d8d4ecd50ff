//! A unique job's lease. It is held under `sending:ID` until SQS has confirmed the job, and then under the job's id.
//!
//! Only a confirmed job that has not been cancelled makes another a duplicate. In any doubt both are sent.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use crate::client::{Rules, Ruling, Subject};
use crate::error::Error;
use crate::ports::{Claim, LeaseClient, LeaseEnd};
use crate::time::Time;
use crate::wire::{IN_FLOW, Target, keys};

const SENDING: &str = "sending:";
/// How long a lease lasts while its job is being sent.
const SENDING_TIME: Duration = Duration::from_mins(1);
/// How long a dispatch waits to learn whether an equal one, which is under way, gets sent.
pub(super) const MAX_WAIT_FOR_OTHER: Duration = Duration::from_secs(2);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(25);
/// How far a producer's clock may be ahead of SQS's.
const MAX_SKEW: Duration = Duration::from_secs(2);
/// No lease of an id that lacks its time is likely to be older.
const MAX_AGE: Duration = Duration::from_hours(14 * 24);

/// A unique job's id tells when it was dispatched, so that an equal dispatch can find out whether a cancel took it.
pub(super) fn new_id(now: Time) -> String {
    let random = uuid::Uuid::new_v4().into_bytes();
    uuid::Builder::from_unix_timestamp_millis(now.0, random.last_chunk().expect("a UUID has 16 bytes"))
        .into_uuid()
        .to_string()
}

/// The flow and the id in the owner of a confirmed lease.
fn split_owner(owner: &str) -> (Option<&str>, &str) {
    let in_flow = owner.strip_prefix(IN_FLOW).and_then(|rest| rest.split_once(' '));
    in_flow.map_or((None, owner), |(flow, id)| (Some(flow), id))
}

/// Whether the job that owns a lease has been cancelled, by rules that were read since `now`.
pub(super) async fn is_cancelled(rules: &Rules, owner: &str, job: &Target, now: Time) -> Result<bool, Error> {
    let (flow, id) = split_owner(owner);
    let made = id.parse().ok().and_then(|id: uuid::Uuid| id.get_timestamp()).map(|at| Time(at.to_unix().0 * 1000));
    let dispatched_at = made.map_or(now - MAX_AGE, |at| at - MAX_SKEW);
    let subject = Subject {
        id,
        job: job.job.as_deref(),
        tenant: job.tenant.as_deref(),
        flow,
        dispatched_at,
        is_first_dispatch: false,
        not_before: now,
    };
    Ok(matches!(rules.judge(subject).await?, Some(Ruling::Cancelled { .. })))
}

pub(crate) struct UniqueLease {
    pub key: String,
    /// The job's id, after its flow if a cancel of that would take it.
    pub owner: String,
}

impl UniqueLease {
    pub fn new(digest: &str, id: &str, flow: Option<&str>) -> Self {
        Self { key: keys::unique(digest), owner: flow.map_or(id.into(), |flow| format!("{IN_FLOW}{flow} {id}")) }
    }

    pub fn id(&self) -> &str {
        split_owner(&self.owner).1
    }

    /// Takes the lease for sending, or else gives the id of the equal job that is waiting. A job whose id is in
    /// `no_rivals` does not count. `is_cancelled` is asked about the equal job's owner.
    pub(super) async fn claim<'a>(
        &self,
        store: &LeaseClient,
        no_rivals: [Option<&str>; 2],
        is_cancelled: impl Fn(String) -> BoxFuture<'a, Result<bool, Error>>,
        wait_until: Instant,
    ) -> Result<Option<String>, Error> {
        let sender = self.sender();
        loop {
            let Claim::Held { by, .. } = store.acquire(&self.key, &sender, SENDING_TIME, 1).await? else {
                return Ok(None);
            };
            let is_unconfirmed = by.starts_with(SENDING);
            if is_unconfirmed && Instant::now() < wait_until {
                sleep(LOOK_AGAIN_AFTER).await;
            } else if !is_unconfirmed
                && !no_rivals.contains(&Some(split_owner(&by).1))
                && !is_cancelled(by.clone()).await?
            {
                return Ok(Some(split_owner(&by).1.into()));
            } else if store.transfer(&self.key, &by, &sender, SENDING_TIME).await? {
                return Ok(None);
            }
        }
    }

    /// Makes the job count as sent, for `span`. It does nothing if the job has started already.
    pub(super) async fn confirm(&self, store: &LeaseClient, span: Duration) {
        if let Err(error) = store.transfer(&self.key, &self.sender(), &self.owner, span).await {
            tracing::warn!(%error, id = self.id(), "a unique job was sent, but an equal one may be sent too");
        }
    }

    pub(super) async fn withdraw(&self, store: &LeaseClient) {
        store.end(&self.key, &self.sender(), LeaseEnd::Release).await;
    }

    /// Lets equal jobs be sent again.
    pub async fn free(&self, store: &LeaseClient) -> Result<(), Error> {
        // A job can start before its dispatcher has confirmed it, and the dispatcher can confirm between two calls.
        for owner in [&self.owner, &self.sender(), &self.owner] {
            if store.release(&self.key, owner).await? {
                break;
            }
        }
        Ok(())
    }

    fn sender(&self) -> String {
        format!("{SENDING}{}", self.owner)
    }
}

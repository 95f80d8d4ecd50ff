//! Who did what.

use std::time::Duration;

use serde::Serialize;

use super::Admin;
use crate::error::Error;
use crate::ports::{Expected, FIRST_KEY, LAST_KEY, Record, RecordClient, RetryBudget};
use crate::text;
use crate::time::Time;
use crate::wire::{AuditEntry, keys};

/// A cancel must outlast the longest stay in records, and the life of a message after that.
pub(super) const KEPT_FOR: Duration = Duration::from_hours(400 * 24);
const EXPIRED_AT_ONCE: usize = 4;

impl Admin {
    /// Names whoever acts through it, in the audit and in jobs' reasons. The default is the process's user or function.
    #[must_use]
    pub fn acting_as(self, name: &str) -> Self {
        Self { actor: text::name(name).into(), ..self }
    }

    /// Every pause, resume and cancel, and every retry or deletion of failed jobs, since then. The oldest is first.
    pub async fn audit(&self, since: Time) -> Result<Vec<AuditEntry>, Error> {
        let store = self.resources.store("the audit is", RetryBudget::BRIEF)?;
        Ok(store.between(keys::AUDIT, &keys::at(since, ""), LAST_KEY).await?.iter().filter_map(Record::json).collect())
    }

    /// Who acts through it.
    pub fn actor(&self) -> &str {
        &self.actor
    }

    /// The action goes ahead whether or not the audit takes it. If not, it is logged.
    pub(super) async fn note(&self, action: &str, jobs: &str) {
        let (at, by) = (self.resources.clock.now(), self.actor());
        let Some(records) = &self.resources.records else {
            return tracing::info!(action, jobs, by, "an operator acted");
        };
        let entry = AuditEntry { at, by: by.into(), action: action.into(), jobs: jobs.into() };
        if let Err(error) = append(records, keys::AUDIT, at, &entry).await {
            tracing::warn!(%error, action, jobs, by, "an operator acted, but that could not be added to the audit");
        }
    }
}

/// Adds to a partition that is in order of time, and removes a few expired records, which Redis would keep.
pub(super) async fn append(
    records: &RecordClient,
    partition: &str,
    at: Time,
    value: &(impl Serialize + Sync),
) -> Result<(), Error> {
    let record = Record::of_json(&keys::new_at(at), value, at + KEPT_FOR);
    RetryBudget::BRIEF.call(|| Box::pin(records.write(partition, record.clone(), Expected::Anything))).await?;
    let expired = records.read(partition, FIRST_KEY, &keys::at(at - KEPT_FOR, ""), EXPIRED_AT_ONCE).await;
    for old in expired.unwrap_or_default() {
        let _ = records.delete(partition, &old.key, None).await;
    }
    Ok(())
}

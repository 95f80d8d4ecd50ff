//! Pauses, cancels, and the record of who made them. This is stored data.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;
use crate::time::Time;

/// The jobs that a pause or a cancel is for: those of one name, those of one tenant, or those that have both.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Target {
    /// The job's name; `None` for any.
    pub job: Option<String>,
    /// The tenant; `None` for any.
    pub tenant: Option<String>,
}

impl Target {
    /// Every job.
    pub const EVERYTHING: Self = Self { job: None, tenant: None };

    /// The jobs of this name and this tenant. `None` stands for any.
    pub fn new(job: Option<&str>, tenant: Option<&str>) -> Self {
        Self { job: job.map(Into::into), tenant: tenant.map(Into::into) }
    }

    /// The jobs of this name.
    pub fn job(name: &str) -> Self {
        Self::new(Some(name), None)
    }

    /// The jobs of this tenant.
    pub fn tenant(tenant: &str) -> Self {
        Self::new(None, Some(tenant))
    }

    /// Every target that takes a job of this name and tenant, the narrowest first.
    pub(crate) fn all_that_take(job: Option<&str>, tenant: Option<&str>) -> impl Iterator<Item = Self> {
        [(job, tenant), (job, None), (None, tenant), (None, None)]
            .into_iter()
            .map(|(job, tenant)| Self::new(job, tenant))
    }

    pub(crate) fn pause_key(&self) -> String {
        let parts = [&self.job, &self.tenant].map(|part| part.as_deref().unwrap_or_default());
        format!("pause:{}", text::digest(&parts))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.job.as_deref().map(text::name), self.tenant.as_deref().map(text::name)) {
            (Some(job), Some(tenant)) => write!(f, "job `{job}` of tenant `{tenant}`"),
            (Some(job), None) => write!(f, "job `{job}`"),
            (None, Some(tenant)) => write!(f, "tenant `{tenant}`"),
            (None, None) => f.write_str("everything"),
        }
    }
}

/// A pause that is in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pause {
    /// The jobs that it holds.
    pub target: Target,
    /// When it began.
    pub since: Time,
    /// Who made it.
    pub by: String,
}

/// Takes these ids, or the target, as far as they had been dispatched by `at`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cancel {
    pub at: Time,
    pub by: String,
    pub ids: Vec<String>,
    pub target: Option<Target>,
    /// Takes the jobs whose role names it, even those that are being sent meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flow: Option<String>,
}

/// Something that an operator did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEntry {
    /// When.
    pub at: Time,
    /// Who.
    pub by: String,
    /// `pause`, `resume`, `cancel`, `retry` or `forget`.
    pub action: String,
    /// Which jobs, in words.
    pub jobs: String,
}

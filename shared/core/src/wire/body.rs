//! The body that we send: Laravel's string job, with a few keys of our own. This is stored data.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::text;
use crate::time::Time;
use crate::wire::{IN_FLOW, Role};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Body<'a> {
    pub uuid: &'a str,
    pub display_name: &'a str,
    /// The job's name, after [`IN_FLOW`] if it has a role.
    pub job: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tries: Option<u32>,
    /// The id that the caller gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<&'a str>,
    pub data: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<&'a str>,
    /// In seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<f64>,
    /// Not `delay`, which Laravel's worker would take for the backoff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unique: Option<&'a str>,
    /// In microseconds. SQS's own times cannot order the jobs of one call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debounce_order: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<&'a str>,
    /// The minute that a scheduled job is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow: Option<&'a Role>,
}

impl<'a> Body<'a> {
    pub fn new(uuid: &'a str, job: &'a str, data: &'a RawValue) -> Self {
        Self {
            uuid,
            display_name: without_method(job),
            job: job.into(),
            max_tries: None,
            job_id: None,
            data,
            tenant: None,
            retention: None,
            due_at: None,
            depth: None,
            unique: None,
            debounce_order: None,
            command: None,
            scheduled_at: None,
            flow: None,
        }
    }

    pub fn in_flow(self, role: Option<&'a Role>) -> Self {
        match role {
            Some(_) => Self { job: format!("{IN_FLOW}{}", self.job).into(), flow: role, ..self },
            None => self,
        }
    }

    pub fn name(&self) -> &str {
        self.job.strip_prefix(IN_FLOW).unwrap_or(&self.job)
    }

    pub fn to_json(&self) -> String {
        text::sqs_safe_json(serde_json::to_string(self).expect("a body is plain data"))
    }
}

pub(crate) fn without_method(job: &str) -> &str {
    job.rsplit_once('@').map_or(job, |(name, _)| name)
}

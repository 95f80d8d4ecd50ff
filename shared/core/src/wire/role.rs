//! A job's part in a batch or a chain. This is stored data.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Before the name of a job that has a role. A release that would run it and not pass its ending on fails it instead, and
/// keeps it.
pub(crate) const IN_FLOW: &str = "lambda-jobs:flow:";

/// A job's part in a flow. It travels in the job's body, and is given to the [`Coordinator`](crate::flow::Coordinator)
/// when the job ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Role {
    /// The name under which [`Admin::cancel_flow`](crate::admin::Admin::cancel_flow) takes the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled_with: Option<String>,
    /// If another dispatch holds the job's id, the job waits for that one, and ends as it does. Otherwise it is dropped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_ending: bool,
    /// What the coordinator needs.
    pub value: Box<RawValue>,
}

impl Role {
    /// A role that is only this value.
    pub fn new(value: Box<RawValue>) -> Self {
        Self { cancelled_with: None, shares_ending: false, value }
    }
}

//! The simplest job, for trying a deployment.

use lambda_jobs::{Context, JobResult};
use serde_json::Value;

use crate::State;

pub(crate) async fn log(data: Value, cx: Context<State>) -> JobResult {
    tracing::info!(%data, topic = cx.topic(), "log");
    Ok(())
}

//! An example of durable steps: charge, wait for a webhook, and then ship or refund.
//!
//! Dispatch it with an id such as `order-7`. The webhook's handler then calls `signal("order-7", "confirmed", ())`.

use std::time::Duration;

use lambda_jobs::{Context, Failure, Job, JobResult};
use lambda_jobs_flows::FlowContext;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::State;

/// Takes an order from its payment to its door.
#[derive(Serialize, Deserialize)]
pub struct Fulfil {
    /// Its number.
    pub order: u64,
    /// Its price.
    pub cents: u64,
}

impl Job for Fulfil {
    const NAME: &str = "fulfil";
}

pub(crate) async fn fulfil(job: Fulfil, cx: Context<State>) -> JobResult {
    let shop = &cx.state().shop;
    let charge = cx.step("charge", async || shop.charge(job.cents, &cx.step_key("charge")).await).await?;
    // Nothing runs meanwhile, and nothing is billed.
    match cx.wait_for::<IgnoredAny>("confirmed", Duration::from_hours(72)).await? {
        Some(_) => cx.step("ship", async || shop.ship(job.order, &cx.step_key("ship")).await).await,
        None => cx.step("refund", async || shop.refund(&charge, &cx.step_key("refund")).await).await,
    }
}

pub(crate) async fn tell_the_owner(job: Fulfil, failure: Failure, cx: Context<State>) -> JobResult {
    let text = format!("order {} is stuck: {}", job.order, failure.reason);
    Ok(cx.state().shop.mail(&text, cx.id()).await?)
}

//! An example of a batch: a job for each row, and one summary however the rows end.
//!
//! `jobs batch show NAME` gives its progress, and `jobs batch cancel NAME` stops it.

use std::time::Duration;

use lambda_jobs::{Context, Fatal, Job, JobResult, Policy};
use lambda_jobs_flows::{FlowContext, FlowDispatcher};
use serde::{Deserialize, Serialize};

use crate::State;

/// Imports a list of stock.
#[derive(Serialize, Deserialize)]
pub struct Import {
    /// The id of its batch.
    pub name: String,
    /// A product, a comma and a quantity on each line.
    pub list: String,
}

impl Job for Import {
    const NAME: &str = "import";
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ImportRow {
    row: String,
}

impl Job for ImportRow {
    const NAME: &str = "import_row";
    const POLICY: Policy = Policy::new().tries(3).timeout(Duration::from_secs(2));
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SendSummary {}

impl Job for SendSummary {
    const NAME: &str = "send_summary";
}

pub(crate) async fn import(job: Import, cx: Context<State>) -> JobResult {
    let lines = job.list.trim_start_matches('\u{feff}').lines();
    let rows = lines.filter(|row| !row.trim().is_empty()).map(|row| ImportRow { row: row.into() });
    // If this job runs again, the batch goes on where it stopped, and a sealed one is left alone.
    cx.dispatcher().batch(&job.name).finally(SendSummary {}).dispatch(rows).await?;
    Ok(())
}

pub(crate) async fn import_row(job: ImportRow, cx: Context<State>) -> JobResult {
    // No retry cures a bad row, so `.fatal()?` sends it to the failed jobs at once.
    let (product, quantity) = job.row.rsplit_once(',').ok_or("the row has no comma").fatal()?;
    let quantity = quantity.trim().parse().fatal()?;
    // Any error that `?` passes on is retried after the backoff.
    Ok(cx.state().shop.set_stock(product.trim(), quantity).await?)
}

pub(crate) async fn send_summary(_: SendSummary, cx: Context<State>) -> JobResult {
    let batch = cx.batch_status().await?;
    let text = format!("{}: {} of {} rows imported", batch.id, batch.completed, batch.total);
    Ok(cx.state().shop.mail(&text, cx.id()).await?)
}

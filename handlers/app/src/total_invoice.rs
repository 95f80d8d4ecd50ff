//! An example of an error that no retry can cure.

use lambda_jobs::{Context, Fatal, Job, JobResult};
use serde::{Deserialize, Serialize};

use crate::State;

/// Adds up an invoice.
#[derive(Serialize, Deserialize)]
pub struct TotalInvoice {
    /// What was bought.
    pub lines: Vec<InvoiceLine>,
}

/// One line of an invoice.
#[derive(Serialize, Deserialize)]
pub struct InvoiceLine {
    /// How many.
    pub quantity: u32,
    /// The price of one.
    pub cents: i32,
}

impl Job for TotalInvoice {
    const NAME: &str = "total_invoice";
}

pub(crate) async fn total_invoice(job: TotalInvoice, _: Context<State>) -> JobResult {
    let total: i128 = job.lines.iter().map(|line| i128::from(line.quantity) * i128::from(line.cents)).sum();
    // `.fatal()?` sends the job to the failed queue at once.
    let cents = u64::try_from(total).map_err(|_| "the total is negative or too large; correct the lines").fatal()?;
    tracing::debug!(cents, "invoice totalled");
    Ok(())
}

//! An example of retention and retries.

use std::time::Duration;

use lambda_jobs::{Context, Job, JobResult, Policy};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use crate::State;

/// Checks that a server accepts connections.
#[derive(Serialize, Deserialize)]
pub struct CheckPort {
    /// Its name or address.
    pub host: String,
    /// Its TCP port.
    pub port: u16,
}

impl Job for CheckPort {
    const NAME: &str = "check_port";
    // A check that has waited five minutes is stale, and expires unrun.
    const POLICY: Policy = Policy::new().tries(3).timeout(Duration::from_secs(5)).retention(Duration::from_mins(5));
}

pub(crate) async fn check_port(job: CheckPort, _: Context<State>) -> JobResult {
    // Any error that `?` passes on is retried after the backoff.
    TcpStream::connect((job.host, job.port)).await?;
    tracing::info!("the port is open");
    Ok(())
}

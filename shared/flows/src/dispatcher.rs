//! What flows add to a dispatcher.

use lambda_jobs::{Dispatch, Dispatcher, Error};
use serde::Serialize;

use crate::batch::{self, Batch, BatchStatus};
use crate::chain::Chain;
use crate::limits;
use crate::steps::{self, MAX_NAME_BYTES, Step};

const MAX_ID_BYTES: usize = 128;

/// Batches, chains and signals, from any [`Dispatcher`].
pub trait FlowDispatcher {
    /// The batch with this id, of up to 100 bytes: to send it, to see its progress, or to cancel it.
    fn batch(&self, id: impl Into<String>) -> Batch;

    /// The newest batches, up to `limit`.
    fn batches(&self, limit: usize) -> impl Future<Output = Result<Vec<BatchStatus>, Error>> + Send;

    /// Begins a chain with this job.
    fn chain(&self, first: impl Into<Dispatch>) -> Chain;

    /// Sends a signal to the job with this id, for its [`wait_for`](crate::FlowContext::wait_for). One that comes early
    /// is kept, and of several with one name the first counts. Gives `false` if the job has ended.
    fn signal(&self, id: &str, name: &str, data: impl Serialize) -> impl Future<Output = Result<bool, Error>> + Send;

    /// The steps, sleeps and waits that the job with this id has saved, oldest first.
    fn steps(&self, id: &str) -> impl Future<Output = Result<Vec<Step>, Error>> + Send;
}

impl FlowDispatcher for Dispatcher {
    fn batch(&self, id: impl Into<String>) -> Batch {
        Batch::new(self.clone(), id.into())
    }

    async fn batches(&self, limit: usize) -> Result<Vec<BatchStatus>, Error> {
        batch::list(self, limit).await
    }

    fn chain(&self, first: impl Into<Dispatch>) -> Chain {
        Chain::new(self.clone(), first.into())
    }

    fn signal(&self, id: &str, name: &str, data: impl Serialize) -> impl Future<Output = Result<bool, Error>> + Send {
        let data = limits::to_json("a signal's data", &data);
        async move {
            limits::check_name("a job's id", id, MAX_ID_BYTES)?;
            limits::check_name("a signal's name", name, MAX_NAME_BYTES)?;
            self.deliver_signal(id, name, data?).await
        }
    }

    async fn steps(&self, id: &str) -> Result<Vec<Step>, Error> {
        steps::describe(&self.admin().journal(id).await?)
    }
}

//! A batch's progress, counted from its pages.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use lambda_jobs::ports::Record;
use lambda_jobs::{Dispatcher, Error, Time};
use serde::{Deserialize, Serialize};

use super::head::{BatchKey, Head, LIST, Seal};
use super::page::{Chunk, Page, UNFINISHED};
use super::records::{BatchRecords, all, store_of};

const MAX_LISTED: usize = 10_000;

/// How a batch stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BatchStatus {
    /// Its id.
    pub id: String,
    /// Its state.
    pub state: BatchState,
    /// The members that have been sent so far.
    pub total: u64,
    /// Those that have succeeded.
    pub completed: u64,
    /// Those that have failed for good, have expired or were cancelled.
    pub failed: u64,
    /// Those that have not ended.
    pub pending: u64,
    /// When it was first sent.
    pub created: Time,
    /// When all its members had ended.
    pub finished: Option<Time>,
}

/// A batch's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BatchState {
    /// Its sender has not sent the last member.
    Unsealed,
    /// Some members have not ended.
    Running,
    /// Every member has succeeded.
    Completed,
    /// Every member has ended, and some have not succeeded.
    Failed,
    /// It was cancelled.
    Cancelled,
    /// It was never sealed, and has been given up on.
    Abandoned,
}

impl BatchRecords<'_> {
    /// It reads each page that is unfinished, and so grows quicker as the batch goes on.
    pub async fn status(&self, head: &Head) -> Result<BatchStatus, Error> {
        // Chunks are read first, because the pages of one that is sent have been listed.
        let mut chunks = self.chunks().await?;
        chunks.retain(|chunk| chunk.is_sent);
        let total = chunks.iter().map(|chunk| (chunk.size - chunk.repeats) as u64).sum();
        let pages = if head.has_succeeded() { Vec::new() } else { self.unfinished_pages(&chunks).await? };
        let (mut failed, mut pending) = (0, 0);
        for (page, tally) in pages.iter().zip(self.tallies(&pages).await?) {
            failed += u64::from(tally.failed());
            pending += u64::from(page.size.saturating_sub(tally.completed() + tally.failed()));
        }
        let state = match head.seal {
            _ if head.is_cancelled => BatchState::Cancelled,
            None => BatchState::Unsealed,
            Some(Seal::GivenUp) => BatchState::Abandoned,
            Some(Seal::AllSent) if pending > 0 => BatchState::Running,
            Some(Seal::AllSent) if failed > 0 => BatchState::Failed,
            Some(Seal::AllSent) => BatchState::Completed,
        };
        let (BatchKey { id, created }, completed) = (self.key.clone(), total - failed - pending);
        Ok(BatchStatus { id, state, total, completed, failed, pending, created, finished: head.finished })
    }

    async fn unfinished_pages(&self, chunks: &[Chunk]) -> Result<Vec<Page>, Error> {
        let listed = self.store.list(&self.partition, UNFINISHED).await?;
        let listed = listed.iter().map(Record::value).collect::<Result<BTreeSet<Page>, _>>()?;
        Ok(chunks.iter().flat_map(Chunk::pages).filter(|page| listed.contains(page)).collect())
    }
}

pub(crate) async fn list(dispatcher: &Dispatcher, limit: usize) -> Result<Vec<BatchStatus>, Error> {
    let status = async |listed: &Record| {
        let batch = BatchRecords::new(dispatcher, listed.value()?)?;
        let Some(head) = batch.head().await? else { return Ok(None) };
        batch.status(&head).await.map(Some)
    };
    let listed = store_of(dispatcher)?.range(LIST, "0", "~", limit.clamp(1, MAX_LISTED)).await?;
    Ok(all(listed.iter().take(limit).map(|listed| status(listed).boxed()).collect())
        .await?
        .into_iter()
        .flatten()
        .collect())
}

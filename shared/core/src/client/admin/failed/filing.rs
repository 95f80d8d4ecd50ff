//! Filing: a message from a failed queue is kept in records, whatever it holds, and is never run.

use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::FutureExt;
use tokio::time::Instant;

use super::FailedJob;
use crate::client::{Admin, End, Entry};
use crate::error::Error;
use crate::job::Outcome;
use crate::ports::{Expected, Record, RetryBudget, side_by_side};
use crate::telemetry::OutcomeLine;
use crate::text;
use crate::time::Time;
use crate::wire::{IndexEntry, JobStatus, Message, Parked, State, TraceParent, keys};

/// Keeps the order of a FIFO group's jobs that failed in one millisecond.
static SEQUENCE: AtomicU32 = AtomicU32::new(0);

impl Admin {
    /// Gives back the messages that are safely filed, and so may be acknowledged.
    pub(crate) async fn file(&self, messages: Vec<Message>, deadline: Instant) -> Vec<Message> {
        let (now, retries) = (self.resources.clock.now(), RetryBudget::until(deadline));
        let filings = messages.iter().map(|message| {
            let order = format!("{:011x}{:08x}", now.0, SEQUENCE.fetch_add(1, Ordering::Relaxed));
            self.file_one(FailedJob::read(&self.resources, message.clone()), order, retries).boxed()
        });
        let results = side_by_side(filings.collect()).await;
        if let Some(error) = results.iter().find_map(|result| result.as_ref().err()) {
            tracing::error!(%error, cannot_start = true, "failed jobs could not be filed, and stay in their queue");
        }
        messages.into_iter().zip(results).filter(|(_, filed)| filed.is_ok()).map(|(message, _)| message).collect()
    }

    async fn file_one(&self, job: FailedJob, order: String, retries: RetryBudget) -> Result<(), Error> {
        let (parking, now) = (self.parking("failed jobs are")?, self.resources.clock.now());
        let (parked, expires_at) = (job.to_parked(), now + self.resources.settings.failed_retention);
        let [by_message, by_id] = parked.filed.as_ref().expect("it is a failed job").index_keys(&parked.id);
        let key = keys::at(job.failed_at.min(now), &(order + &text::digest(&[&job.message.id])));
        let mut index = IndexEntry { id: parked.id.clone(), key };

        // A message that is delivered again goes to the same place.
        let first = Record::of_json(&by_message, &index, expires_at);
        if !parking.write(keys::FAILED_IDS, &first, Expected::Nothing, retries).await? {
            let earlier = retries.call(|| Box::pin(parking.records.read_one(keys::FAILED_IDS, &by_message))).await?;
            index = earlier.and_then(|record| record.json()).unwrap_or(index);
        }
        parking
            .write(keys::FAILED_IDS, &Record::of_json(&by_id, &index, expires_at), Expected::Anything, retries)
            .await?;
        // The engine has told of the dead letters that it made itself, which are those that know their tries.
        if job.tries.is_none() {
            log(&parked, &job);
            let _ = retries.within_deadline(job.track_as(State::Failed, &self.resources)).await;
        }
        let (entry, chunks) = Entry::with_key(keys::FAILED.into(), &index.key, expires_at, parked);
        parking.store(&entry, &chunks, retries).await?;
        self.conclude(&job, expires_at, retries).await
    }

    /// Ends the jobs that no engine has seen fail, and has their records last as long as the dead letter.
    async fn conclude(&self, job: &FailedJob, expires_at: Time, retries: RetryBudget) -> Result<(), Error> {
        let now = self.resources.clock.now();
        for delivery in &job.deliveries(&self.resources) {
            if job.tries.is_none() {
                let reason = Some(text::reason(&job.reason).into());
                let status = Some(JobStatus { reason, attempt: 0, ..delivery.status(State::Failed, now) });
                let end = End { delivery, status, has_id_record: delivery.must_hold_id(), is_given_up: true };
                self.resources.conclude(&[end], retries).await.remove(0)?;
            }
            self.resources.keep_failed_id(delivery, expires_at, retries).await?;
        }
        Ok(())
    }
}

fn log(parked: &Parked, job: &FailedJob) {
    let line = OutcomeLine {
        outcome: Outcome::Failed,
        job: parked.job.as_deref(),
        id: &parked.id,
        attempt: None,
        tenant: parked.tenant.as_deref(),
        queue: job.source.as_ref().map(|queue| queue.name()),
        reason: &parked.reason,
        ran: None,
        waited: None,
        due: None,
        is_parked: false,
        is_acknowledged: true,
        cannot_start: false,
        trace: TraceParent::of(&job.message.attributes, job.message.trace_header.as_deref()),
        request_id: None,
    };
    line.log();
}

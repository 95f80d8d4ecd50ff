//! Putting jobs into records. The caller acknowledges a job's message only once that has succeeded.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;

use super::entry::{Entry, KEPT_PAST_DUE};
use super::signals::Awaited;
use super::{HORIZON, Parking};
use crate::error::Error;
use crate::ports::{Expected, Record, RetryBudget, side_by_side};
use crate::text;
use crate::time::Time;
use crate::wire::{Delivery, Line, Outgoing, Parked, ParkedMessage, RetryState, SIGNAL_LEAD, keys};

/// A job with a longer wait is woken after this time, and parks again.
const MAX_WAIT: Duration = Duration::from_hours(365 * 24);

/// A job that is ready to be parked.
pub(crate) struct ToPark {
    entry: Entry,
    chunks: Vec<Record>,
    line: Option<Line>,
    awaited: Option<Awaited>,
}

impl ToPark {
    /// `copy` is the message to send when the job is woken, and `state` is the retry state in it. Any of
    /// `signals` wakes it early.
    pub fn new(
        delivery: &Delivery,
        copy: Outgoing,
        state: &RetryState,
        signals: &[String],
        reason: &str,
        now: Time,
    ) -> Self {
        let due = state.due.unwrap_or(now).min(now + MAX_WAIT);
        let (partition, time) = match &state.line {
            Some(line) if line.pause.is_some() => (keys::line(&line.limit), now),
            // A job that parks again keeps its place.
            Some(line) => (keys::line(&line.limit), delivery.first_due.min(now)),
            None if signals.is_empty() => (keys::due(fastrand::u32(..keys::DUE_SHARDS)), due),
            // The sweep sends a job ahead of its place in time, so this one's place is later.
            None => (keys::due(fastrand::u32(..keys::DUE_SHARDS)), due + HORIZON - SIGNAL_LEAD),
        };
        let parked = Parked {
            v: 1,
            id: delivery.id().into(),
            job: delivery.name().map(|name| text::name(name).into()),
            tenant: delivery.tenant().map(|tenant| text::name(tenant).into()),
            flow: delivery.flow().map(|flow| text::name(flow).into()),
            reason: reason.into(),
            parked_at: now,
            due: state.due.filter(|_| state.line.is_none()),
            queue: copy.queue.to_string(),
            message: Some(ParkedMessage::of(copy)),
            chunks: 0,
            claimed_until: None,
            filed: None,
        };
        let (entry, chunks) = Entry::new(partition, time, parked);
        let awaited = (!signals.is_empty()).then(|| Awaited {
            id: delivery.id().into(),
            dispatch: delivery.dispatch_digest(),
            names: signals.into(),
        });
        Self { entry, chunks, line: state.line.clone(), awaited }
    }
}

impl Parking {
    /// Parks each job, and answers for each. A job that is not parked must wait some other way.
    pub async fn park(&self, jobs: &[ToPark], retries: RetryBudget) -> Vec<Result<(), Error>> {
        let is_swept = retries.within_deadline(self.check_is_swept()).await.flatten();
        if let Err(error) = is_swept {
            return vec![Err(error); jobs.len()];
        }
        let mut lines: HashMap<&Line, usize> = HashMap::new();
        jobs.iter().filter_map(|job| job.line.as_ref()).for_each(|line| *lines.entry(line).or_default() += 1);
        // Lines come first, so that no crash leaves a job where the sweep does not look.
        let registering = lines.keys().map(|line| self.register(line, retries).map(|done| (*line, done)).boxed());
        let registered: HashMap<_, _> = side_by_side(registering.collect()).await.into_iter().collect();
        let store = async |job: &ToPark| {
            job.line.as_ref().map_or(Ok(()), |line| registered[line].clone())?;
            let storing = self.store(&job.entry, &job.chunks, retries);
            let stored = match &job.awaited {
                Some(awaited) => self.store_waiter(awaited, &job.entry, storing, retries).await,
                None => storing.await,
            };
            stored.inspect_err(|_| self.withdraw(job.entry.clone()))
        };
        let results = side_by_side(jobs.iter().map(|job| store(job).boxed()).collect()).await;
        side_by_side(lines.iter().map(|(line, count)| self.look_again(line, *count, retries).boxed()).collect()).await;
        results
    }

    /// The slot may have been freed, or the pause lifted, while the line was still empty.
    async fn look_again(&self, line: &Line, count: usize, retries: RetryBudget) {
        let looking = match line.pause {
            Some(_) => self.wake_if_resumed(line, count, None).boxed(),
            None => self.wake_if_room(line, count).boxed(),
        };
        if let Err(error) = retries.within_deadline(looking).await.flatten() {
            tracing::warn!(%error, "a line could not be checked again, so its jobs may wait for the next sweep");
        }
    }

    /// Shows a line to the sweep.
    pub async fn register(&self, line: &Line, retries: RetryBudget) -> Result<(), Error> {
        let record = Record::of_json(&line.limit, line, self.now() + KEPT_PAST_DUE);
        self.write(keys::LINES, &record, Expected::Anything, retries).await.map(drop)
    }

    /// A write that failed may have arrived all the same, and the job would then run twice.
    fn withdraw(&self, entry: Entry) {
        let parking = self.clone();
        self.resources.io.spawn(async move {
            if let Err(error) = parking.remove(&entry, RetryBudget::DEFAULT).await {
                tracing::warn!(%error, id = entry.parked.id, "a job may be parked as well as queued, and run twice");
            }
        });
    }
}

//! Receives messages and feeds them to the driver, from the worker's start to its end.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, maybe_done, poll_immediate};
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until};

use super::Worker;
use super::queues::{Queues, Request};
use super::source::WorkerSource;
use crate::engine::Driver;
use crate::error::{Error, ErrorKind};
use crate::ports::Poll;
use crate::wire::Message;

/// How often the process's threads are checked.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// However short the grace period, a receive that is under way is waited for this long.
const MIN_LAST_RECEIVE: Duration = Duration::from_secs(1);

type Received = (Request, Result<Vec<Message>, Error>);

pub(super) struct WorkerLoop<'a> {
    worker: &'a Worker,
    source: &'a WorkerSource,
    driver: &'a Driver<'a, WorkerSource>,
    queues: Queues<'a>,
    receives: FuturesUnordered<BoxFuture<'a, Received>>,
    batches: FuturesUnordered<BoxFuture<'a, ()>>,
}

impl<'a> WorkerLoop<'a> {
    pub fn new(worker: &'a Worker, source: &'a WorkerSource, driver: &'a Driver<'a, WorkerSource>) -> Self {
        let (receives, batches) = (FuturesUnordered::new(), FuturesUnordered::new());
        Self { worker, source, driver, queues: Queues::new(worker), receives, batches }
    }

    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let engine = &self.worker.engine;
        let stalled = async {
            while !engine.is_stalled().await {
                sleep(5 * CHECK_EVERY).await;
            }
        };
        let mut stop = pin!(maybe_done(stop));
        let result = tokio::select! {
            biased;
            () = &mut stop => Ok(()),
            result = self.take_in() => result,
            // No job can finish now, so there is nothing to drain.
            () = stalled => Err(Error::needs_restart()),
        };
        self.wind_down().await;
        // A stop that came meanwhile outranks a restart.
        let is_stopped = poll_immediate(stop).await.is_some();
        result.or_else(|error| if is_stopped && error.kind() == ErrorKind::NeedsRestart { Ok(()) } else { Err(error) })
    }

    /// Ends only when nothing is running, so that no trouble with polling or with threads cuts a job off.
    async fn take_in(&mut self) -> Result<(), Error> {
        let mut wake = pin!(sleep(Duration::ZERO));
        loop {
            let (idle_since, stuck_threads) = (self.source.idle_since(), self.worker.engine.stuck_threads());
            match idle_since {
                Some(since) if self.worker.stop_when_empty && self.queues.are_finished(since) => {
                    return self.queues.result();
                }
                Some(_) if self.queues.are_all_given_up() => return self.queues.result(),
                Some(_) if stuck_threads > 0 => return Err(Error::needs_restart()),
                _ if self.should_drain(stuck_threads) => {}
                _ => self.start_receives(idle_since.filter(|_| self.worker.stop_when_empty)),
            }
            let next_check = Instant::now() + CHECK_EVERY;
            let wake_at = self.queues.next_wake().map_or(next_check, |at| at.min(next_check));
            if wake.is_elapsed() || wake_at < wake.deadline() {
                wake.set(sleep_until(wake_at));
            }
            tokio::select! {
                biased;
                Some(received) = self.receives.next() => self.take(received),
                Some(()) = self.batches.next() => {}
                () = self.source.changed.notified() => {}
                () = &mut wake => {}
            }
        }
    }

    /// A blocked thread calls for a restart. But a drain that waits for a long job would hold up the queue, so work goes
    /// on beside such a job, unless blocked threads pile up.
    fn should_drain(&self, stuck_threads: usize) -> bool {
        stuck_threads >= self.worker.concurrency || (stuck_threads > 0 && self.driver.longest_run() < self.worker.grace)
    }

    /// Lets running jobs finish within the grace period, and hands back the rest, with whatever a long poll still brings.
    async fn wind_down(mut self) {
        self.driver.close(Instant::now() + self.worker.grace);
        let mut last_receive = pin!(sleep(self.worker.grace.max(MIN_LAST_RECEIVE)));
        while !self.batches.is_empty() || (!last_receive.is_elapsed() && !self.receives.is_empty()) {
            tokio::select! {
                biased;
                Some(received) = self.receives.next() => self.take(received),
                Some(()) = self.batches.next() => {}
                () = &mut last_receive, if !last_receive.is_elapsed() => {}
            }
        }
    }

    fn start_receives(&mut self, idle_since: Option<Instant>) {
        let uncommitted = self.source.progress.lock().uncommitted;
        let (worker, followers, mut intake) = (self.worker, self.driver.followers(), self.source.intake.lock());
        while let Some(request) =
            intake.room(followers, uncommitted).and_then(|room| self.queues.next_request(room, idle_since))
        {
            intake.asked(request.reserved);
            self.receives.push(Box::pin(async move {
                let poll = Poll::new(request.reserved.max(1), request.wait, worker.visibility);
                let result = worker.engine.resources().queue.receive(&worker.queues[request.queue], poll).await;
                (request, result)
            }));
        }
    }

    fn take(&mut self, (request, result): Received) {
        self.source.intake.lock().received(request.reserved, result.as_ref().map_or(0, Vec::len));
        let messages = match result {
            Ok(messages) => messages,
            Err(error) => return self.queues.failed(&request, error),
        };
        self.queues.received(&request, messages.len());
        if !messages.is_empty() {
            self.source.progress.lock().uncommitted += messages.len();
            self.batches.push(Box::pin(self.driver.process(messages)));
        }
    }
}

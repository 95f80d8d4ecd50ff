//! The one driver, which takes every source's messages from their arrival to their acknowledgement.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{MaybeDone, maybe_done};
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::Engine;
use super::admit::admit;
use super::commit::{Decided, commit};
use super::commit_queue::{CommitBatch, CommitQueue};
use super::decide::decide;
use super::execute::execute;
use super::load::{Loaded, Loader};
use super::report::report;
use super::scheduler::{Activity, Scheduler};
use super::source::Source;
use super::tell_app::tell_app;
use super::time_budget::TimeBudget;
use crate::wire::Message;

/// How often timeouts are checked while there is work.
const TICK: Duration = Duration::from_millis(20);

pub(crate) struct Driver<'a, S> {
    engine: &'a Engine,
    source: &'a S,
    budget: TimeBudget,
    request_id: Option<&'a str>,
    loader: Loader<'a>,
    scheduler: Scheduler,
    commits: Mutex<CommitQueue>,
}

impl<'a, S: Source> Driver<'a, S> {
    pub fn new(
        engine: &'a Engine,
        source: &'a S,
        concurrency: usize,
        budget: TimeBudget,
        request_id: Option<&'a str>,
    ) -> Self {
        let scheduler = Scheduler::new(engine, S::MODE, concurrency, budget, request_id);
        Self {
            engine,
            source,
            budget,
            request_id,
            loader: Loader::new(engine.resources()),
            scheduler,
            commits: Mutex::new(CommitQueue::new(S::MODE)),
        }
    }

    /// The life of every message: load, admit, execute, decide, commit. Call it within [`Driver::run`].
    pub async fn process(&self, messages: Vec<Message>) {
        let deliveries = self.load(messages).await;
        let mut runs = self.scheduler.run_in_lanes(deliveries, |engine, run| async move {
            match admit(&engine, &run).await {
                Ok(job) => execute(&run, job).await,
                Err(result) => Box::pin(tell_app(&engine, &run, result)).await,
            }
        });
        while let Some((run, end)) = runs.recv().await {
            let decision = decide(run.delivery(), &end, self.engine.now(), fastrand::f64());
            self.commit(Decided { run, end, decision, can_ack: false });
        }
    }

    /// Files the messages from failed queues. Exchanges the others for the jobs that they stand for, and loads those.
    async fn load(&self, mut messages: Vec<Message>) -> impl Iterator<Item = Loaded> {
        let (resources, received) = (self.engine.resources(), messages.len());
        let failed: Vec<_> = messages.extract_if(.., resources.settings.is_from_failed_queue()).collect();
        if !failed.is_empty() {
            let filed = Box::pin(self.engine.admin().file(failed, self.budget.commit_deadline())).await;
            self.commits.lock().expect(0, filed);
        }
        let opening = resources.queue.open(messages, self.budget.hold_time());
        let opened = timeout_at(self.budget.commit_deadline(), opening).await.unwrap_or_default();
        self.commits.lock().expect(opened.jobs.len(), opened.spent);
        self.source.loaded(received, &opened.jobs);
        self.loader.load(opened.jobs, self.budget.load_deadline()).await
    }

    /// Queues a decision, to be committed with others, ten to a call.
    fn commit(&self, job: Decided) {
        let holds_up_others = self.scheduler.decided(&job);
        self.commits.lock().add(job, holds_up_others);
        self.source.run_ended();
    }

    /// Runs `intake`, which feeds [`Driver::process`], and ends when it has ended and everything is committed.
    /// Meanwhile it stops the jobs that overrun, and commits the decisions that are due.
    pub async fn run<T>(&self, intake: impl Future<Output = T>) -> T {
        let (mut intake, mut tick) = (pin!(maybe_done(intake)), pin!(sleep(TICK)));
        let mut committing = FuturesUnordered::new();
        loop {
            let activity = self.scheduler.activity();
            let is_all_committed = {
                let mut commits = self.commits.lock();
                committing.extend(commits.take_due(activity).map(|batch| self.commit_batch(batch)));
                commits.is_empty() && committing.is_empty()
            };
            self.scheduler.start_suspect_if_due(is_all_committed);
            if is_all_committed && let Some(output) = intake.as_mut().take_output() {
                return output;
            }
            let (is_taking_in, has_work) =
                (matches!(*intake, MaybeDone::Future(_)), !is_all_committed || activity != Activity::Empty);
            tokio::select! {
                biased;
                () = &mut tick, if has_work => {
                    tick.as_mut().reset(Instant::now() + TICK);
                    self.scheduler.stop_overdue();
                }
                Some(()) = committing.next() => {}
                () = &mut intake, if is_taking_in => {}
                () = self.scheduler.changed() => {}
            }
        }
    }

    async fn commit_batch(&self, CommitBatch { mut jobs, spent, how }: CommitBatch) {
        self.source.before_commit(&jobs).await;
        let deadline = self.budget.commit_deadline();
        commit(self.engine, &mut jobs, &spent, how, deadline).await;
        report(self.engine, &jobs, self.request_id, deadline).await;
        self.scheduler.committed(&jobs);
        self.source.committed(jobs, spent);
    }

    /// Starts nothing more, and cuts running jobs off at `cutoff`.
    pub fn close(&self, cutoff: Instant) {
        self.commits.lock().stop_lingering();
        self.scheduler.close(cutoff);
    }

    /// How many jobs wait behind another of their FIFO group.
    pub fn followers(&self) -> usize {
        self.scheduler.followers()
    }

    /// How long the oldest of the running jobs has been going.
    pub fn longest_run(&self) -> Duration {
        self.scheduler.longest_run()
    }

    /// Whether a job's code is stuck on a thread. Only ending the process stops it.
    pub async fn has_blocked_thread(&self) -> bool {
        self.scheduler.has_blocked_thread().await
    }
}

//! A kit for testing your jobs: the real engine, on services in memory, with a clock that you move.

mod parked;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tokio::time::Instant;

pub use crate::backends::{MemoryBlobs, MemoryQueue, MemoryRecords, MemoryStore};

use crate::app::{App, Extension, Forwarder};
use crate::client::{Dispatch, Dispatcher, HORIZON};
use crate::config::Settings;
use crate::engine::Engine;
use crate::job::{Job, Report, read_data};
use crate::ports::{Clock, Poll, Queue, RetryBudget, Services};
use crate::time::Time;
use crate::wire::{Message, Origin, Pointer, QueueUrl};

/// The queues that template.yaml can make, and its bucket.
const VARIABLES: [(&str, &str); 7] = [
    ("JOBS_PAYLOAD_URL", "s3://payloads"),
    ("JOBS_QUEUE_URL", "http://127.0.0.1/000000000000/jobs"),
    ("JOBS_QUEUE_URL_FIFO", "http://127.0.0.1/000000000000/jobs.fifo"),
    ("JOBS_QUEUE_URL_SLOW", "http://127.0.0.1/000000000000/slow"),
    ("JOBS_QUEUE_URL_TOPIC", "http://127.0.0.1/000000000000/topic"),
    ("JOBS_QUEUE_URL_SCHEDULE", "http://127.0.0.1/000000000000/schedule"),
    ("JOBS_FAILED_QUEUE_URL", "http://127.0.0.1/000000000000/failed"),
];
const VISIBILITY: Duration = Duration::from_mins(3);
/// More batches than any sane test needs: a job that returns at once, for ever, fails the test and does not hang it.
const MAX_BATCHES: usize = 200_000;

/// Runs an app's jobs in a test. Its methods panic where a setting is wrong.
pub struct TestQueue {
    engine: Engine,
    queue: Arc<MemoryQueue>,
    records: Arc<MemoryRecords>,
    clock: Clock,
}

impl TestQueue {
    /// The app under its built-in jobs.toml. The process's environment is not read.
    pub fn new<S: Send + Sync + 'static>(app: App<S>) -> Self {
        Self::with_variables(app, &[])
    }

    /// Like [`TestQueue::new`], with environment variables such as `APP_KEY`.
    pub fn with_variables<S: Send + Sync + 'static>(app: App<S>, variables: &[(&str, &str)]) -> Self {
        let clock = Clock::movable(Clock::default().now());
        let (queue, store) =
            (Arc::new(MemoryQueue::new(clock.clone()).strict()), Arc::new(MemoryStore::new(clock.clone())));
        let records = Arc::new(MemoryRecords::default());
        let services = Services {
            records: Some(records.clone()),
            blobs: Some(Arc::new(MemoryBlobs::default())),
            ..Services::new(queue.clone(), clock.clone()).with_store(store)
        };
        let engine = Settings::new(app.built_in_config(), VARIABLES.iter().chain(variables).copied())
            .and_then(|settings| Engine::inline(app, settings, services))
            .and_then(|engine| engine.check().map(|_| engine));
        let engine = engine.unwrap_or_else(|error| panic!("{error}"));
        engine.settings().queues().chain(engine.settings().failed_queues()).for_each(|url| queue.create(url));
        Self { engine, queue, records, clock }
    }

    /// Adds queues that your deployment has beside those of template.yaml. Sending to any other is refused.
    #[must_use]
    pub fn with_queues(self, names: &[&str]) -> Self {
        for name in names {
            self.queue.create(&self.engine.settings().queue(Some(name)).unwrap_or_else(|error| panic!("{error}")));
        }
        self
    }

    /// A dispatcher that only records, for testing a producer. See what it sent with [`TestQueue::pending`].
    pub fn recording(toml: &'static str) -> Self {
        Self::new(App::stateless().config(toml).extend(|_| {
            let forwarder: Forwarder = Arc::new(|_| Box::pin(async { Ok(()) }));
            Ok(Extension { forwarder: Some(forwarder), ..Extension::default() })
        }))
    }

    /// The engine, for the operator's tools and the worker.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// A dispatcher that sends to this queue.
    pub fn dispatcher(&self) -> Dispatcher {
        self.engine.dispatcher()
    }

    /// Prepares a job, as [`Dispatcher::dispatch`] does.
    pub fn dispatch(&self, job: impl Into<Dispatch>) -> Dispatch<Dispatcher> {
        self.dispatcher().dispatch(job)
    }

    /// Moves the clock forward, for the timeouts of running jobs too. Nothing starts until [`TestQueue::run`].
    pub fn advance(&self, by: Duration) {
        self.clock.advance(by);
    }

    /// Delivers everything that is due, follow-up jobs included, and gives each outcome.
    pub async fn run(&self) -> Vec<Report> {
        self.engine.admin().sweep(&[], Instant::now() + VISIBILITY).await;
        let mut reports = Vec::new();
        for _ in 0..MAX_BATCHES {
            let mut messages = Vec::new();
            for queue in self.job_queues() {
                if messages.is_empty() {
                    let poll = Poll::new(10, Duration::ZERO, VISIBILITY);
                    messages = self.queue.receive(&queue, poll).await.unwrap_or_default();
                }
            }
            if messages.is_empty() {
                return reports;
            }
            reports.extend(self.deliver(messages).await);
        }
        panic!("jobs kept coming back at once; does one snooze for no time?")
    }

    /// Runs, and moves the clock through every backoff and delay, until no job is left but paused ones. It never ends
    /// while a FIFO job is paused.
    pub async fn drain(&self) -> Vec<Report> {
        let mut reports = self.run().await;
        while let Some(next) = self.next_change() {
            self.advance(next.since(self.clock.now()));
            reports.extend(self.run().await);
        }
        reports
    }

    /// Delivers a message as if it were published to an SNS topic that invokes the function.
    pub async fn publish(&self, topic: &str, message: &str) -> Vec<Report> {
        let envelope = json!({ "Type": "Notification", "TopicArn": format!("arn:aws:sns:us-east-1:000000000000:{topic}"), "Message": message });
        self.deliver(vec![Message::new(uuid::Uuid::new_v4(), envelope.to_string(), self.clock.now(), Origin::Direct)])
            .await
    }

    /// Delivers the schedule's tick for an RFC 3339 time.
    pub async fn tick(&self, at: &str) -> Vec<Report> {
        let at = Time::parse(at).expect("write the time as 2027-01-04T10:00:00Z");
        self.deliver(self.engine.settings().schedule().firings(at, self.clock.now())).await
    }

    /// Moves what is in the failed queue to records, as the template's filing function does.
    pub async fn file_failed(&self) {
        let (queue, poll) = (
            self.engine.settings().failed_queue().expect("the kit sets one"),
            Poll::new(10, Duration::ZERO, VISIBILITY),
        );
        while let Ok(messages) = self.queue.receive(queue, poll).await
            && !messages.is_empty()
        {
            self.deliver(messages).await;
        }
    }

    /// The jobs of one type that are in the queues or are parked. In round-robin mode they are in the store instead.
    pub fn pending<J: Job>(&self) -> Vec<J> {
        let described = self.messages().into_iter().map(|message| self.engine.inspect(self.with_payload(message)));
        described
            .filter(|found| found.job.as_deref() == Some(J::NAME))
            .filter_map(|found| read_data(&found.data?.to_string(), None).ok())
            .collect()
    }

    /// Every message that is in the queues or is parked, due or not.
    pub fn messages(&self) -> Vec<Message> {
        let queued = self.job_queues().into_iter().flat_map(|queue| self.queue.messages(&queue));
        queued.map(|(message, _)| message).chain(self.parked()).collect()
    }

    /// Every message in the failed queue.
    pub fn failed(&self) -> Vec<Message> {
        let queue = self.engine.settings().failed_queue().expect("the kit sets one");
        self.queue.messages(queue).into_iter().map(|(message, _)| message).collect()
    }

    /// The message with its whole body, if that went to the bucket.
    fn with_payload(&self, message: Message) -> Message {
        let resources = self.engine.resources();
        let Some(pointer) = Pointer::of(&resources.read(message.clone())) else { return message };
        // The bucket is in memory, so its answer is ready at once.
        match resources.get_payload(&pointer, RetryBudget::tries(1, Duration::ZERO)).now_or_never() {
            Some(Ok(body)) => Message { body, ..message },
            _ => message,
        }
    }

    fn job_queues(&self) -> Vec<QueueUrl> {
        self.queue.queues().into_iter().filter(|queue| Ok(queue) != self.engine.settings().failed_queue()).collect()
    }

    /// When a message next becomes visible, or parked jobs need their next sweep.
    fn next_change(&self) -> Option<Time> {
        let sweep = self.has_parked().then(|| self.clock.now() + HORIZON);
        self.job_queues().iter().filter_map(|queue| self.queue.next_visible(queue)).chain(sweep).min()
    }

    async fn deliver(&self, messages: Vec<Message>) -> Vec<Report> {
        let answer = self.engine.run_batch(messages.clone(), None, None).await;
        for receipt in
            messages.iter().filter(|message| !answer.unacknowledged.contains(&message.id)).filter_map(Message::receipt)
        {
            self.queue.delete(&receipt.queue, &[receipt]).await;
        }
        answer.reports().collect()
    }
}

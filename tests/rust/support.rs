//! A test queue whose jobs do as their data says, and note each start.

use std::sync::Arc;
use std::time::Duration;

use lambda_jobs::admin::{Admin, Filter};
use lambda_jobs::testing::TestQueue;
use lambda_jobs::{
    App, Context, Dispatch, DispatchError, Dispatched, Dispatcher, Error, JobError, JobResult, Message, Outcome, Report,
};
use parking_lot::Mutex;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tokio::time::Instant;

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

pub struct Bench {
    pub queue: TestQueue,
    starts: Arc<Mutex<Vec<Start>>>,
}

struct Start {
    data: Value,
    cx: Context,
    at: Instant,
}

impl Bench {
    /// The jobs are `job` and `other`.
    pub fn new(toml: &str) -> Self {
        Self::with(toml, &["job", "other"], &[])
    }

    pub fn with(toml: &str, names: &[&str], variables: &[(&str, &str)]) -> Self {
        let starts = Arc::<Mutex<Vec<_>>>::default();
        let app = App::stateless().config(toml.to_owned().leak()).extend(lambda_jobs_laravel::extension);
        let app = names.iter().fold(app, |app, name| {
            let starts = starts.clone();
            app.untyped(*name, move |data, cx| {
                starts.lock().push(Start { data: data.clone(), cx: cx.clone(), at: Instant::now() });
                obey(data, cx)
            })
        });
        Self {
            queue: TestQueue::with_variables(app, variables).with_queues(&["high", "low", "raw-1", "source"]),
            starts,
        }
    }

    pub fn admin(&self) -> Admin {
        self.queue.engine().admin()
    }

    pub fn send(&self, data: Value) -> Dispatch<Dispatcher> {
        self.queue.dispatch(Dispatch::named("job", data))
    }

    /// Sends `count` jobs with this data, each with its number as `n`.
    pub async fn send_many(&self, count: u64, data: Value) {
        let jobs = (0..count).map(|n| {
            let mut data = data.clone();
            data["n"] = json!(n);
            Dispatch::named("job", data)
        });
        assert!(self.queue.dispatcher().dispatch_all(jobs).await.iter().all(Result::is_ok));
    }

    pub fn send_body(&self, body: impl ToString) -> Dispatch<Dispatcher> {
        self.queue.dispatch(Dispatch::plain(body.to_string()))
    }

    pub async fn run(&self) -> Vec<Outcome> {
        outcomes(&self.queue.run().await)
    }

    pub async fn drain(&self) -> Vec<Outcome> {
        outcomes(&self.queue.drain().await)
    }

    pub fn data(&self) -> Vec<Value> {
        self.starts.lock().iter().map(|start| start.data.clone()).collect()
    }

    pub fn contexts(&self) -> Vec<Context> {
        self.starts.lock().iter().map(|start| start.cx.clone()).collect()
    }

    /// The most jobs that ran at once, of those that `is_counted` takes. Each must have slept as its data says.
    pub fn most_at_once(&self, is_counted: impl Fn(&Context) -> bool) -> usize {
        let starts = self.starts.lock();
        let span = |start: &Start| start.at..start.at + start.data["sleep"].as_u64().unwrap() as u32 * SECOND;
        let spans: Vec<_> = starts.iter().filter(|start| is_counted(&start.cx)).map(span).collect();
        spans.iter().map(|span| spans.iter().filter(|other| other.contains(&span.start)).count()).max().unwrap()
    }

    /// The `n` in the data of each job that has started.
    pub fn order(&self) -> Vec<u64> {
        self.data().iter().map(|data| data["n"].as_u64().unwrap()).collect()
    }
}

impl Drop for Bench {
    /// A context keeps its engine alive, and the engine's handlers keep the contexts.
    fn drop(&mut self) {
        self.starts.lock().clear();
    }
}

async fn obey(data: Value, cx: Context) -> JobResult {
    if let Some(seconds) = data["sleep"].as_u64() {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
    match data["then"].as_str().filter(|_| data["times"].as_u64().is_none_or(|times| u64::from(cx.attempt()) <= times))
    {
        Some("fail") => Err(JobError::retry(data["reason"].as_str().unwrap_or("told to fail"))),
        Some("fatal") => Err(JobError::fatal(data["reason"].as_str().unwrap_or("told to give up"))),
        Some("cancel") => Err(JobError::cancel("told to cancel")),
        Some("snooze") => Err(JobError::snooze(HOUR)),
        Some("panic") => panic!("told to panic"),
        Some(then @ ("follow" | "loop")) => {
            let next = if then == "loop" { Dispatch::named("job", &data) } else { Dispatch::named("other", json!({})) };
            cx.dispatcher().dispatch(next).await?;
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Sends back the failed jobs that the filter takes, and answers for each.
pub async fn retry_all(queue: &TestQueue, filter: Filter) -> Vec<Result<(), Error>> {
    let (mut pass, mut results) = (queue.engine().admin().failed_jobs(filter).unwrap().without_bodies(), Vec::new());
    while let Some(jobs) = pass.next().await.unwrap() {
        results.extend(pass.retry(&jobs, None).await);
    }
    results
}

pub fn outcomes(reports: &[Report]) -> Vec<Outcome> {
    reports.iter().map(|report| report.outcome).collect()
}

pub fn history(message: &Message) -> Value {
    serde_json::from_str(&message.attributes[lambda_jobs::RETRY_STATE_ATTRIBUTE].value).unwrap()
}

/// For futures inside a property test.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap().block_on(future)
}

/// The same cases on every run. `PROPTEST_CASES` sets how many.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in: {text}");
}

#[track_caller]
pub fn sent_id(result: Result<Dispatched, DispatchError>) -> String {
    let Ok(Dispatched::Sent { id }) = result else { panic!("not sent: {result:?}") };
    id
}

//! One world: a producer, the minute tick, perhaps an operator, and either Lambda's pollers or workers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lambda_jobs::ports::{Poll, Queue, QueueUrl, Turns};
use lambda_jobs::{BatchResult, Dispatched, Message, Time, Worker};
use tokio::time::{Instant, sleep, timeout};

use super::faults::Outside;
use super::ledger::Counts;
use super::operator;
use super::plan::{Kind, POLICIES, Plan};
use super::process::{Process, QUEUES};
use crate::support::{HOUR, MINUTE, SECOND};

/// As in template.yaml.
const TIMEOUT: Duration = Duration::from_secs(30);
const VISIBILITY: Duration = Duration::from_mins(4);
const MINUTES_WITH_FIRINGS: u32 = 5;

/// A deliberate fault, which the ledger is not told of and must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// The mapping deletes the records that are reported as failed.
    IgnoreReportedFailures,
    /// The store grants every lease.
    GrantEveryLease,
    /// Sweeps stop for two hours, once jobs have been parked.
    StopSweeping,
    /// The functions obey no pause or cancel.
    IgnoreRules,
    /// The app runs under these `[defaults]`.
    Defaults(&'static str),
}

pub struct World {
    pub outside: Arc<Outside>,
    toml: String,
    has_workers: bool,
    sabotage: Option<Sabotage>,
}

/// Gives the broken promises, and how often each fault and ending occurred.
pub async fn simulate(seed: u64, jobs: usize, sabotage: Option<Sabotage>) -> (Vec<String>, Counts) {
    fastrand::seed(seed);
    let world = World::new(seed, sabotage);
    let queues = QUEUES.map(|url| url.parse::<QueueUrl>().unwrap());
    let emptied = async {
        tokio::join!(world.produce(jobs), world.fire_schedule(), world.operate());
        world.wait_until_empty(&queues).await;
    };
    let ended = tokio::select! {
        biased;
        ended = timeout(15 * 24 * HOUR, emptied) => ended,
        () = world.consume_all(&queues) => unreachable!("consumers never end"),
        () = world.sweep_each_minute(&queues) => unreachable!("ticks never end"),
    };
    let mut ledger = world.outside.ledger.lock();
    ledger.broken.extend(ended.err().map(|_| "jobs still circle after 15 days".into()));
    ledger.close();
    (ledger.broken.clone(), ledger.counts.clone())
}

impl World {
    /// The periods have no common factor, so every combination comes up.
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let outside =
            Outside::new([0.0, 0.02, 0.005, 0.05][seed as usize % 4], sabotage == Some(Sabotage::GrantEveryLease));
        let mode = if seed % 3 == 2 { "round-robin" } else { "sqs" };
        let defaults = if let Some(Sabotage::Defaults(defaults)) = sabotage { defaults } else { "" };
        let toml = format!("concurrency = 4\nfairness.mode = '{mode}'\ndefaults = {{ {defaults} }}\n{POLICIES}");
        outside.ledger.lock().skew = if seed % 5 < 2 { Duration::ZERO } else { 2 * SECOND };
        outside.ledger.lock().is_calm = outside.chance == 0.0;
        outside.ledger.lock().has_records = seed % 11 < 9;
        outside.ledger.lock().has_operator =
            (seed % 11 < 9 && seed % 13 >= 9) || sabotage == Some(Sabotage::IgnoreRules);
        Self { outside, toml, has_workers: seed % 7 >= 5, sabotage }
    }

    pub fn start_process(&self) -> Process {
        let control = self.sabotage != Some(Sabotage::IgnoreRules);
        Process::start(&self.outside, &format!("control = {control}\n{}", self.toml))
    }

    async fn operate(&self) {
        if self.outside.ledger.lock().has_operator {
            let (admin, outside) = (Process::start(&self.outside, &self.toml).engine.admin(), &self.outside);
            tokio::join!(operator::pause_and_resume(&admin, outside), operator::cancel_some(&admin, outside));
        }
    }

    async fn produce(&self, jobs: usize) {
        let (dispatcher, outside) = (self.start_process().engine.dispatcher(), &self.outside);
        for first in (0..jobs).step_by(25) {
            let mut numbered = Vec::new();
            for number in first..jobs.min(first + 25) {
                let plan = Plan::random(outside.chance > 0.0, outside.ledger.lock().has_records);
                numbered
                    .extend((0..if plan.kind == Kind::Once { 2 } else { 1 }).map(|_| (number, plan.dispatch(number))));
                outside.ledger.lock().dispatching(plan, outside.clock.now());
            }
            let (numbers, requests): (Vec<_>, Vec<_>) = numbered.into_iter().unzip();
            let mut results: Vec<_> = numbers.into_iter().zip(dispatcher.dispatch_all(requests).await).collect();
            // A duplicate may name a job that comes after it in the same call.
            results.sort_by_key(|(_, result)| matches!(result, Ok(Dispatched::Duplicate { .. })));
            for (number, result) in results {
                match result {
                    Ok(Dispatched::Sent { id }) => outside.ledger.lock().confirmed(number, id, outside.clock.now()),
                    Ok(Dispatched::Duplicate { of }) => outside.ledger.lock().dropped(number, &of),
                    Err(_) => {}
                }
            }
            sleep(SECOND * fastrand::u32(..20)).await;
        }
    }

    /// Delivers each minute's tick twice, a moment apart.
    async fn fire_schedule(&self) {
        let began = self.outside.clock.now();
        let deliver = async |minute: u32| {
            sleep(minute * MINUTE + Duration::from_millis(fastrand::u64(..400))).await;
            while !self.tick(began + minute * MINUTE).await {
                sleep(MINUTE).await;
            }
        };
        join_all((0..MINUTES_WITH_FIRINGS).chain(0..MINUTES_WITH_FIRINGS).map(deliver)).await;
    }

    /// Tells whether the invocation succeeded. If not, Lambda retries it.
    async fn tick(&self, at: Time) -> bool {
        let process = self.start_process();
        let firings = process.engine.settings().schedule().firings(at, process.engine.now());
        self.outside.ledger.lock().firing_due(&firings[0].id);
        self.invoke(&process, firings).await.is_some_and(|result| result.unacknowledged.is_empty())
    }

    pub async fn sweep_each_minute(&self, queues: &[QueueUrl]) {
        let admin = self.start_process().engine.admin();
        loop {
            let is_doomed = fastrand::f64() < 3.0 * self.outside.chance;
            let lifetime = if is_doomed { Duration::from_millis(fastrand::u64(..120)) } else { TIMEOUT };
            if timeout(lifetime, admin.sweep(queues, Instant::now() + TIMEOUT * 9 / 10)).await.is_err() {
                self.outside.ledger.lock().count("fault: a sweep was killed");
            }
            let stops = self.sabotage == Some(Sabotage::StopSweeping) && self.outside.age() < HOUR;
            sleep(if stops { 2 * HOUR } else { MINUTE }).await;
        }
    }

    async fn wait_until_empty(&self, queues: &[QueueUrl]) {
        loop {
            sleep(MINUTE).await;
            let is_empty = self.jobs_left(queues).await == 0;
            if is_empty || (self.sabotage.is_none() && !self.outside.ledger.lock().broken.is_empty()) {
                return;
            }
        }
    }

    /// In the queues, in the store and parked.
    pub async fn jobs_left(&self, queues: &[QueueUrl]) -> u64 {
        let outside = &self.outside;
        let stored = outside.store.backlog("lambda-jobs:turns:{0/jobs}", 1, outside.clock.now()).await.unwrap();
        let mut left = stored.waiting + stored.leased + stored.delayed + outside.check_parked() as u64;
        for queue in queues {
            left += outside.sqs.describe(queue).await.unwrap().total();
        }
        left
    }

    pub async fn consume_all(&self, queues: &[QueueUrl]) {
        join_all(queues.iter().cycle().take(if self.has_workers { 4 } else { 6 }).map(|queue| self.consume(queue)))
            .await;
    }

    async fn consume(&self, queue: &QueueUrl) {
        loop {
            if self.has_workers { self.work(queue).await } else { self.poll(queue).await }
        }
    }

    /// One worker, until it is killed, told to stop, or gives up.
    async fn work(&self, queue: &QueueUrl) {
        let Process { engine, killed } = self.start_process();
        let mut worker = Worker::new(engine);
        worker.queues = vec![queue.clone()];
        // Trouble is likeliest while there are many jobs about.
        let trouble = async |fault| {
            while !self.outside.strikes(fault) {
                sleep(4 * SECOND + self.outside.age() / 10).await;
            }
        };
        tokio::select! {
            biased;
            () = killed.notified() => self.outside.ledger.lock().count("fault: a job killed its process"),
            () = trouble("fault: killed from outside") => {}
            _ = worker.run_until(trouble("fault: a worker was stopped")) => {}
        }
        sleep(SECOND).await;
    }

    /// Lambda's poller for one process, until that dies.
    pub async fn poll(&self, queue: &QueueUrl) {
        let (process, mut idle) = (self.start_process(), SECOND);
        loop {
            let poll = Poll::new(fastrand::usize(3..=10), Duration::ZERO, VISIBILITY);
            let messages = self.outside.receive(queue, poll).await.unwrap_or_default();
            if messages.is_empty() {
                sleep(idle).await;
                idle = (idle * 2).min(5 * MINUTE);
                continue;
            }
            idle = SECOND;
            if self.outside.strikes("fault: throttled") {
                continue;
            }
            let Some(result) = self.invoke(&process, messages.clone()).await else { return };
            let deletes_all = self.sabotage == Some(Sabotage::IgnoreReportedFailures);
            let done = messages.iter().filter(|message| deletes_all || !result.unacknowledged.contains(&message.id));
            self.outside.delete(queue, &done.filter_map(Message::receipt).collect::<Vec<_>>()).await;
        }
    }

    /// `None` if the process died.
    async fn invoke(&self, process: &Process, messages: Vec<Message>) -> Option<BatchResult> {
        let (is_doomed, began) = (fastrand::f64() < 3.0 * self.outside.chance, Instant::now());
        let doom = async {
            sleep(Duration::from_millis(fastrand::u64(..200))).await;
            !self.outside.is_calm()
        };
        let result = tokio::select! {
            biased;
            () = process.killed.notified() => Err("fault: a job killed its process"),
            true = doom, if is_doomed => Err("fault: killed from outside"),
            result = process.engine.run_batch(messages, Some(TIMEOUT), None) => Ok(result),
        };
        if began.elapsed() >= TIMEOUT {
            self.outside.ledger.lock().broken.push("an answer came after the deadline".into());
        }
        result.map_err(|fault| self.outside.ledger.lock().count(fault)).ok()
    }
}

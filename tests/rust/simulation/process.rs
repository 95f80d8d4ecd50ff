//! One process of the app: its engine, and jobs that tell the ledger what they do.

use std::sync::Arc;
use std::time::Duration;

use lambda_jobs::{App, Clock, Context, Engine, JobError, JobResult, Services, Settings, Time};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::faults::Outside;
use super::ledger::COMPLETED;
use super::plan::{Conduct, Kind, SNOOZE, Unique};

pub const QUEUES: [&str; 2] = ["http://127.0.0.1/0/jobs", "http://127.0.0.1/0/jobs.fifo"];

pub const FAILED_QUEUE: &str = "http://127.0.0.1/0/failed";

pub struct Process {
    pub engine: Engine,
    /// Notified by a job that kills the process.
    pub killed: Arc<Notify>,
}

#[derive(Clone)]
pub struct State {
    pub outside: Arc<Outside>,
    killed: Arc<Notify>,
}

impl Process {
    /// Its clock is off by up to half of the world's skew.
    pub fn start(outside: &Arc<Outside>, toml: &str) -> Self {
        let killed = Arc::new(Notify::new());
        let state = State { outside: outside.clone(), killed: killed.clone() };
        let app = App::new(move || std::future::ready(Ok::<_, String>(state.clone())));
        let app = app.job(|Unique(number), cx| job(number, cx)).untyped("task", |_, cx| task(cx));
        let app = Kind::UNTYPED
            .into_iter()
            .fold(app, |app, kind| app.untyped(kind.name(), |number, cx| job(number.as_u64().unwrap() as usize, cx)));
        let app = super::flows::add_jobs(app);
        let variables = [("JOBS_QUEUE_URL", QUEUES[0]), ("JOBS_FAILED_QUEUE_URL", FAILED_QUEUE)];
        let skew = outside.ledger.lock().skew;
        let clock =
            Clock::movable(Time(outside.clock.now().0 - (skew / 2).as_millis() as u64) + skew.mul_f64(fastrand::f64()));
        let mut services = Services::new(outside.clone(), clock).with_store(outside.clone());
        if outside.ledger.lock().has_records {
            services.records = Some(outside.clone());
        }
        Self { engine: Engine::inline(app, Settings::new(toml, variables).unwrap(), services).unwrap(), killed }
    }
}

/// Tells the ledger when a run ends, however it ends.
struct Running<'a> {
    number: usize,
    outside: &'a Outside,
    /// When a job that hangs reaches its timeout.
    fails_at: Option<Time>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut ledger = self.outside.ledger.lock();
        ledger.stopped(self.number);
        if let Some(at) = self.fails_at.filter(|at| self.outside.clock.now() >= *at) {
            ledger.failed(self.number, at);
        }
    }
}

async fn job(number: usize, cx: Context<State>) -> JobResult {
    let State { outside, killed } = cx.state();
    let (conduct, run) = outside.ledger.lock().started(number, cx.attempt(), outside.clock.now());
    let fails_at = (conduct == Conduct::Hang).then(|| outside.clock.now() + Duration::from_millis(2990));
    let _running = Running { number, outside, fails_at };
    // Limited jobs take long enough to meet each other.
    let longest = if cx.name() == Kind::Limited.name() { 1500 } else { 40 };
    sleep(Duration::from_millis(fastrand::u64(..longest))).await;
    if conduct == Conduct::KillProcess {
        killed.notify_one();
    }
    if matches!(conduct, Conduct::Hang | Conduct::KillProcess) {
        return std::future::pending().await;
    }
    let (mut ledger, now) = (outside.ledger.lock(), outside.clock.now());
    match conduct {
        Conduct::Fatal => Err(JobError::fatal("planned")),
        Conduct::Cancel => {
            ledger.ended(number, "ended: cancelled");
            Err(JobError::cancel("planned"))
        }
        Conduct::SnoozeOnce if run == 1 => {
            ledger.snoozed(number, now);
            Err(JobError::snooze(SNOOZE))
        }
        _ if conduct == Conduct::AlwaysFail || (conduct == Conduct::FailTwice && run <= 2) => {
            ledger.failed(number, now);
            Err(JobError::retry("planned"))
        }
        _ => {
            ledger.ended(number, COMPLETED);
            Ok(())
        }
    }
}

async fn task(cx: Context<State>) -> JobResult {
    sleep(Duration::from_millis(fastrand::u64(..200))).await;
    cx.state().outside.ledger.lock().firing_completed(cx.id());
    Ok(())
}

//! One delivery's time in a lane, from its admission to its end.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use tokio::time::Instant;

use super::load::{Calls, Loaded};
use super::permit::Permits;
use super::result::{IdLock, RunEnd, RunResult, Timing};
use super::source::Mode;
use super::time_budget::TimeBudget;
use crate::app::{RunScope, Stage, StopCause};
use crate::client::Resources;
use crate::telemetry::spans;
use crate::text;
use crate::wire::Delivery;

pub(super) const NO_TIME_TO_START: RunResult = RunResult::Released("too little time was left to start it");

pub(crate) struct Run {
    pub scope: Arc<RunScope>,
    pub budget: TimeBudget,
    pub permits: Permits,
    pub(super) mode: Mode,
    pub(super) calls: Option<Box<Calls>>,
    /// It has been received often, and later messages of its FIFO group were received with it.
    pub(super) holds_up_group: AtomicBool,
}

impl Run {
    pub(super) fn new(loaded: Loaded, resources: Arc<Resources>, budget: TimeBudget, mode: Mode) -> Self {
        let Loaded { delivery, calls } = loaded;
        let budget = calls.as_ref().map_or(budget, |calls| budget.less(calls.fetch_time));
        let scope = Arc::new(RunScope::new(delivery, resources, budget.cutoff()));
        Self { scope, budget, permits: Permits::default(), mode, calls, holds_up_group: AtomicBool::new(false) }
    }

    pub fn delivery(&self) -> &Delivery {
        &self.scope.delivery
    }

    pub fn resources(&self) -> &Resources {
        &self.scope.resources
    }

    /// Does `work` until it ends, panics or is stopped. Then the gates free what they can.
    pub(super) async fn supervise(&self, work: impl Future<Output = RunResult>) -> RunEnd {
        self.scope.is_in_lane.store(true, Ordering::Release);
        // The panic boundary is outermost, because dropping a stopped job runs its code too.
        let worked = AssertUnwindSafe(self.unless_stopped(work)).catch_unwind().await;
        self.scope.is_in_lane.store(false, Ordering::Release);
        let is_blocked = self.scope.threads.is_busy();
        let was_stopped = !matches!(worked, Ok(Some(_))) && self.scope.stopped().is_some();
        let end = match (worked, was_stopped) {
            (Ok(Some(result)), _) => self.end(result, Instant::now(), is_blocked),
            (Err(panic), false) => {
                let result = RunResult::Errored { reason: text::panic_text(&*panic), wait: None };
                self.end(result, Instant::now(), is_blocked)
            }
            (Ok(None), _) | (Err(_), true) => self.end_by_stop(is_blocked),
        };
        if let RunResult::Errored { reason, .. } | RunResult::Fatal(reason) = &end.result {
            spans::mark_failed(reason);
        }
        if !was_stopped && !is_blocked && !self.permits.is_empty() {
            self.unless_stopped(Box::pin(self.permits.after_run(&end))).await;
        }
        end
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.scope.wait_for_stop() => None,
        }
    }

    /// How a run that was stopped has ended. It costs a try only if the job had all the time that it could expect.
    pub(super) fn end_by_stop(&self, is_blocked: bool) -> RunEnd {
        let stop = self.scope.stopped();
        let stopped_at = stop.map_or_else(Instant::now, |stop| stop.at);
        let result = match stop.map(|stop| &stop.cause) {
            Some(StopCause::HandedBack(reason)) => RunResult::Released(reason),
            Some(StopCause::Refused(refusal)) => (*refusal).into(),
            Some(StopCause::Unavailable(error)) => RunResult::Unavailable(error.to_string()),
            Some(StopCause::Suspended(suspension)) => RunResult::Suspended(suspension.clone()),
            _ if self.scope.has_progressed() => {
                RunResult::Released("it ran out of time after saving a step, and goes on")
            }
            Some(StopCause::OutOfTime) | None => self.out_of_time(stopped_at),
        };
        self.end(result, stopped_at, is_blocked)
    }

    fn out_of_time(&self, stopped_at: Instant) -> RunResult {
        let errored = |reason: String| RunResult::Errored { reason, wait: None };
        match self.scope.stage() {
            Stage::Waiting => NO_TIME_TO_START,
            Stage::BuildingState { .. } => RunResult::Unavailable(
                "the app's state was not built in time; check what it connects to, or raise `state_timeout`".into(),
            ),
            Stage::Started { .. } if self.scope.times_out_at().is_some_and(|at| at <= stopped_at) => {
                let timeout = self.delivery().policy.timeout.unwrap_or_default();
                errored(format!("timed out after {}", humantime::format_duration(timeout)))
            }
            Stage::Started { at, .. } if self.budget.had_nearly_all(at + self.scope.threads.time_queued()) => errored(
                "timed out: it had the whole invocation; raise `Timeout` in template.yaml, or use a worker".into(),
            ),
            Stage::Started { .. } => RunResult::Released("it started late or waited for a core, and was cut off"),
        }
    }

    fn end(&self, result: RunResult, ended_at: Instant, is_blocked: bool) -> RunEnd {
        let timing = match self.scope.stage() {
            Stage::Started { at, waited } => Some(Timing { waited, ran: ended_at - at }),
            Stage::Waiting | Stage::BuildingState { .. } => None,
        };
        let id_lock = match self.scope.held_id() {
            Some(_) => IdLock::Held,
            None if self.scope.has_id_record() => IdLock::Refused,
            None => IdLock::NotAsked,
        };
        // Where receives stand in for tries, nothing can carry the doubt.
        let is_in_doubt = self.scope.is_in_doubt() && self.delivery().return_path.counts_exactly();
        let result = match result {
            RunResult::Errored { reason, .. } if is_in_doubt => {
                RunResult::held(format!("its app is asked what became of it ({reason})"))
            }
            result => result,
        };
        RunEnd { result, timing, is_blocked, id_lock, has_progressed: self.scope.has_progressed(), is_in_doubt }
    }

    /// The span that everything logged about this job belongs to.
    pub(super) fn span(&self, request_id: Option<&str>) -> tracing::Span {
        let delivery = self.delivery();
        // At ERROR level, so that the fields stay on whatever lines the log level lets through.
        let span = tracing::error_span!(
            "job",
            job = delivery.name().map(text::name).as_deref(),
            id = delivery.id(),
            attempt = delivery.attempt(),
            tenant = delivery.tenant().map(text::name).as_deref(),
            trace_id = delivery.trace().map(|trace| trace.id()),
            request_id,
        );
        spans::join_producer(&span, delivery);
        span
    }
}

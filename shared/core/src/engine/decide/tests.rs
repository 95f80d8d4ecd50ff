//! `decide`, as a table: a delivery and its result, and the decision in words.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::super::result::RunResult::{self, *};
use super::super::result::{Hold, IdLock, RunEnd, Timing};
use super::{Decision, Effect, decide};
use crate::job::{OnExpiry, Policy};
use crate::time::Time;
use crate::wire::{
    Appointment, Decoded, Delivery, Line, Message, Origin, RETRY_STATE_ATTRIBUTE, Receipt, RetryState, Suspension,
};

const NOW: Time = Time(1_800_000_000_000);
const DAY: Duration = Duration::from_hours(24);

/// A delivery, and whether its handler started.
struct Given {
    message: Message,
    policy: Policy,
    has_records: bool,
    can_read_records: bool,
    has_started: bool,
    id_lock: IdLock,
    has_progressed: bool,
    jitter: f64,
}

fn from(origin: Origin) -> Given {
    Given {
        message: Message::new("id", "{}", NOW, origin),
        policy: Policy::new(),
        has_records: false,
        can_read_records: true,
        has_started: true,
        id_lock: IdLock::NotAsked,
        has_progressed: false,
        jitter: 0.0,
    }
}

fn on_queue(name: &str) -> Given {
    from(Origin::Queue(Receipt::new(format!("http://127.0.0.1/0/{name}").parse().unwrap(), "handle", NOW)))
}

fn standard() -> Given {
    on_queue("jobs")
}

fn fifo() -> Given {
    on_queue("jobs.fifo")
}

fn direct() -> Given {
    from(Origin::Direct)
}

fn pushed() -> Given {
    from(Origin::Pushed("jobs".into()))
}

impl Given {
    fn state(mut self, state: Value) -> Self {
        self.message.attributes.insert(RETRY_STATE_ATTRIBUTE.into(), state.to_string().into());
        self
    }

    fn receives(mut self, receives: u32) -> Self {
        self.message.receives = receives;
        self
    }

    fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    fn records(self) -> Self {
        Self { has_records: true, ..self }
    }

    fn unreadable_records(self) -> Self {
        Self { can_read_records: false, ..self.records() }
    }

    fn unstarted(self) -> Self {
        Self { has_started: false, ..self }
    }

    fn locked(self) -> Self {
        Self { id_lock: IdLock::Held, ..self.records() }
    }

    fn progressed(self) -> Self {
        Self { has_progressed: true, ..self.locked() }
    }

    fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    fn decide(self, result: RunResult) -> Decision {
        let mut delivery = Delivery::new(self.message, Ok(Decoded::new("job", "{}")), Arc::new(self.policy));
        delivery.has_records = self.has_records;
        if self.has_records && self.can_read_records {
            delivery.use_records(None);
        }
        let timing = self.has_started.then_some(Timing { waited: Duration::ZERO, ran: Duration::ZERO });
        decide(
            &delivery,
            &RunEnd {
                result,
                timing,
                is_blocked: false,
                id_lock: self.id_lock,
                has_progressed: self.has_progressed,
                is_in_doubt: false,
            },
            NOW,
            self.jitter,
        )
    }
}

fn errored() -> RunResult {
    Errored { reason: "declined".into(), wait: None }
}

fn held(free_in: Option<u64>) -> RunResult {
    Held { reason: "full".into(), hold: free_in.map(Duration::from_secs).map_or(Hold::Unknown, Hold::FreeIn) }
}

fn in_line() -> RunResult {
    let line = Box::new(Line::for_limit("limit".into(), 1));
    Held { reason: "full".into(), hold: Hold::InLine { line, keeps_wake: false } }
}

fn paused() -> RunResult {
    Held { reason: "paused".into(), hold: Hold::Paused(Box::new(Line::for_pause("pause", 0))) }
}

fn appointed(wait: Duration) -> RunResult {
    Held {
        reason: "full".into(),
        hold: Hold::Appointment(Box::new(Appointment { rate: "rate".into(), at: NOW + wait })),
    }
}

fn suspended(wait: Duration, signals: &[&str]) -> RunResult {
    let signals = signals.iter().map(ToString::to_string).collect();
    Suspended(Box::new(Suspension { until: NOW + wait, signals, reason: "it waits".into() }))
}

fn in_words(decision: &Decision) -> String {
    let seconds = |at: Time| at.since(NOW).as_secs_f64();
    let mut words = vec![decision.outcome.as_str().to_owned()];
    words.extend(decision.effects.iter().map(|effect| match effect {
        Effect::SendCopy(state) => format!("copy in {}s", seconds(state.due.unwrap())),
        Effect::Park(state) if state.line.is_some() => "park in line".into(),
        Effect::Park(state) => format!("park for {}s", seconds(state.due.unwrap())),
        Effect::ParkForSignal(state, _) => format!("park for a signal or {}s", seconds(state.due.unwrap())),
        Effect::SetVisibility(due) => format!("hide for {}s", seconds(*due)),
        Effect::SaveState(state) => format!("save {} failures", state.failures),
        Effect::DeadLetter { tries } => format!("dead letter after {tries}"),
        Effect::Track => "track".into(),
        Effect::Unlock => "unlock".into(),
        Effect::End => "end".into(),
    }));
    words.push(if decision.acknowledge { "ack" } else { "keep" }.into());
    words.join(", ")
}

#[test]
fn each_result_gets_its_outcome_and_effects() {
    const WAITS: &[Duration] = &[Duration::from_secs(3), Duration::from_secs(7)];
    let failures = |count: u32| standard().state(json!({ "failures": count }));
    let holds = |count: u32| standard().state(json!({ "holds": count }));
    let keeps_expired = || standard().policy(Policy::new().on_expiry(OnExpiry::Fail));
    let table = [
        (standard(), Completed, "completed, ack"),
        (standard(), Cancelled("why".into()), "cancelled, ack"),
        (standard().unstarted(), Expired, "expired, ack"),
        (keeps_expired().unstarted(), Expired, "expired, dead letter after 0, ack"),
        (standard(), Fatal("why".into()), "failed, dead letter after 1, ack"),
        // Tries and backoff.
        (standard(), errored(), "retried, copy in 10s, ack"),
        (standard().jitter(1.0), errored(), "retried, copy in 7.5s, ack"),
        (failures(3), errored(), "retried, copy in 80s, ack"),
        (failures(8), errored(), "retried, copy in 2560s, ack"),
        (failures(9), errored(), "failed, dead letter after 10, ack"),
        (failures(50).policy(Policy::new().tries(99)), errored(), "retried, copy in 3600s, ack"),
        (failures(5).policy(Policy::new().backoff(WAITS)).jitter(1.0), errored(), "retried, copy in 7s, ack"),
        (standard(), Errored { reason: "busy".into(), wait: Some(DAY) }, "retried, copy in 86400s, ack"),
        (standard().receives(15), errored(), "retried, copy in 10s, ack"),
        // Ids and steps.
        (standard().locked(), Completed, "completed, end, ack"),
        (standard().locked(), Fatal("why".into()), "failed, dead letter after 1, end, ack"),
        (standard().policy(Policy { has_failure_handler: true, ..Policy::new() }), Expired, "expired, end, ack"),
        (failures(9).progressed(), errored(), "retried, copy in 10s, unlock, ack"),
        (
            standard().state(json!({ "first_due": 0 })).progressed(),
            Released("cut off"),
            "released, copy in 0s, unlock, ack",
        ),
        (standard().locked(), suspended(DAY, &[]), "postponed, park for 86400s, unlock, ack"),
        (standard().locked(), suspended(99 * DAY, &["a"]), "postponed, park for a signal or 2592000s, unlock, ack"),
        (standard().locked(), suspended(Duration::from_secs(5), &["a"]), "postponed, copy in 5s, unlock, ack"),
        (fifo().locked(), suspended(DAY, &[]), "postponed, hide for 86400s, save 0 failures, unlock, keep"),
        // Waits that cost no try.
        (failures(9), Snoozed(DAY), "postponed, copy in 86400s, ack"),
        (standard(), Snoozed(30 * DAY), "failed, dead letter after 1, ack"),
        (standard().state(json!({ "first_due": 0 })), Snoozed(DAY), "failed, dead letter after 1, ack"),
        (
            standard().state(json!({ "first_due": 0, "first_sent": NOW })),
            Snoozed(DAY),
            "postponed, copy in 86400s, ack",
        ),
        (standard().unstarted(), NotDue(NOW + DAY), "postponed, copy in 86400s, ack"),
        (standard().unstarted(), held(None), "postponed, copy in 1s, ack"),
        (holds(2).unstarted(), held(None), "postponed, copy in 2.25s, ack"),
        (holds(99).unstarted(), held(None), "postponed, copy in 300s, ack"),
        (standard().unstarted().jitter(1.0), held(Some(40)), "postponed, copy in 40s, ack"),
        (holds(99).unstarted().jitter(1.0), held(Some(40)), "postponed, copy in 265s, ack"),
        (holds(2).unstarted(), Unavailable("down".into()), "postponed, copy in 2.25s, ack"),
        (failures(9), Released("late"), "released, copy in 0s, ack"),
        // With records, long waits and lines are parked.
        (standard().records(), errored(), "retried, copy in 10s, ack"),
        (failures(8).records(), errored(), "retried, park for 2560s, ack"),
        (standard().records().unstarted(), NotDue(NOW + DAY), "postponed, park for 86400s, ack"),
        (standard().records().unstarted(), in_line(), "postponed, park in line, ack"),
        (standard().unstarted(), in_line(), "postponed, copy in 1s, ack"),
        (holds(9).records().unstarted().jitter(1.0), appointed(DAY / 96), "postponed, copy in 900s, ack"),
        (standard().records().unstarted(), appointed(DAY), "postponed, park for 86400s, ack"),
        (standard().records().unstarted(), appointed(14 * DAY), "failed, dead letter after 0, ack"),
        (fifo().records().unstarted(), in_line(), "postponed, hide for 1s, save 0 failures, keep"),
        // Tracking.
        (standard().policy(Policy::new().track()), Completed, "completed, track, ack"),
        (standard().policy(Policy::new().track()), errored(), "retried, copy in 10s, track, ack"),
        (fifo().policy(Policy::new().track()).unstarted(), Released("behind"), "released, hide for 0s, keep"),
        // Pauses.
        (standard().records().unstarted(), paused(), "postponed, park in line, ack"),
        (standard().records().unstarted().state(json!({ "first_due": 0 })), paused(), "postponed, park in line, ack"),
        (
            fifo().records().unstarted().state(json!({ "holds": 99 })),
            paused(),
            "postponed, hide for 2s, save 0 failures, keep",
        ),
        (
            fifo().records().unstarted().state(json!({ "holds": 99, "by_rule": true })),
            paused(),
            "postponed, hide for 900s, save 0 failures, keep",
        ),
        (standard().state(json!({ "first_due": 0, "by_rule": true })), errored(), "retried, copy in 10s, ack"),
        (pushed().unstarted(), paused(), "postponed, park in line, ack"),
        // Messages that cannot be copied, or have no queue.
        (fifo(), errored(), "retried, hide for 10s, keep"),
        (fifo().receives(3), errored(), "retried, hide for 40s, keep"),
        (fifo().receives(10), errored(), "failed, dead letter after 10, ack"),
        (fifo().unstarted(), Released("behind"), "released, hide for 0s, keep"),
        (fifo().records().receives(50), errored(), "retried, hide for 10s, save 1 failures, keep"),
        (fifo().records().receives(50), Snoozed(DAY), "postponed, hide for 86400s, save 0 failures, keep"),
        (fifo().records().state(json!({ "failures": 9 })), errored(), "failed, dead letter after 10, ack"),
        (fifo().records().unstarted(), Released("behind"), "released, hide for 0s, keep"),
        (pushed(), errored(), "retried, keep"),
        (pushed().receives(10), errored(), "failed, dead letter after 10, ack"),
        (direct(), errored(), "retried, copy in 10s, ack"),
        (direct().unstarted(), Enqueued("asked"), "released, copy in 0s, ack"),
        (direct().unstarted(), LeftToSource("down".into()), "postponed, keep"),
    ];
    for (row, (given, result, expected)) in table.into_iter().enumerate() {
        assert_eq!(in_words(&given.decide(result)), expected, "row {row}");
    }
}

#[test]
fn an_effect_that_may_fail_has_a_fallback_that_loses_nothing() {
    let table = [
        (standard(), vec!["retried, hide for 10s, keep", "failed, dead letter after 1, ack"]),
        (standard().receives(10), vec!["failed, dead letter after 10, ack"]),
        (fifo(), vec!["failed, dead letter after 1, ack"]),
        (
            standard().records().receives(10),
            vec!["retried, hide for 10s, save 1 failures, keep", "failed, dead letter after 1, ack"],
        ),
        (
            standard().unreadable_records().receives(10),
            vec!["retried, hide for 10s, save 1 failures, keep", "failed, dead letter after 1, ack"],
        ),
        (direct(), vec![]),
        (direct().records().state(json!({ "failures": 8 })), vec!["retried, copy in 2560s, ack"]),
    ];
    for (row, (given, expected)) in table.into_iter().enumerate() {
        let decision = given.decide(errored());
        let fallbacks = std::iter::successors(decision.fallback.as_deref(), |decision| decision.fallback.as_deref());
        assert_eq!(fallbacks.map(in_words).collect::<Vec<_>>(), expected, "row {row}");
    }
}

#[test]
fn a_copy_carries_the_counts_that_the_result_leaves() {
    let counted = || standard().receives(3).state(json!({ "failures": 2, "holds": 4, "unanswered": 1 }));
    let firing = || direct().state(json!({ "schedule": "s", "firing": true }));
    let table = [
        (counted(), errored(), json!({ "failures": 3 })),
        (counted(), Snoozed(DAY), json!({ "failures": 2 })),
        (counted().unstarted(), held(None), json!({ "failures": 2, "holds": 5, "unanswered": 3 })),
        (counted().unstarted(), NotDue(NOW + DAY), json!({ "failures": 2, "holds": 4, "unanswered": 1 })),
        (counted(), Released("cut off"), json!({ "failures": 2, "holds": 4, "unanswered": 3 })),
        (firing(), errored(), json!({ "failures": 1, "schedule": "s", "started": true })),
        (firing(), Released("cut off"), json!({ "schedule": "s", "firing": true, "started": true })),
        (firing().unstarted(), Enqueued("asked"), json!({ "schedule": "s" })),
    ];
    for (row, (given, result, expected)) in table.into_iter().enumerate() {
        let Effect::SendCopy(state) = given.decide(result).effects.remove(0) else { panic!("row {row} has no copy") };
        assert_eq!((state.id.as_deref(), state.first_due), (Some("id"), Some(NOW)), "row {row}");
        let counts = RetryState { id: None, first_due: None, due: None, ..*state };
        assert_eq!(counts, serde_json::from_value(expected).unwrap(), "row {row}");
    }
}

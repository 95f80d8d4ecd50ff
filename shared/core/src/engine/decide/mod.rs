//! From what happened to a job to what must be done with its message. Pure: it reads no clock and makes no call.

mod decision;
mod next_state;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use self::decision::{Decision, Effect};
use super::result::{Hold, IdLock, RunEnd, RunResult};
use crate::job::{OnExpiry, Outcome};
use crate::time::{Backoff, Time};
use crate::wire::{Delivery, EXPIRED, Line, MAX_LIFETIME, RetryState, ReturnPath, SIGNAL_LEAD, Suspension, limits};

const HOLD_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), factor: 1.5, max: Duration::from_mins(5) };
/// For a paused job that cannot be parked. Each look costs it a receive, and SQS allows 1,000.
const PAUSE_BACKOFF: Backoff = Backoff { first: Duration::from_secs(2), factor: 1.5, max: Duration::from_mins(15) };
/// A job with a longer wait is delivered after this time, which renews its steps and its payload.
const MAX_SUSPENSION: Duration = Duration::from_hours(30 * 24);
/// For a job that waits for a signal, and cannot be parked.
const LOOK_FOR_SIGNAL_EVERY: Duration = Duration::from_mins(1);

/// `jitter` is a random number from 0 to 1. It spreads out jobs that would otherwise return together.
pub(super) fn decide(delivery: &Delivery, end: &RunEnd, now: Time, jitter: f64) -> Decision {
    let decision = Case { delivery, end, now, jitter, path: delivery.return_path }.decide();
    with_records(decision, delivery, end)
}

/// Adds, to a decision and its fallbacks, the effects that keep the job's records in step with it.
fn with_records(mut decision: Decision, delivery: &Delivery, end: &RunEnd) -> Decision {
    decision.fallback = decision.fallback.map(|fallback| Box::new(with_records(*fallback, delivery, end)));
    // A job stands where it stood after a duplicate, and when it is handed back unstarted.
    let is_duplicate = end.id_lock == IdLock::Refused || matches!(end.result, RunResult::Duplicate(_));
    let has_changed = !is_duplicate && (end.has_started() || decision.outcome != Outcome::Released);
    if delivery.is_tracked() && has_changed {
        decision.effects.push(Effect::Track);
    }
    if !decision.outcome.is_final() {
        // A job that is still on a thread keeps its lock.
        return if end.id_lock == IdLock::Held && !end.is_blocked { decision.after(Effect::Unlock) } else { decision };
    }
    let has_ended_badly = matches!(decision.outcome, Outcome::Failed | Outcome::Expired);
    let leads_on = delivery.role().is_some() || (has_ended_badly && delivery.policy.has_failure_handler);
    if leads_on || end.has_id_record() || delivery.must_hold_id() { decision.after(Effect::End) } else { decision }
}

#[derive(Clone, Copy)]
struct Case<'a> {
    delivery: &'a Delivery,
    end: &'a RunEnd,
    now: Time,
    jitter: f64,
    path: ReturnPath,
}

impl Case<'_> {
    fn decide(self) -> Decision {
        let Self { delivery, now, .. } = self;
        let attempt = self.attempt();
        match &self.end.result {
            // A daemon counts every delivery as a try, so a paused job is taken from it.
            result if result.is_paused() && self.path == ReturnPath::Source && !delivery.message.is_fifo() => {
                Self { path: ReturnPath::Parking, ..self }.decide()
            }
            RunResult::Completed => Decision::acknowledge(Outcome::Completed, ""),
            RunResult::Cancelled(reason) | RunResult::Duplicate(reason) => {
                Decision::acknowledge(Outcome::Cancelled, reason)
            }
            RunResult::Expired => {
                let reason = EXPIRED;
                match delivery.policy.on_expiry {
                    Some(OnExpiry::Fail) => self.dead_letter(Outcome::Expired, reason),
                    Some(OnExpiry::Drop) | None => Decision::acknowledge(Outcome::Expired, reason),
                }
            }
            RunResult::Fatal(reason) => self.dead_letter(Outcome::Failed, reason),
            RunResult::Errored { reason, .. } if attempt >= delivery.tries() => {
                self.dead_letter(Outcome::Failed, reason)
            }
            RunResult::Errored { reason, wait } => {
                let wait = wait.unwrap_or_else(|| delivery.policy.wait_after(attempt, self.jitter));
                self.come_back(Outcome::Retried, reason, now + wait)
            }
            RunResult::Snoozed(wait) => self.come_back(Outcome::Postponed, "snoozed", now + *wait),
            RunResult::Suspended(suspension) => self.suspend(suspension),
            RunResult::NotDue(due) => self.come_back(Outcome::Postponed, "not due yet", *due),
            RunResult::Held { reason, hold } => self.come_back(Outcome::Postponed, reason, self.end_of(hold)),
            RunResult::Unavailable(reason) => self.come_back(Outcome::Postponed, reason, self.end_of(&Hold::Unknown)),
            RunResult::Released(reason) => self.come_back(Outcome::Released, reason, delivery.due.unwrap_or(now)),
            RunResult::Enqueued(reason) => self.come_back(Outcome::Released, reason, now),
            RunResult::LeftToSource(reason) => Decision::keep(Outcome::Postponed, reason),
        }
    }

    /// A newly saved step resets the tries.
    fn attempt(self) -> u32 {
        if self.end.has_progressed { 1 } else { self.delivery.attempt_on(self.path) }
    }

    /// Nothing circles for ever. But a pause and a step's wait do not count, and a saved step begins a new life.
    fn would_outlive(self, due: Time) -> bool {
        match self.end.result {
            RunResult::Suspended(_) | RunResult::Held { hold: Hold::Paused(_) | Hold::OtherJob, .. } => false,
            _ if self.end.has_progressed => due >= self.now + MAX_LIFETIME,
            _ => due >= self.delivery.lifetime_end(),
        }
    }

    fn suspend(self, Suspension { until, signals, reason }: &Suspension) -> Decision {
        let due = (*until).clamp(self.now, self.now + MAX_SUSPENSION);
        if signals.is_empty() || due <= self.now + SIGNAL_LEAD {
            return self.come_back(Outcome::Postponed, reason, due);
        }
        let look_again = self.come_back(Outcome::Postponed, reason, due.min(self.now + LOOK_FOR_SIGNAL_EVERY));
        if self.path != ReturnPath::Parking {
            return look_again;
        }
        let park = Effect::ParkForSignal(Box::new(self.next_state(due)), signals.clone());
        Decision::acknowledge(Outcome::Postponed, reason).after(park).or_else(look_again)
    }

    fn dead_letter(self, outcome: Outcome, reason: &str) -> Decision {
        let tries = self.attempt() - u32::from(!self.end.has_started());
        Decision::acknowledge(outcome, reason).after(Effect::DeadLetter { tries })
    }

    fn come_back(self, outcome: Outcome, reason: &str, due: Time) -> Decision {
        if self.would_outlive(due) {
            return self.dead_letter(
                Outcome::Failed,
                &format!("it would not finish within 14 days of first being due ({reason})"),
            );
        }
        match self.path {
            ReturnPath::Copy => self.send_copy(outcome, reason, due),
            ReturnPath::Parking => self.park_or_send_copy(outcome, reason, due),
            ReturnPath::Visibility | ReturnPath::Record => self.hide(outcome, reason, due),
            ReturnPath::Source => Decision::keep(outcome, reason),
        }
    }

    fn park_or_send_copy(self, outcome: Outcome, reason: &str, due: Time) -> Decision {
        let copy = self.send_copy(outcome, reason, due);
        let state = match &self.end.result {
            RunResult::Held { hold: Hold::InLine { line, .. } | Hold::Paused(line), .. } => {
                RetryState { line: Some(Line::clone(line)), due: self.delivery.due, ..self.next_state(due) }
            }
            _ if due.since(self.now) > limits::MAX_DELAY => self.next_state(due),
            _ => return copy,
        };
        Decision::acknowledge(outcome, reason).after(Effect::Park(Box::new(state))).or_else(copy)
    }

    fn send_copy(self, outcome: Outcome, reason: &str, due: Time) -> Decision {
        let copy = Decision::acknowledge(outcome, reason).after(Effect::SendCopy(Box::new(self.next_state(due))));
        let path = if self.delivery.has_records { ReturnPath::Record } else { ReturnPath::Visibility };
        match self.delivery.message.receipt() {
            Some(_) => copy.or_else(Self { path, ..self }.decide()),
            None => copy,
        }
    }

    fn hide(self, outcome: Outcome, reason: &str, due: Time) -> Decision {
        let too_old = match self.end.result {
            RunResult::Suspended(_) => {
                "it must stay in its queue, whose retention period its sleep would outlast; send it to a standard queue"
            }
            _ => "it cannot be copied, and its wait would outlast its queue's retention period",
        };
        let mut decision = Decision::keep(outcome, reason).after(Effect::SetVisibility(due));
        // A job that waits behind its FIFO group, or for its time, has nothing new to save.
        let is_unchanged = matches!(self.end.result, RunResult::Released(_) | RunResult::NotDue(_));
        if self.path == ReturnPath::Record && (self.end.has_started() || !is_unchanged) {
            decision = decision.after(Effect::SaveState(Box::new(self.next_state(due))));
        }
        decision.or_else(self.dead_letter(Outcome::Failed, too_old))
    }

    /// When a held job comes back, unless it is woken.
    fn end_of(self, hold: &Hold) -> Time {
        let holds = match self.path {
            path if path.counts_exactly() => self.holds(),
            _ => self.delivery.message.receives.saturating_sub(1),
        };
        let backoff = HOLD_BACKOFF.wait(holds, self.jitter);
        match hold {
            Hold::Until(at) => *at,
            Hold::Appointment(appointment) => appointment.at,
            Hold::FreeIn(free_in) if holds == 0 => self.now + *free_in,
            // Jobs that are held again spread out after the moment that has room.
            Hold::FreeIn(free_in) => self.now + *free_in + backoff.mul_f64(self.jitter),
            Hold::Unknown | Hold::OtherJob | Hold::InLine { .. } => self.now + backoff,
            Hold::Paused(_) => self.now + PAUSE_BACKOFF.wait(holds, self.jitter),
        }
    }
}

//! The counts and times that a job comes back with.

use super::Case;
use crate::engine::result::{Hold, IdLock, RunResult};
use crate::time::Time;
use crate::wire::{Appointment, RetryState, ReturnPath};

impl Case<'_> {
    /// How often in a row it has been held. The count starts again when a pause begins or ends.
    pub(super) fn holds(self) -> u32 {
        let state = &self.delivery.retry_state;
        if state.by_rule == self.end.result.is_paused() { state.holds } else { 0 }
    }

    /// The retry state that the job comes back with.
    pub(super) fn next_state(self, due: Time) -> RetryState {
        let (delivery, result) = (self.delivery, &self.end.result);
        let mut state = RetryState::clone(&delivery.retry_state);
        // An extended client's pointer has no id or due time until its payload has been read.
        if delivery.decoded.is_ok() {
            (state.id, state.first_due) = (Some(delivery.id().into()), Some(delivery.first_due));
        }
        state.first_sent = Some(delivery.lifetime_start).filter(|sent| Some(*sent) > state.first_due);
        if self.end.has_progressed {
            (state.failures, state.holds, state.first_sent) = (0, 0, Some(self.now));
        }
        if matches!(result, RunResult::Held { hold: Hold::OtherJob, .. }) {
            state.first_sent = Some(self.now);
        }
        if matches!(result, RunResult::Suspended(_)) {
            // Neither its retention nor its 14 days count the wait.
            (state.first_due, state.first_sent) = (Some(due), None);
        }
        state.dispatched = Some(delivery.dispatched_at()).filter(|at| Some(*at) != state.first_due);
        state.due = Some(due);
        if self.end.has_started() {
            state.in_doubt = self.end.is_in_doubt;
        }
        state.held |= self.end.id_lock == IdLock::Held;
        match result {
            RunResult::Errored { .. } if self.end.has_progressed => state.failures = 1,
            RunResult::Errored { .. } => (state.failures, state.holds) = (delivery.attempt(), 0),
            RunResult::Snoozed(_) | RunResult::Suspended(_) => state.holds = 0,
            RunResult::Held { .. } | RunResult::Unavailable(_) => state.holds = self.holds().saturating_add(1),
            _ => {}
        }
        state.unanswered = match result {
            // A job that is not due has not been started, so its receives were throttled, not crashed.
            RunResult::NotDue(_) => state.unanswered,
            _ if self.end.ran_to_its_end() => 0,
            // The message itself keeps counting its receives.
            _ if self.path == ReturnPath::Record => state.unanswered,
            _ => delivery.unanswered(),
        };
        if self.end.ran_to_its_end() {
            state.unfinished = 0;
        }
        (state.line, state.by_rule) = (None, result.is_paused());
        match result {
            RunResult::Held { hold: Hold::Appointment(new), .. } => state.appointment = Some(Appointment::clone(new)),
            _ if self.end.has_started() => state.appointment = None,
            _ => {}
        }
        state.note_progress(self.end.has_started(), result.was_attempted());
        state
    }
}

//! What must be done with a message, and what instead if that is refused.

use crate::job::Outcome;
use crate::text;
use crate::time::Time;
use crate::wire::RetryState;

#[derive(Debug)]
pub(crate) struct Decision {
    pub outcome: Outcome,
    pub reason: String,
    /// What must succeed before the message is acknowledged.
    pub effects: Vec<Effect>,
    /// Whether to acknowledge the message once the effects have succeeded.
    pub acknowledge: bool,
    /// What to do instead if an effect is refused. Without one, the message stays with its source.
    pub fallback: Option<Box<Decision>>,
}

/// A change to the outside world. Each is safe to repeat, because delivery is at least once.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    /// Send a copy with this state, delayed until its due time.
    SendCopy(Box<RetryState>),
    /// Keep a copy with this state in records, until it is due or is woken from its line.
    Park(Box<RetryState>),
    /// Like `Park`, but any of these signals wakes it too.
    ParkForSignal(Box<RetryState>, Vec<String>),
    /// Hide the message until this time. It fails if the queue would delete the message before then.
    SetVisibility(Time),
    /// Keep this state in the message's record.
    SaveState(Box<RetryState>),
    /// Send the message to the failed queue, with how many times it ran.
    DeadLetter { tries: u32 },
    /// Keep the outcome in a tracked job's record. This is done before any other effect.
    Track,
    /// Say in its id's record where the job stands, and free its lock. This too comes first.
    Unlock,
    /// Record the job's ending, and send what that leads to. This comes last, once any dead letter is safe.
    End,
}

impl Decision {
    pub(super) fn acknowledge(outcome: Outcome, reason: &str) -> Self {
        Self { acknowledge: true, ..Self::keep(outcome, reason) }
    }

    pub(super) fn keep(outcome: Outcome, reason: &str) -> Self {
        let reason = text::reason(reason).into_owned();
        Self { outcome, reason, effects: Vec::new(), acknowledge: false, fallback: None }
    }

    pub(super) fn after(mut self, effect: Effect) -> Self {
        self.effects.push(effect);
        self
    }

    pub(super) fn or_else(self, fallback: Self) -> Self {
        Self { fallback: Some(Box::new(fallback)), ..self }
    }

    /// When the job comes back, unless it waits to be woken.
    pub fn due(&self) -> Option<Time> {
        self.effects.iter().find_map(|effect| match effect {
            Effect::SendCopy(state) | Effect::Park(state) if state.line.is_none() => state.due,
            Effect::ParkForSignal(state, _) => state.due,
            Effect::SetVisibility(due) => Some(*due),
            _ => None,
        })
    }

    pub fn parks(&self) -> bool {
        self.effects.iter().any(|effect| matches!(effect, Effect::Park(_) | Effect::ParkForSignal(..)))
    }

    pub fn dead_letters(&self) -> bool {
        self.effects.iter().any(|effect| matches!(effect, Effect::DeadLetter { .. }))
    }

    /// Whether committing it takes more than an acknowledgement.
    pub fn needs_calls(&self) -> bool {
        !self.effects.is_empty()
    }
}

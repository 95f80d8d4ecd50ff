//! A job's tries and due time. They go from copy to copy, and into its dead letter, in the one attribute that we write.
//! A message that is not copied keeps them in a record.
//!
//! This is stored data. Fields may be added; none may change its meaning.

use serde::{Deserialize, Serialize};

use crate::text;
use crate::time::Time;
use crate::wire::{Appointment, Attribute, Attributes, Line};

/// The name of the message attribute that carries a job's retry state.
pub const RETRY_STATE_ATTRIBUTE: &str = "lambda-jobs";

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RetryState {
    pub v: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub first_due: Option<Time>,
    /// Written only if it is later than `first_due`.
    #[serde(skip_serializing_if = "is_default")]
    pub first_sent: Option<Time>,
    /// When it was first dispatched. Written only if that is not `first_due`.
    #[serde(skip_serializing_if = "is_default")]
    pub dispatched: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub due: Option<Time>,
    /// Times in a row that it was held back unrun.
    #[serde(skip_serializing_if = "is_default")]
    pub holds: u32,
    /// Receives of earlier copies that were never answered: the record of a job that kills its process.
    #[serde(skip_serializing_if = "is_default")]
    pub unanswered: u32,
    /// Starts in a row that were marked in records, and never ended.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: u32,
    /// A pause held it last, or a cancel woke it. Only rules that are read after its arrival may judge it.
    #[serde(skip_serializing_if = "is_default")]
    pub by_rule: bool,
    /// The line that it was woken from.
    #[serde(skip_serializing_if = "is_default")]
    pub line: Option<Line>,
    #[serde(skip_serializing_if = "is_default")]
    pub appointment: Option<Appointment>,
    /// The `[[schedule]]` entry that fired it.
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: Option<String>,
    /// It must claim its firing before it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub firing: bool,
    /// This firing has been started, so it is no longer one to skip.
    #[serde(skip_serializing_if = "is_default")]
    pub started: bool,
    /// It has held its id in records, so each delivery must take that first.
    #[serde(skip_serializing_if = "is_default")]
    pub held: bool,
    /// Its try was forwarded, and no word has come of how that ended.
    #[serde(skip_serializing_if = "is_default")]
    pub in_doubt: bool,
    /// It came back from the failed queue, so the times in its body no longer bind it.
    #[serde(skip_serializing_if = "is_default")]
    pub renewed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub failed: Option<Box<DeadLetterNote>>,
}

/// Why a dead letter is one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DeadLetterNote {
    pub reason: String,
    pub job: Option<String>,
    pub tries: u32,
    /// The URL of the queue that it came from.
    pub queue: Option<String>,
    pub at: Time,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl RetryState {
    /// The retry state as stored. Producers can write the attribute too, so one that cannot be read counts as none.
    pub fn stored(attributes: &Attributes) -> Self {
        attributes
            .get(RETRY_STATE_ATTRIBUTE)
            .and_then(|found| serde_json::from_str(&found.value).ok())
            .unwrap_or_default()
    }

    /// The retry state to run under. A dead letter that was moved back, by any tool, starts afresh.
    pub fn current(attributes: &Attributes) -> Self {
        let stored = Self::stored(attributes);
        if stored.failed.is_some() { stored.renew() } else { stored }
    }

    /// A time of this state, or else the body's. A state that was written before the body could be read cannot bring
    /// the body's time forward.
    pub fn or_from_body(&self, own: Option<Time>, in_body: Option<Time>) -> Option<Time> {
        if self.first_due.is_some() { own.or(in_body) } else { own.max(in_body) }
    }

    /// The line that it was woken from, unless that was a pause's.
    pub fn limit_line(&self) -> Option<&Line> {
        self.line.as_ref().filter(|line| line.pause.is_none())
    }

    pub fn renew(self) -> Self {
        Self { id: self.id, schedule: self.schedule, held: self.held, renewed: true, ..Self::default() }
    }

    /// What a dead letter keeps: enough to list the job, and to start it afresh.
    pub fn for_dead_letter(&self, id: &str, failure: DeadLetterNote) -> Self {
        // A producer can write this attribute too, and a long name must not crowd out the reason.
        let schedule = self.schedule.as_deref().map(|name| text::name(name).into());
        Self { id: Some(id.into()), schedule, failed: Some(Box::new(failure)), ..Self::default() }
    }

    /// Notes how far a scheduled job has got, so that its copy is neither claimed nor skipped as a new firing.
    pub fn note_progress(&mut self, has_started: bool, was_attempted: bool) {
        self.started |= has_started && self.schedule.is_some();
        self.firing &= !was_attempted;
    }

    pub fn with_version(self) -> Self {
        Self { v: VERSION, ..self }
    }

    /// The sender's attributes, with this retry state in place of any earlier one.
    pub fn write_into(self, attributes: &Attributes) -> Attributes {
        let json = serde_json::to_string(&self.with_version()).expect("a retry state is plain data");
        let mut attributes = attributes.clone();
        attributes.insert(RETRY_STATE_ATTRIBUTE.into(), Attribute::from(text::sqs_safe_json(json)));
        attributes
    }
}

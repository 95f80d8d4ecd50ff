//! From a message's body to a job's name and data. Pure: no I/O, no clock and no user code.

mod envelope;
mod metadata;
mod sns;

use std::time::Duration;

use self::envelope::Envelope;
pub(crate) use self::sns::Notification;
use crate::job::Policy;
use crate::text;
use crate::time::Time;
use crate::wire::{Message, POINTER_JOB, Pointer, Role, RouteKind, Routes, signal_due};

/// The longest id that is kept as it is. Ids are written into logs and keys.
pub(crate) const MAX_ID_BYTES: usize = 128;

/// A message's body, understood.
#[derive(Debug)]
pub struct Decoded {
    /// The job's name.
    pub name: String,
    /// The job's data as JSON text, or why it cannot be read. The reason holds no part of the data.
    pub data: Result<String, String>,
    /// Why only the app that sent this job can finish it. Such a job is forwarded, or else dead-lettered.
    pub forward_only: Option<String>,
    /// Added to the error for a missing field.
    pub missing_field_hint: Option<&'static str>,
    /// The wait that the sender asked for.
    pub delay: Duration,
    /// The sender leaves any wait to SQS, so on a FIFO queue, which takes none, there is none.
    pub is_delayed_by_queue: bool,
    /// The time that the sender asked for, in place of a wait.
    pub due_at: Option<Time>,
    pub(crate) id: Option<String>,
    pub(crate) tenant: Option<String>,
    pub(crate) depth: u32,
    /// Most bodies have none, and a small delivery is quicker to hand to a lane.
    pub(crate) extras: Option<Box<Extras>>,
    /// A route or a topic chose the job: the body does not name it.
    pub(crate) routed: bool,
    pub(crate) notification: Option<Box<Notification>>,
}

/// The values beside a job's data that few bodies have.
#[derive(Debug, Default)]
pub(crate) struct Extras {
    /// Why one of the values cannot be read. Such a job is dead-lettered, under its own name.
    pub problem: Option<String>,
    /// Its id is its caller's, and so names one job.
    pub has_own_id: bool,
    pub role: Option<Role>,
    /// The `uuid` of a job that has a role.
    pub uuid: Option<String>,
    pub overrides: Option<Policy>,
    pub retry_until: Option<Time>,
    pub unique: Option<String>,
    pub debounce_order: Option<u64>,
    pub command: Option<String>,
    pub scheduled_at: Option<Time>,
    /// Where the whole body is, if this one only stands for it.
    pub pointer: Option<Pointer>,
}

impl Decoded {
    /// The job `name` with this JSON as its data, and nothing else known.
    pub fn new(name: impl Into<String>, data: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            data: Ok(data.into()),
            forward_only: None,
            missing_field_hint: None,
            delay: Duration::ZERO,
            is_delayed_by_queue: false,
            id: None,
            tenant: None,
            due_at: None,
            depth: 0,
            extras: None,
            routed: false,
            notification: None,
        }
    }

    /// Takes the name of the job that the pointer in its data stands for.
    fn read_pointer(&mut self) -> Result<(), String> {
        let pointer: Pointer = serde_json::from_str(self.data.as_ref()?)
            .map_err(|_| "the body names a payload in S3, but not its bucket and key")?;
        self.name = pointer.job.clone().unwrap_or_default();
        self.data = Err("its data is in S3, and is read only when it runs".into());
        self.extras.get_or_insert_default().pointer = Some(pointer);
        Ok(())
    }

    fn routed(job: impl Into<String>, data: impl Into<String>) -> Self {
        Self { routed: true, ..Self::new(job, data) }
    }
}

/// Reads further into bodies that describe themselves. It is given the body and what the core made of it.
pub type Dialect = Box<dyn Fn(&str, Result<Decoded, String>) -> Result<Decoded, String> + Send + Sync>;

/// Decodes a body by the first rule that fits. `has_handler` tells which names Rust can run.
pub(crate) fn decode(
    message: &Message,
    routes: &Routes,
    dialect: Option<&Dialect>,
    has_handler: impl Fn(&str) -> bool,
) -> Result<Decoded, String> {
    // A body sent from a file, as with the AWS CLI, keeps the file's byte-order mark.
    let body = message.body.trim_start_matches('\u{feff}');
    if signal_due(body).is_some() {
        return Err(
            "it is a round-robin signal, whose job waits in Redis; point JOBS_STORE_URL at that Redis, then retry it"
                .into(),
        );
    }
    if let Some(job) = message.queue_name().and_then(|queue| routes.find(RouteKind::Queue, queue)) {
        sns::refuse_confirmation(body)?;
        return Ok(Decoded::routed(job, json_or_string(body)));
    }
    let described = match Envelope::parse(body) {
        Ok(envelope) if envelope.is_sns() => return sns::decode(body, routes, has_handler),
        Ok(envelope) => match envelope.routed_event(routes) {
            Some(decoded) => return Ok(decoded),
            None => envelope.into_job(),
        },
        Err(reason) => Err(reason),
    };
    let mut decoded = match dialect {
        Some(dialect) => dialect(body, described)?,
        None => described?,
    };
    if decoded.name == POINTER_JOB {
        decoded.read_pointer()?;
    }
    if let Some(at) = decoded.name.rfind('@').filter(|at| *at > 0 && !has_handler(&decoded.name)) {
        decoded.name.truncate(at);
    }
    Ok(decoded)
}

/// The text itself if it is JSON, and otherwise a JSON string that holds it.
pub(crate) fn json_or_string(text: &str) -> String {
    match serde_json::from_str::<serde::de::IgnoredAny>(text) {
        Ok(_) => text.to_owned(),
        Err(_) => serde_json::to_string(text).expect("a string serializes"),
    }
}

/// Why a decoded job has nothing to run it.
pub(crate) fn unknown_job(decoded: &Decoded) -> String {
    match &decoded.notification {
        Some(sns) => {
            format!("no job for topic `{}`; add a [[route]] for it, or a job of that name", text::name(sns.topic()))
        }
        None => format!(
            "no handler for job `{}`; register it, or deploy the version that has it",
            text::name(&decoded.name)
        ),
    }
}

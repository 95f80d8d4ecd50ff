//! From a request to a message that SQS will take, or to the reason why it would not.

use std::time::Duration;

use serde_json::value::RawValue;

use super::Dispatcher;
use super::payload::Payload;
use super::request::{Content, Request};
use super::unique::{self, UniqueLease};
use crate::client::{NO_COORDINATOR, Resources};
use crate::config::RECORDS_URL;
use crate::job::{Policy, Unique, data_key};
use crate::text;
use crate::time::millis;
use crate::wire::{
    Body, JobStatus, MAX_ID_BYTES, Outgoing, QueueUrl, RETRY_STATE_ATTRIBUTE, State, Target, keys, limits,
    without_method,
};

pub(super) struct Encoded {
    pub message: Outgoing,
    pub written: Written,
}

/// What goes with a message's body.
#[derive(Default)]
pub(super) struct Written {
    /// The job's id; a plain message has only the one that SQS gives it.
    pub id: Option<String>,
    pub unique: Option<Box<Uniqueness>>,
    /// What must be in S3 before the message is sent.
    pub payload: Option<Payload>,
    /// What must be in records before then, for a tracked job.
    pub status: Option<Box<JobStatus>>,
    pub has_own_id: bool,
}

pub(super) struct Uniqueness {
    pub lease: UniqueLease,
    /// How long the lease must last.
    pub span: Duration,
    /// The name and the tenant that equal jobs have.
    pub target: Target,
    pub is_in_flow: bool,
}

/// Why a request cannot be sent, and the order that this leaves a gap in.
pub(super) struct Refusal {
    pub reason: String,
    pub gap: Option<Gap>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Gap {
    InGroup(QueueUrl, Option<String>),
    InAnyGroup,
}

impl Encoded {
    pub fn size(&self) -> usize {
        self.message.body.len() + self.written.payload.as_ref().map_or(0, |payload| payload.content.len())
    }
}

impl Gap {
    /// What leaving `message` out would make, if it is FIFO.
    pub fn of(message: &Outgoing) -> Option<Self> {
        message.queue.is_fifo().then(|| Self::InGroup(message.queue.clone(), message.group.clone()))
    }
}

impl Dispatcher {
    pub(super) fn encode(&self, mut request: Request) -> Result<Encoded, Refusal> {
        if let Some(reason) = request.unreadable {
            return Err(Refusal { reason, gap: Some(Gap::InAnyGroup) });
        }
        let content = std::mem::take(&mut request.content);
        let mut policy = match &content {
            Content::Job { name, typed, .. } => self.policy_of(name, typed.as_ref().map(|typed| &typed.0)),
            Content::Plain(_) => Policy::new(),
        };
        if request.follows_at_depth.is_some() {
            policy.unique = None;
        }
        let queue = self.resources.settings.queue(request.queue.as_deref().or(policy.queue.as_deref()));
        let queue = queue.map_err(|error| Refusal { reason: error.to_string(), gap: None })?;
        request.tenant = request.tenant.or_else(|| self.tenant.clone()).filter(|tenant| !tenant.is_empty());
        let mut message = Outgoing {
            attributes: std::mem::take(&mut request.attributes),
            delay: Some(request.delay).filter(|delay| !delay.is_zero()),
            group: request.group.take().or_else(|| request.tenant.as_deref().map(limits::group_of)),
            dedup_id: request.dedup_id.clone(),
            ..Outgoing::new(queue, "")
        }
        .fit_to_queue();

        let written = match content {
            Content::Plain(body) => {
                message.body = body;
                refuse_what_needs_an_envelope(&request, "a plain body").map(|()| Written::default())
            }
            Content::Job { data: None, name, .. } => Err(format!(
                "the data of job `{name}` cannot be written as JSON; a map's keys must be text or integers"
            )),
            Content::Job { name, data: Some(data), typed } => {
                self.trace.add_to(&mut message);
                self.write_job(&mut message, &request, &policy, &name, &data, typed.map(|typed| typed.1))
            }
        };
        match written.and_then(|written| check(&message).map(|()| written)) {
            Ok(written) => Ok(Encoded { message, written }),
            Err(reason) => Err(Refusal { reason, gap: Gap::of(&message) }),
        }
    }

    /// When a job becomes due, in microseconds. It grows with each dispatch, even within one millisecond.
    fn debounce_order(&self, delay: Duration) -> u64 {
        let mut last = self.resources.last_debounced.lock();
        *last = (*last + 1).max(self.resources.clock.now().0 * 1000);
        last.saturating_add(millis(delay).saturating_mul(1000))
    }

    pub(super) fn policy_of(&self, name: &str, typed: Option<&Policy>) -> Policy {
        let Resources { settings, registry, .. } = &*self.resources;
        let name = if registry.contains(name) { name } else { without_method(name) };
        match typed {
            Some(declared) => settings.config.policy(name, declared),
            None => Policy::clone(registry.policy(name)),
        }
    }

    fn write_job(
        &self,
        message: &mut Outgoing,
        request: &Request,
        policy: &Policy,
        name: &str,
        data: &RawValue,
        typed_key: Option<Option<String>>,
    ) -> Result<Written, String> {
        let max_depth = self.resources.settings.config.max_chain_depth;
        let depth = request.follows_at_depth.unwrap_or(self.depth);
        if depth > max_depth {
            return Err(format!(
                "jobs have dispatched jobs {max_depth} deep, which looks like a loop; if not, raise `max_chain_depth`"
            ));
        }
        if name.trim().is_empty() || request.tries == Some(0) || request.retention == Some(Duration::ZERO) {
            return Err("a job needs a name, at least one try, and a retention longer than zero".into());
        }
        if let Some(id) = &request.id {
            check_id(id)?;
        }
        // SQS confirms a message that it drops, and the flow would wait for it for ever.
        if request.role.is_some() && request.dedup_id.is_some() {
            return Err("a job of a batch or a chain cannot have a `dedup_id`; give it an `id` instead".into());
        }
        if self.refuses_unknown_jobs {
            self.resources.check_job(name, data.get())?;
            if request.role.is_some() && self.resources.registry.coordinator.is_none() {
                return Err(NO_COORDINATOR.into());
            }
        }
        if policy.is_tracked() && self.resources.records.is_none() {
            return Err(format!("job `{}` is tracked, which needs records; set JOBS_RECORDS_URL", text::name(name)));
        }
        if let Some(routed) = self.resources.settings.routed_job(&message.queue) {
            if routed != name {
                let queue = message.queue.name();
                return Err(format!(
                    "queue `{queue}` is routed to job `{routed}`, so `{}` cannot go there; use another queue",
                    text::name(name)
                ));
            }
            if policy.unique.is_some() {
                return Err("a queue with a `queue` route cannot carry a unique job; use another queue".into());
            }
            message.body = text::sqs_safe_json(data.get().into());
            return refuse_what_needs_an_envelope(request, "a queue with a `queue` route").map(|()| Written::default());
        }

        let lock = policy.unique.map(|_| {
            let read = || self.resources.registry.read_key(name, data.get(), None).ok()?;
            let key = typed_key.unwrap_or_else(read).unwrap_or_else(|| data_key(data.get()));
            keys::unique_digest(without_method(name), request.tenant.as_deref(), &key)
        });
        // SQS confirms a message that it drops for its deduplication id, so such a job cannot vouch for another.
        let span = |unique: Unique| {
            if request.dedup_id.is_some() { Duration::ZERO } else { request.delay.saturating_add(unique.span) }
        };
        let uuid = match &request.uuid {
            Some(uuid) => uuid.clone(),
            None if lock.is_some() => unique::new_id(self.resources.clock.now()),
            None => uuid::Uuid::new_v4().to_string(),
        };
        let id = request.id.clone().unwrap_or_else(|| uuid.clone());
        let body = Body {
            max_tries: request.tries,
            job_id: request.id.as_deref(),
            tenant: request.tenant.as_deref(),
            retention: request.retention.map(|retention| retention.as_secs_f64()),
            due_at: message.delay.map(|delay| self.resources.clock.now() + delay),
            depth: Some(depth).filter(|depth| *depth > 0),
            unique: lock.as_deref(),
            debounce_order: policy.debounce.map(|_| self.debounce_order(request.delay)),
            ..Body::new(&uuid, name, data).in_flow(request.role.as_ref())
        };
        let status = policy.is_tracked().then(|| {
            let state = if body.due_at.is_some() { State::Waiting } else { State::Queued };
            let now = self.resources.clock.now();
            Box::new(JobStatus { due: body.due_at, ..JobStatus::new(&id, Some(name), body.tenant, state, now) })
        });
        message.body = body.to_json();
        let payload = self.move_to_payload(message, body, request.delay)?;
        let needs_room = request.delay > limits::MAX_DELAY || request.id.is_some();
        if needs_room && !limits::has_room_for_retry_state(&message.body, &message.attributes) {
            let subject = if request.id.is_some() { "a job with an id" } else { "a delay over 15 minutes" };
            return Err(format!("{subject} needs one free attribute of the 10, and 512 free bytes; make room"));
        }
        if request.delay > limits::MAX_DELAY
            && !message.queue.is_fifo()
            && self.resources.settings.variable(RECORDS_URL).is_some()
        {
            // Its due time is in its body. So it is parked at once, where an operator can see it.
            message.delay = Some(Duration::ZERO);
        }
        message.fairness_key = Some(request.tenant.clone().or_else(|| message.group.clone()).unwrap_or_default());
        let lease = lock.zip(policy.unique).map(|(lock, unique)| {
            let lease =
                UniqueLease::new(&lock, &id, request.role.as_ref().and_then(|role| role.cancelled_with.as_deref()));
            Box::new(Uniqueness {
                lease,
                span: span(unique),
                target: Target::new(Some(name), request.tenant.as_deref()),
                is_in_flow: request.role.is_some(),
            })
        });
        Ok(Written { id: Some(id), unique: lease, payload, status, has_own_id: request.id.is_some() })
    }
}

fn check_id(id: &str) -> Result<(), String> {
    // An unset shell variable must not make every job a duplicate of the first.
    if id.is_empty() || id.trim() != id || id.len() > MAX_ID_BYTES {
        return Err(format!("an id takes 1 to {MAX_ID_BYTES} bytes, with no space at either end; correct it"));
    }
    Ok(())
}

fn refuse_what_needs_an_envelope(request: &Request, subject: &str) -> Result<(), String> {
    if request.id.is_some() || request.role.is_some() {
        return Err(format!(
            "{subject} has no place for an id, a batch or a chain; send a job to a queue without a route"
        ));
    }
    if request.delay > limits::MAX_DELAY {
        return Err(format!("{subject} can be delayed by at most 15 minutes (900 s), which is SQS's limit"));
    }
    if request.tries.is_some() || request.retention.is_some() {
        return Err(format!("{subject} has no place for tries or retention; set them in jobs.toml"));
    }
    Ok(())
}

fn check(message: &Outgoing) -> Result<(), String> {
    if message.attributes.contains_key(RETRY_STATE_ATTRIBUTE) {
        return Err(format!("the attribute name `{RETRY_STATE_ATTRIBUTE}` is taken by the library; choose another"));
    }
    limits::check(message)
}

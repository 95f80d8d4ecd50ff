//! One received message, with everything that can be read from it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::decode::MAX_ID_BYTES;
use crate::job::{Per, Policy};
use crate::text;
use crate::time::Time;
use crate::wire::{
    Attributes, Decoded, Extras, JobStatus, Message, Notification, Origin, RetryState, Role, State, TraceParent, limits,
};

/// Nothing circles for ever: a job is not sent back for a time later than this after its lifetime began.
pub(crate) const MAX_LIFETIME: Duration = Duration::from_hours(14 * 24);

/// A received message, decoded. Once it is loaded it never changes, and can reach nothing else.
pub(crate) struct Delivery {
    pub message: Message,
    /// If `message` points to a payload in S3: the same message with that as its body.
    pub whole: Option<Box<Message>>,
    pub retry_state: Arc<RetryState>,
    /// The job in the body, or why there is none.
    pub decoded: Result<Decoded, String>,
    pub policy: Arc<Policy>,
    /// When the job first became due. Retention counts from here.
    pub first_due: Time,
    /// When the job first became due, or was first sent if that is later, as it is for a replayed SNS message.
    pub lifetime_start: Time,
    /// When the job may start, if the body or the retry state says.
    pub due: Option<Time>,
    pub return_path: ReturnPath,
    /// There are records to keep its tries in, even if they could not be read for this delivery.
    pub has_records: bool,
}

/// How a message comes back when its job must run later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReturnPath {
    /// A delayed copy is sent, and the original acknowledged. The copy carries an exact count of tries.
    Copy,
    /// As a copy, but a long wait is spent in records.
    Parking,
    /// The message stays on its queue, hidden until it is due. Its receives stand in for tries.
    Visibility,
    /// By visibility, but a record keeps what a copy would carry.
    Record,
    /// The daemon that pushed the message delivers it again. Its receives stand in for tries.
    Source,
}

impl ReturnPath {
    fn of(message: &Message) -> Self {
        match &message.origin {
            // A copy would go to the back of its FIFO group.
            Origin::Queue(_) if message.is_fifo() => Self::Visibility,
            Origin::Queue(_) if !limits::has_room_for_retry_state(&message.body, &message.attributes) => {
                Self::Visibility
            }
            Origin::Queue(_) | Origin::Direct => Self::Copy,
            Origin::Pushed(_) => Self::Source,
        }
    }

    pub fn makes_copies(self) -> bool {
        matches!(self, Self::Copy | Self::Parking)
    }

    pub fn uses_records(self) -> bool {
        matches!(self, Self::Parking | Self::Record)
    }

    /// Whether the retry state has the counts. If not, receives stand in for them.
    pub fn counts_exactly(self) -> bool {
        !matches!(self, Self::Visibility | Self::Source)
    }
}

impl Delivery {
    /// `policy` is the job's own, which the body may override.
    pub fn new(message: Message, mut decoded: Result<Decoded, String>, mut policy: Arc<Policy>) -> Self {
        // Most messages have no attributes, and a small delivery is quicker to hand to a lane.
        static FIRST_TRY: LazyLock<Arc<RetryState>> = LazyLock::new(Arc::default);
        let retry_state = if message.attributes.is_empty() {
            FIRST_TRY.clone()
        } else {
            Arc::new(RetryState::current(&message.attributes))
        };
        let (mut first_due, mut requested) = (message.sent_at, None);
        if let Ok(job) = &mut decoded {
            if let Some(overrides) = job.extras.as_mut().and_then(|extras| extras.overrides.take()) {
                policy = Arc::new(overrides.or(&policy));
            }
            if job.is_delayed_by_queue && message.is_fifo() {
                (job.delay, job.due_at) = (Duration::ZERO, None);
            }
            if !retry_state.renewed {
                // A delay to a past date is no delay: a job is not due before it exists.
                requested =
                    Some(job.due_at.unwrap_or(message.sent_at + job.delay)).filter(|due| *due > message.sent_at);
                let published_at = job.notification.as_ref().and_then(|sns| sns.published_at());
                first_due = requested.or(published_at.filter(|at| *at < message.sent_at)).unwrap_or(message.sent_at);
            }
        }
        let first_sent = retry_state.first_sent.or(retry_state.first_due);
        let mut lifetime_start =
            retry_state.or_from_body(first_sent, requested).unwrap_or(first_due.max(message.sent_at));
        if retry_state.by_rule {
            // A pause, however long, does not use up a job's life.
            lifetime_start = lifetime_start.max(message.sent_at);
        }
        Self {
            first_due: retry_state.first_due.unwrap_or(first_due),
            lifetime_start,
            due: retry_state.or_from_body(retry_state.due, requested),
            return_path: ReturnPath::of(&message),
            has_records: false,
            message,
            whole: None,
            retry_state,
            decoded,
            policy,
        }
    }

    /// The last step of loading, where there are records. `saved` is what they hold for its message.
    pub fn use_records(&mut self, saved: Option<RetryState>) {
        self.has_records = true;
        self.return_path = match self.return_path {
            ReturnPath::Copy => ReturnPath::Parking,
            ReturnPath::Visibility => ReturnPath::Record,
            other => other,
        };
        if let Some(saved) = saved {
            self.due = saved.or_from_body(saved.due, self.due);
            // A step, or its wait, has moved these on.
            self.first_due = self.first_due.max(saved.first_due.unwrap_or_default());
            self.lifetime_start = self.lifetime_start.max(self.first_due).max(saved.first_sent.unwrap_or_default());
            self.retry_state = Arc::new(saved);
        }
    }

    pub fn job(&self) -> Option<&Decoded> {
        self.decoded.as_ref().ok()
    }

    pub fn extras(&self) -> Option<&Extras> {
        self.job()?.extras.as_deref()
    }

    pub fn name(&self) -> Option<&str> {
        self.job().map(|job| job.name.as_str())
    }

    /// The job's id, which stays the same across retries.
    pub fn id(&self) -> &str {
        let in_body = self.job().and_then(|job| job.id.as_deref());
        let candidates = [self.retry_state.id.as_deref(), in_body];
        candidates.into_iter().flatten().find(|id| (1..=MAX_ID_BYTES).contains(&id.len())).unwrap_or(&self.message.id)
    }

    pub fn has_own_id(&self) -> bool {
        self.extras().is_some_and(|extras| extras.has_own_id)
    }

    pub fn role(&self) -> Option<&Role> {
        self.extras()?.role.as_ref()
    }

    /// The flow whose cancel takes it.
    pub fn flow(&self) -> Option<&str> {
        self.role()?.cancelled_with.as_deref()
    }

    pub fn shares_ending(&self) -> bool {
        self.role().is_some_and(|role| role.shares_ending)
    }

    /// Whether it must hold its id in records before anything else is done with it.
    pub fn must_hold_id(&self) -> bool {
        // The lease of `once` does not tell how a job ended.
        let needs_its_ending = || self.policy.once == Some(true) && (self.is_tracked() || self.role().is_some());
        self.has_records && (self.has_own_id() || self.retry_state.held || needs_its_ending())
    }

    /// What all the copies of one dispatch have in common, since each keeps the body byte for byte. A member that is
    /// sent again keeps only its `uuid`.
    pub fn dispatch_digest(&self) -> String {
        let uuid = self.extras().and_then(|extras| extras.uuid.as_deref());
        text::digest(&[self.name().unwrap_or_default(), uuid.unwrap_or(&self.message.body)])
    }

    pub fn tenant(&self) -> Option<&str> {
        let in_body = self.job().and_then(|job| job.tenant.as_deref());
        in_body.or(self.message.group.as_deref().filter(|_| !self.message.is_fifo()))
    }

    /// What it has in common with the other runs that `per` groups it with. `key` is the job's key.
    pub fn scope<'a>(&'a self, per: Per, key: Option<&'a str>) -> &'a str {
        match per {
            Per::Job => "",
            Per::Tenant => self.tenant().unwrap_or_default(),
            Per::Id => self.id(),
            Per::Key => key.unwrap_or_default(),
        }
    }

    /// The job's data as JSON, if it could be read.
    pub fn data(&self) -> Option<&str> {
        self.job()?.data.as_deref().ok()
    }

    /// The job's data, if a route or a topic chose the job.
    pub fn routed_data(&self) -> Option<&str> {
        self.job().filter(|job| job.routed)?.data.as_deref().ok()
    }

    /// The sender's attributes: those of the SNS message if there is one, and otherwise those of the SQS message.
    pub fn attributes(&self) -> &Attributes {
        self.notification().and_then(|sns| sns.message_attributes.as_ref()).unwrap_or(&self.message.attributes)
    }

    pub fn trace(&self) -> Option<TraceParent> {
        TraceParent::of(self.attributes(), self.message.trace_header.as_deref())
    }

    pub fn notification(&self) -> Option<&Notification> {
        self.job()?.notification.as_deref()
    }

    /// The time after which the job is given up on, if its body sets one.
    pub fn retry_until(&self) -> Option<Time> {
        self.extras()?.retry_until.filter(|_| !self.retry_state.renewed)
    }

    /// Its place among the jobs that it is debounced with.
    pub fn debounce_order(&self) -> u64 {
        self.extras().and_then(|extras| extras.debounce_order).unwrap_or(self.first_due.0.saturating_mul(1000))
    }

    /// When the job was first dispatched or published, or else sent back from the failed queue.
    pub fn dispatched_at(&self) -> Time {
        self.retry_state.dispatched.unwrap_or(self.first_due).min(self.message.sent_at)
    }

    /// Whether its state is kept in records. A body that cannot be read is nobody's to ask about.
    pub fn is_tracked(&self) -> bool {
        self.policy.is_tracked() && self.decoded.is_ok()
    }

    pub fn status(&self, state: State, since: Time) -> JobStatus {
        JobStatus { attempt: self.attempt(), ..JobStatus::new(self.id(), self.name(), self.tenant(), state, since) }
    }

    pub fn lifetime_end(&self) -> Time {
        self.lifetime_start + MAX_LIFETIME
    }

    /// The last moment at which it would still be started after a wait.
    pub fn last_start(&self) -> Time {
        let expiry = self.policy.retention.map(|retention| self.first_due + retention);
        [expiry, self.retry_until()].into_iter().flatten().fold(self.lifetime_end(), Time::min)
    }

    /// How many runs may fail. A job with a time limit of its own has no limit on tries.
    pub fn tries(&self) -> u32 {
        if self.retry_until().is_some() { u32::MAX } else { self.policy.allowed_tries() }
    }

    /// Which try this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt_on(self.return_path)
    }

    /// Which try this is, counted as it would be on `path`.
    pub fn attempt_on(&self, path: ReturnPath) -> u32 {
        let on_this_message = if path.counts_exactly() { 1 } else { self.message.receives.max(1) };
        self.retry_state.failures.saturating_add(on_this_message)
    }

    /// The earlier receives of this job, and of its copies, that were never answered.
    pub fn unanswered(&self) -> u32 {
        self.retry_state.unanswered.saturating_add(self.message.receives.saturating_sub(1))
    }
}

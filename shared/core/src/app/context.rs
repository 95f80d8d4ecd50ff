//! What a handler is given beside its data.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::scope::{RunScope, StopCause};
use crate::client::{Dispatcher, Ruling, Subject};
use crate::error::Error;
use crate::time::Time;
use crate::wire::{Attribute, IN_FLOW, Message, Progress, RETRY_STATE_ATTRIBUTE, Role};

const MAX_RESULT_BYTES: usize = 64 << 10;

/// What a running job knows of itself, and what it can reach.
pub struct Context<S = ()> {
    pub(super) state: Arc<S>,
    pub(super) scope: Arc<RunScope>,
}

impl<S> Clone for Context<S> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), scope: self.scope.clone() }
    }
}

impl<S> Context<S> {
    /// The app's state.
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The job's id. It stays the same across retries, so it makes a good idempotency key.
    pub fn id(&self) -> &str {
        self.scope.delivery.id()
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        self.scope.delivery.name().unwrap_or_default()
    }

    /// Which try this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.scope.delivery.attempt()
    }

    /// How many tries the job has in all; `None` if only time limits it.
    pub fn tries(&self) -> Option<u32> {
        Some(self.scope.delivery.tries()).filter(|tries| *tries != u32::MAX)
    }

    /// Whether it was sent back from the failed queue.
    pub fn is_renewed(&self) -> bool {
        self.scope.delivery.retry_state.renewed
    }

    /// The tenant that it runs for.
    pub fn tenant(&self) -> Option<&str> {
        self.scope.delivery.tenant()
    }

    /// When it first became due, or else when its last durable sleep or wait ended.
    pub fn first_due(&self) -> Time {
        self.scope.delivery.first_due
    }

    /// The sender's attributes: those of the SNS message if there is one, and otherwise those of the SQS message.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        let all = self.scope.delivery.attributes().iter();
        all.map(|(name, value)| (name.as_str(), value)).filter(|(name, _)| *name != RETRY_STATE_ATTRIBUTE)
    }

    /// The value of one of the [attributes](Context::attributes).
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes().find(|(found, _)| *found == name).map(|(_, attribute)| attribute.value.as_str())
    }

    /// The name of the SNS topic that it was published to. Raw delivery does not tell.
    pub fn topic(&self) -> Option<&str> {
        self.scope.delivery.notification().map(|sns| sns.topic())
    }

    /// The ARN of that topic.
    pub fn topic_arn(&self) -> Option<&str> {
        self.scope.delivery.notification().map(|sns| sns.topic_arn.as_str())
    }

    /// The SNS message's subject.
    pub fn subject(&self) -> Option<&str> {
        self.scope.delivery.notification()?.subject.as_deref()
    }

    /// The command line that a schedule ran it as.
    pub fn command(&self) -> Option<&str> {
        self.scope.delivery.extras()?.command.as_deref()
    }

    /// The minute that a scheduled job is for. It stays the same when the tick is late, on retries and in a backfill.
    pub fn scheduled_at(&self) -> Option<Time> {
        self.scope.delivery.extras()?.scheduled_at
    }

    /// The message as it was delivered. If its body went through S3, this has the whole of it.
    pub fn message(&self) -> &Message {
        self.scope.delivery.whole.as_deref().unwrap_or(&self.scope.delivery.message)
    }

    /// The body of [its message](Context::message), as an app that knows no flows can run it.
    pub fn plain_body(&self) -> String {
        let body = self.message().body.trim_start_matches('\u{feff}');
        match self.role() {
            Some(_) => body.replacen(&format!("\"job\":\"{IN_FLOW}"), "\"job\":\"", 1),
            None => body.into(),
        }
    }

    /// Its part in a batch or a chain.
    pub fn role(&self) -> Option<&Role> {
        self.scope.delivery.role()
    }

    /// The job's data as JSON, if a route or a topic chose the job, so that the body alone does not describe it.
    pub fn routed_data(&self) -> Option<&str> {
        self.scope.delivery.routed_data()
    }

    /// How long until the job is cut off, by its timeout or the invocation's deadline. `None` if nothing limits it.
    pub fn time_left(&self) -> Option<Duration> {
        self.scope.time_left()
    }

    /// Whether an operator has cancelled this job. A cancel stops no running job, so a long one should ask now and then.
    /// It makes a call at most every 5 s, and says no if that fails.
    pub async fn is_cancelled(&self) -> bool {
        let Some(rules) = &self.scope.resources.rules else { return false };
        matches!(rules.judge(Subject::of(&self.scope.delivery)).await, Ok(Some(Ruling::Cancelled { .. })))
    }

    /// Says how far a [tracked](crate::Policy::track) job has got. It may be called often: it saves at most once a second,
    /// and again when the run ends. For any other job it does nothing.
    pub async fn progress(&self, done: u64, total: u64) {
        let progress = Progress { done, total };
        if self.scope.delivery.is_tracked()
            && self.scope.findings.set_progress(progress)
            && let Err(error) = self.scope.resources.save_progress(self.id(), progress).await
        {
            tracing::warn!(%error, "a job's progress could not be saved");
        }
    }

    /// Sets the result of a [tracked](crate::Policy::track) job, which is saved when the run ends. It takes up to 64 KiB
    /// of JSON.
    pub fn set_result(&self, result: impl Serialize) -> Result<(), Error> {
        let unwritable =
            |_| Error::input("the result cannot be written as JSON; a map's keys must be text or integers");
        let json = serde_json::to_string(&[result]).map_err(unwritable)?;
        if json.len() > MAX_RESULT_BYTES {
            return Err(Error::input(format!(
                "the result is {} bytes, and the limit is {MAX_RESULT_BYTES}; store it yourself, and give its key",
                json.len()
            )));
        }
        // In its record it is one level down, as in this list, and it must be readable there.
        let [result] =
            serde_json::from_str(&json).map_err(|_| Error::input("the result is nested too deeply; flatten it"))?;
        self.scope.findings.set_result(result);
        Ok(())
    }

    /// A dispatcher for follow-up jobs. They inherit this job's tenant.
    pub fn dispatcher(&self) -> Dispatcher {
        Dispatcher::following(self.scope.resources.clone(), &self.scope.delivery)
    }

    /// Runs CPU-bound or blocking work on a thread of its own, at most one such per core. The wait for a core does not
    /// count towards the job's timeout.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.scope.threads.take_core().await;
        let (core, span) = (Core(self.scope.clone()), tracing::Span::current());
        if self.scope.is_too_late_for_a_core() {
            drop(core);
            return self.scope.halt(StopCause::HandedBack("it waited for a core until too little time was left")).await;
        }
        let done = tokio::task::spawn_blocking(move || {
            let _core = core;
            span.in_scope(work)
        });
        done.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

/// A core that is in use, until this is dropped.
struct Core(Arc<RunScope>);

impl Drop for Core {
    fn drop(&mut self) {
        self.0.threads.work_ended();
    }
}

//! How a job is retried, expired and guarded.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::limit::{Debounce, Limit, Per, Rate};
use crate::time::{Backoff, spell};

const DEFAULT_TRIES: u32 = 10;
const DEFAULT_BACKOFF: Backoff = Backoff { first: Duration::from_secs(10), factor: 2.0, max: Duration::from_hours(1) };

/// How a job is retried, expired and guarded.
///
/// Each value comes from the message, else `[jobs.NAME]`, else [`Job::POLICY`](crate::Job::POLICY), else `[defaults]`.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Policy {
    pub(crate) tries: Option<u32>,
    pub(crate) backoff: Option<Cow<'static, [Duration]>>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) retention: Option<Duration>,
    pub(crate) on_expiry: Option<OnExpiry>,
    pub(crate) queue: Option<Cow<'static, str>>,
    pub(crate) once: Option<bool>,
    pub(crate) unique: Option<Unique>,
    /// The job's own limit.
    pub(crate) limit: Limit,
    /// Further limits, from a list in jobs.toml. Once they are resolved, the shared ones that Rust names are here too.
    pub(crate) listed_limits: Option<Arc<[Limit]>>,
    pub(crate) shared_limits: &'static [&'static str],
    pub(crate) debounce: Option<Debounce>,
    pub(crate) track: Option<bool>,
    pub(crate) forward: Option<bool>,
    /// Set by the app, and by no setting.
    pub(crate) has_failure_handler: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Unique {
    pub span: Duration,
    /// Equal dispatches are dropped until the job has finished, and not only until it starts.
    pub until_finished: bool,
}

/// What becomes of a job that is past its retention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnExpiry {
    /// It is acknowledged unrun. The default.
    Drop,
    /// It goes to the failed queue.
    Fail,
}

impl Policy {
    /// A policy that sets nothing.
    pub const fn new() -> Self {
        Self {
            tries: None,
            backoff: None,
            timeout: None,
            retention: None,
            on_expiry: None,
            queue: None,
            once: None,
            unique: None,
            limit: Limit::NONE,
            listed_limits: None,
            shared_limits: &[],
            debounce: None,
            track: None,
            forward: None,
            has_failure_handler: false,
        }
    }

    /// How many runs may fail before the job is dead-lettered. Default: 10.
    pub const fn tries(mut self, tries: u32) -> Self {
        assert!(tries > 0, "a job needs at least one try");
        self.tries = Some(tries);
        self
    }

    /// The waits between tries; the last repeats. Default: doubling from 10 s to 1 h, with jitter.
    pub const fn backoff(mut self, waits: &'static [Duration]) -> Self {
        assert!(!waits.is_empty(), "a backoff needs at least one wait");
        // A `const fn` cannot drop the old value; outside this crate it only ever borrows.
        mem::forget(self.backoff.replace(Cow::Borrowed(waits)));
        self
    }

    /// How long one run may take. Default: the time that the invocation has left.
    pub const fn timeout(mut self, timeout: Duration) -> Self {
        assert!(!timeout.is_zero(), "a timeout must be longer than zero");
        self.timeout = Some(timeout);
        self
    }

    /// How long after it first became due the job is still worth running. Default: no limit.
    pub const fn retention(mut self, retention: Duration) -> Self {
        assert!(!retention.is_zero(), "a retention must be longer than zero");
        self.retention = Some(retention);
        self
    }

    /// What becomes of the job once it is past its retention.
    pub const fn on_expiry(mut self, on_expiry: OnExpiry) -> Self {
        self.on_expiry = Some(on_expiry);
        self
    }

    /// Where the job is sent: see [`Settings::queue`](crate::Settings::queue). Default: `JOBS_QUEUE_URL`.
    pub const fn queue(mut self, queue: &'static str) -> Self {
        mem::forget(self.queue.replace(Cow::Borrowed(queue)));
        self
    }

    /// Acknowledges, unrun, a duplicate delivery of a job that has finished. Needs a store.
    pub const fn once(mut self) -> Self {
        self.once = Some(true);
        self
    }

    /// Drops a dispatch while an equal job waits to start, for at most `span` past its due time. Needs a store.
    pub const fn unique(mut self, span: Duration) -> Self {
        assert!(!span.is_zero(), "a unique span must be longer than zero");
        self.unique = Some(Unique { span, until_finished: false });
        self
    }

    /// Like [`Policy::unique`], but also while the equal job is running or waits for a retry. Whatever changes in that
    /// time may be missed.
    pub const fn unique_until_finished(mut self, span: Duration) -> Self {
        assert!(!span.is_zero(), "a unique span must be longer than zero");
        self.unique = Some(Unique { span, until_finished: true });
        self
    }

    /// At most `runs` at a time, across all invocations and workers. Needs a store.
    pub const fn concurrent(mut self, runs: u32) -> Self {
        assert!(runs > 0, "a concurrency limit must allow at least one run");
        self.limit.allowance.concurrent = Some(runs);
        self
    }

    /// At most `starts` in any span of `period`. Needs a store.
    pub const fn rate(mut self, starts: u32, period: Duration) -> Self {
        assert!(starts > 0 && !period.is_zero(), "a rate needs at least one start and a period");
        self.limit.allowance.rate = Some(Rate { starts, period });
        self
    }

    /// Which runs share the concurrency and rate limits.
    pub const fn per(mut self, per: Per) -> Self {
        self.limit.per = Some(per);
        self
    }

    /// Also holds the job to these limits, which jobs.toml defines under `[limits.NAME]`. Needs a store.
    pub const fn shared_limits(mut self, names: &'static [&'static str]) -> Self {
        self.shared_limits = names;
        self
    }

    /// Runs only the last job of a burst, once no newer one has come for `quiet`. A steady stream still runs after
    /// ten times that. Needs records.
    pub const fn debounce(mut self, quiet: Duration, per: Per) -> Self {
        assert!(!quiet.is_zero(), "a debounce must be longer than zero");
        self.debounce = Some(Debounce::new(quiet, per));
        self
    }

    /// Keeps the job's state, progress and result, for [`Dispatcher::status`](crate::Dispatcher::status). Needs records.
    pub const fn track(mut self) -> Self {
        self.track = Some(true);
        self
    }

    /// This policy, with what it leaves unset taken from `weaker`.
    pub(crate) fn or(self, weaker: &Self) -> Self {
        Self {
            tries: self.tries.or(weaker.tries),
            backoff: self.backoff.or_else(|| weaker.backoff.clone()),
            timeout: self.timeout.or(weaker.timeout),
            retention: self.retention.or(weaker.retention),
            on_expiry: self.on_expiry.or(weaker.on_expiry),
            queue: self.queue.or_else(|| weaker.queue.clone()),
            once: self.once.or(weaker.once),
            unique: self.unique.or(weaker.unique),
            limit: self.limit.or(&weaker.limit),
            listed_limits: self.listed_limits.or_else(|| weaker.listed_limits.clone()),
            shared_limits: if self.shared_limits.is_empty() { weaker.shared_limits } else { self.shared_limits },
            debounce: self.debounce.or(weaker.debounce),
            track: self.track.or(weaker.track),
            forward: self.forward.or(weaker.forward),
            has_failure_handler: self.has_failure_handler || weaker.has_failure_handler,
        }
    }

    /// Puts the shared limits in the place of their names. The error is a name that `shared` lacks.
    pub(crate) fn resolve_limits(mut self, shared: &BTreeMap<String, Limit>) -> Result<Self, String> {
        let listed = self.listed_limits.iter().flat_map(|limits| limits.iter().cloned());
        let mut resolved = Vec::new();
        for limit in listed.chain(self.shared_limits.iter().copied().map(Limit::named)) {
            let limit = match limit.name.as_deref() {
                Some(name) => shared.get(name).ok_or(name)?.clone(),
                None => limit,
            };
            if !resolved.contains(&limit) {
                resolved.push(limit);
            }
        }
        self.listed_limits = (!resolved.is_empty()).then(|| resolved.into());
        Ok(self)
    }

    pub(crate) fn is_tracked(&self) -> bool {
        self.track == Some(true)
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.limit.is_set() || self.listed_limits.is_some()
    }

    pub(crate) fn listed_limits(&self) -> &[Limit] {
        self.listed_limits.as_deref().unwrap_or_default()
    }

    /// Whether a limit or debouncing goes by the job's key.
    pub(crate) fn uses_key(&self) -> bool {
        self.limit.per == Some(Per::Key)
            || self.listed_limits().iter().any(|limit| limit.per == Some(Per::Key))
            || self.debounce.is_some_and(|debounce| debounce.per == Per::Key)
    }

    pub(crate) fn allowed_tries(&self) -> u32 {
        self.tries.unwrap_or(DEFAULT_TRIES)
    }

    /// The wait after the `failures`-th failed run.
    pub(crate) fn wait_after(&self, failures: u32, jitter: f64) -> Duration {
        let step = failures.saturating_sub(1);
        let written = self.backoff.as_ref().and_then(|waits| waits.get(step as usize).or(waits.last()));
        written.copied().unwrap_or_else(|| DEFAULT_BACKOFF.wait(step, jitter))
    }

    pub(crate) fn has_guard(&self) -> bool {
        self.once == Some(true) || self.unique.is_some() || self.has_limit()
    }
}

/// The values in force, in the words of jobs.toml.
impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let own_limit = self.limit.describe();
        let word = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();
        json!({
            "tries": self.allowed_tries(),
            "backoff": self.backoff.as_ref().map_or(json!("doubling from 10s to 1h"), |waits| waits.iter().copied().map(spell).collect()),
            "timeout": self.timeout.map(spell),
            "retention": self.retention.map(spell),
            "on_expiry": word(&self.on_expiry.unwrap_or(OnExpiry::Drop)),
            "queue": self.queue,
            "once": self.once,
            "track": self.track,
            "unique": self.unique.map(|Unique { span, until_finished }| match until_finished {
                true => json!({ "for": spell(span), "until": "finished" }),
                false => json!(spell(span)),
            }),
            "concurrent": own_limit["concurrent"],
            "rate": own_limit["rate"],
            "per": own_limit["per"],
            "tenants": self.limit.tenants.as_ref().map(|_| &own_limit["tenants"]),
            "limits": self.listed_limits.as_ref().map(|limits| limits.iter().map(Limit::describe).collect::<Vec<_>>()),
            "debounce": self.debounce.map(|Debounce { quiet, per, at_most }| {
                json!({ "for": spell(quiet), "per": per.as_str(), "at_most": spell(at_most) })
            }),
        }).serialize(serializer)
    }
}

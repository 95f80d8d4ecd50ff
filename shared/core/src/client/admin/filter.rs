//! Which jobs an operator means.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use crate::text;
use crate::time::spell;
use crate::wire::QueueUrl;

/// Which failed jobs, waiting jobs or outcomes to take. The default takes all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Job ids or SQS message ids; empty for any.
    pub ids: HashSet<String>,
    /// The job's name.
    pub job: Option<String>,
    /// The tenant.
    pub tenant: Option<String>,
    /// Part of the reason, in any letter case. `*` stands for any text.
    pub reason: Option<String>,
    /// The queue that they came from, or the failed queue that they are in.
    pub queue: Option<QueueUrl>,
    /// Only those that failed, or were parked, at least this long ago.
    pub older_than: Option<Duration>,
    /// Only those that failed, or were parked, at most this long ago.
    pub newer_than: Option<Duration>,
    /// Only the parked jobs of this flow.
    pub(super) flow: Option<String>,
}

impl Filter {
    pub(super) fn allows(&self, job: Option<&str>, tenant: Option<&str>, reason: &str, age: Duration) -> bool {
        (self.job.is_none() || self.job.as_deref() == job)
            && (self.tenant.is_none() || self.tenant.as_deref() == tenant)
            && self.older_than.is_none_or(|least| age >= least)
            && self.newer_than.is_none_or(|most| age <= most)
            && self.reason.as_deref().is_none_or(|pattern| mentions(reason, pattern))
    }
}

fn mentions(reason: &str, pattern: &str) -> bool {
    let (reason, pattern) = (reason.to_lowercase(), pattern.to_lowercase());
    // A table cuts a long reason short with an ellipsis.
    pattern.split(['*', '…']).try_fold(reason.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

/// In words, as the audit gives it.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ids: Vec<_> = self.ids.iter().map(String::as_str).collect();
        ids.sort_unstable();
        let parts = [
            (!ids.is_empty()).then(|| format!("{} id(s): {}", ids.len(), text::shorten(&ids.join(", "), 500))),
            self.job.as_deref().map(|job| format!("job `{}`", text::name(job))),
            self.tenant.as_deref().map(|tenant| format!("tenant `{}`", text::name(tenant))),
            self.reason.as_deref().map(|reason| format!("reason `{}`", text::name(reason))),
            self.queue.as_ref().map(|queue| format!("queue `{}`", queue.name())),
            self.older_than.map(|age| format!("older than {}", spell(age))),
            self.newer_than.map(|age| format!("newer than {}", spell(age))),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        f.write_str(&if parts.is_empty() { "all".into() } else { parts.join(", ") })
    }
}

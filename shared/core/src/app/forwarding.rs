//! What a forwarder needs of a job whose runs are in another process, and may go on when nobody waits for them.

use std::sync::atomic::Ordering;

use super::context::Context;
use super::scope::RunScope;

/// How a forwarded job has ended on this side, without a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutsideEnding {
    /// It goes to the failed jobs, as when its `retryUntil` has passed.
    Failed,
    /// It is past its retention.
    Expired,
    /// An operator has cancelled it.
    Cancelled,
}

impl<S> Context<S> {
    /// If this is set, the forwarder must not have the job run, but tell its app of this ending. The forwarder's own
    /// answer stands if that is success, a snooze or `unavailable`.
    pub fn outside_ending(&self) -> Option<OutsideEnding> {
        self.scope.durable.get()?.outside_ending.get().copied()
    }

    /// Whether this try may have been begun elsewhere, with no word of how it ended.
    pub fn is_in_doubt(&self) -> bool {
        self.scope.is_in_doubt()
    }

    /// A run that errs or is cut off while it is in doubt uses no try. It returns, still in doubt, to find out.
    pub fn set_in_doubt(&self, is_in_doubt: bool) {
        self.scope.is_in_doubt.store(is_in_doubt, Ordering::Relaxed);
    }
}

impl RunScope {
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Ordering::Relaxed)
    }

    pub fn set_outside_ending(&self, ending: OutsideEnding) {
        let _ = self.durable().outside_ending.set(ending);
    }
}

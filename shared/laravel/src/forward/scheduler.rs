//! Laravel's scheduler runs what is due by its own clock. So it must be called once for each minute, within that minute.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lambda_jobs::{Clock, Context, JobError, JobResult, Time};

pub(super) const COMMAND: &str = "schedule:run";
/// A later request might arrive in the next minute.
const LAST_START: Duration = Duration::from_secs(58);
const MAX_WAIT_IN_PROCESS: Duration = Duration::from_secs(5);

/// The last minute that this process has claimed. Between processes, the firing's lease and the endpoint do the same.
#[derive(Default)]
pub(super) struct Minutes(AtomicU64);

impl Minutes {
    /// Waits for the run's minute to begin, and cancels the run if that is over or taken.
    pub async fn claim(&self, cx: &Context) -> JobResult {
        let (minute, now) = (minute_of(cx), Clock::default().now());
        if minute.since(now) > MAX_WAIT_IN_PROCESS {
            return Err(JobError::snooze(minute.since(now)));
        }
        if now.since(minute) >= LAST_START || cx.is_renewed() {
            return Err(JobError::cancel("its minute is over, and Laravel's scheduler would run the tasks of another"));
        }
        if cx.attempt() > 1 || cx.is_in_doubt() || self.0.fetch_max(minute.0, Ordering::Relaxed) >= minute.0 {
            return Err(JobError::cancel("Laravel's scheduler has been called for this minute"));
        }
        tokio::time::sleep(minute.since(now)).await;
        Ok(())
    }

    /// For a run that did not reach the app, and may be tried again within its minute.
    pub fn give_back(&self, cx: &Context) {
        let _ = self.0.compare_exchange(minute_of(cx).0, 0, Ordering::Relaxed, Ordering::Relaxed);
    }
}

fn minute_of(cx: &Context) -> Time {
    cx.scheduled_at().unwrap_or(cx.first_due())
}

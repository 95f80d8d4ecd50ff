use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Milliseconds since 1970. Arithmetic saturates, because these values arrive in messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Reads an RFC 3339 time.
    pub fn parse(text: &str) -> Option<Self> {
        text.trim().parse::<Timestamp>().ok().map(Self::from)
    }

    /// The same instant as a calendar type.
    pub fn timestamp(self) -> Timestamp {
        i64::try_from(self.0).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok()).unwrap_or(Timestamp::MAX)
    }
}

impl From<Timestamp> for Time {
    fn from(at: Timestamp) -> Self {
        Self(at.as_millisecond().try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, wait: Duration) -> Self {
        Self(self.0.saturating_add(millis(wait)))
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Whole seconds, rounded up so that a wait is never cut short.
pub(crate) fn seconds_up(duration: Duration) -> u64 {
    millis(duration).div_ceil(1000)
}

/// The source of wall-clock time: the system's by default, or one that a test moves.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<Movable>>);

#[derive(Debug)]
struct Movable {
    made: Instant,
    reading_when_made: AtomicI64,
}

impl Clock {
    /// A clock that reads `start` now, follows Tokio's time (paused or not), and can be advanced.
    pub fn movable(start: Time) -> Self {
        Self(Some(Arc::new(Movable { made: Instant::now(), reading_when_made: AtomicI64::new(start.0 as i64) })))
    }

    /// The current time.
    pub fn now(&self) -> Time {
        match &self.0 {
            Some(clock) => Time(clock.reading_when_made.load(Ordering::Relaxed) as u64) + clock.made.elapsed(),
            None => Time(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
        }
    }

    pub(crate) fn advance(&self, by: Duration) {
        if let Some(clock) = &self.0 {
            clock.reading_when_made.fetch_add(millis(by) as i64, Ordering::Relaxed);
        }
    }
}

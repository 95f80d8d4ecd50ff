//! What each simulated job is, and what it will do.

use std::time::Duration;

use lambda_jobs::Dispatch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    Succeed,
    FailTwice,
    SnoozeOnce,
    AlwaysFail,
    Fatal,
    Cancel,
    Hang,
    KillProcess,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub conduct: Conduct,
    pub fifo_group: Option<u8>,
    /// It is under a concurrency limit.
    pub limited: bool,
    pub delay: Duration,
    pub retention: Option<Duration>,
}

impl Plan {
    pub fn random() -> Self {
        let conduct = match fastrand::u32(..200) {
            0 => Conduct::KillProcess,
            1 | 2 => Conduct::Hang,
            3..10 => Conduct::AlwaysFail,
            10..16 => Conduct::Fatal,
            16..22 => Conduct::Cancel,
            22..32 => Conduct::SnoozeOnce,
            32..60 => Conduct::FailTwice,
            _ => Conduct::Succeed,
        };
        let one_in = |count| fastrand::u32(..count) == 0;
        let fifo_group = one_in(3).then(|| fastrand::u8(..12));
        let delay = Duration::from_secs(if fifo_group.is_none() && one_in(8) { fastrand::u64(..3000) } else { 0 });
        let retention = one_in(6).then(|| Duration::from_secs(fastrand::u64(5..400)));
        Self { conduct, fifo_group, limited: one_in(8), delay, retention }
    }

    pub fn dispatch(&self, number: usize) -> Dispatch {
        let job = Dispatch::named(if self.limited { "limited" } else { "free" }, number).delay(self.delay);
        let job = self.retention.into_iter().fold(job, Dispatch::retention);
        match self.fifo_group {
            Some(group) => job.queue("jobs.fifo").group(group.to_string()),
            // With ten attributes it cannot be copied.
            None if self.delay.is_zero() && number.is_multiple_of(20) => {
                (0..10).fold(job, |job, n| job.attribute(format!("a{n}"), "x"))
            }
            None => job.tenant(format!("tenant-{}", number % 5)),
        }
    }
}

/// The number of the job in a body, or in the store's text of one.
pub fn number_in(text: &str) -> Option<usize> {
    let rest = text.split_once("data")?.1.trim_start_matches(['\\', '"', ':']);
    rest[..rest.find(|c: char| !c.is_ascii_digit())?].parse().ok()
}

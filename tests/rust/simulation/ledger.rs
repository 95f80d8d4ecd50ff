//! What really happened, by the true clock and without asking the engine, checked against the promises.

use std::collections::BTreeMap;
use std::time::Duration;

use lambda_jobs::Time;

use super::plan::{Conduct, Plan};

pub const LIMIT: u32 = 2;
pub const MISTAKEN: &str = "ended: dead-lettered after waiting behind a killer in its FIFO group";

pub type Counts = BTreeMap<&'static str, u64>;

struct Entry {
    plan: Plan,
    /// The times between which it was dispatched. The second is missing until SQS confirms it.
    sent: (Time, Option<Time>),
    runs: u32,
    ending: Option<&'static str>,
    /// When a message of it last left a queue or the store.
    removed_at: Time,
}

#[derive(Default)]
pub struct Ledger {
    jobs: Vec<Entry>,
    limited_running: u32,
    /// The most that two clocks differ.
    pub skew: Duration,
    pub broken: Vec<String>,
    pub counts: Counts,
}

impl Entry {
    fn has_expired(&self, skew: Duration) -> bool {
        self.plan.retention.is_some_and(|retention| self.removed_at + skew >= self.sent.0 + self.plan.delay + retention)
    }
}

impl Ledger {
    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn expect(&mut self, holds: bool, job: usize, problem: &str) {
        if !holds {
            self.broken.push(format!("job {job} {problem}: {:?}", self.jobs[job].plan));
        }
    }

    pub fn dispatching(&mut self, plan: Plan, now: Time) {
        self.jobs.push(Entry { plan, sent: (now, None), runs: 0, ending: None, removed_at: Time(0) });
    }

    pub fn confirmed(&mut self, job: usize, now: Time) {
        self.jobs[job].sent.1 = Some(now);
    }

    /// Gives what the job is to do, and which run this is.
    pub fn started(&mut self, job: usize, now: Time) -> (Conduct, u32) {
        self.jobs[job].runs += 1;
        let Entry { plan, sent, runs, .. } = &self.jobs[job];
        let (plan, (earliest, confirmed), runs, skew) = (plan.clone(), *sent, *runs, self.skew);
        self.expect(now + skew >= earliest + plan.delay, job, "ran early");
        let last_start = confirmed.zip(plan.retention).map(|(sent, retention)| sent + plan.delay + retention + skew);
        self.expect(last_start.is_none_or(|last| now <= last), job, "ran after its retention");
        if plan.fifo_group.is_some() && confirmed.is_some() {
            let mut ahead = self.jobs[..job].iter().filter(|other| other.plan.fifo_group == plan.fifo_group);
            let is_stale = |other: &Entry| other.plan.retention.is_some_and(|span| now + skew >= other.sent.0 + span);
            let in_order = ahead.all(|other| other.sent.1.is_none() || other.ending.is_some() || is_stale(other));
            self.expect(in_order, job, "started ahead of its FIFO group");
        }
        self.limited_running += u32::from(plan.limited);
        self.expect(self.limited_running <= LIMIT, job, "broke its concurrency limit");
        (plan.conduct, runs)
    }

    pub fn stopped(&mut self, job: usize) {
        self.limited_running -= u32::from(self.jobs[job].plan.limited);
    }

    pub fn ended(&mut self, job: usize, ending: &'static str) {
        self.jobs[job].ending.get_or_insert(ending);
    }

    pub fn removed(&mut self, job: usize, now: Time) {
        self.jobs[job].removed_at = now;
    }

    /// Call once the queues and the store are empty.
    pub fn close(&mut self) {
        for job in 0..self.jobs.len() {
            let entry = &self.jobs[job];
            let ending = entry.ending.or(entry.has_expired(self.skew).then_some("ended: expired"));
            let is_innocent = matches!(entry.plan.conduct, Conduct::Succeed | Conduct::SnoozeOnce | Conduct::Cancel);
            let is_blamed = is_innocent && ending == Some("ended: dead-lettered");
            // On FIFO only receives can be counted, and a job that waits behind a killer collects as many as it does.
            let kills_ahead = |other: &Entry| {
                other.plan.conduct == Conduct::KillProcess && other.plan.fifo_group == entry.plan.fifo_group
            };
            let is_mistaken = is_blamed && entry.plan.fifo_group.is_some() && self.jobs[..job].iter().any(kills_ahead);
            self.expect(ending.is_some() || entry.sent.1.is_none(), job, "was lost");
            self.expect(!is_blamed || is_mistaken, job, "was dead-lettered for no fault of its own");
            let ending = if is_mistaken { Some(MISTAKEN) } else { ending };
            self.count(ending.unwrap_or("ended: its dispatch was reported as failed"));
        }
    }
}

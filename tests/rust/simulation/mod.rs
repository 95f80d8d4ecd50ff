//! The real engine under faults, in many small seeded worlds. `SIMULATED_JOBS` sets how many jobs in all,
//! `SIMULATED_FLOWS` how many flows, and `FIRST_WORLD` the seed to begin with.

mod faults;
mod flows;
mod ledger;
mod operator;
mod plan;
mod process;
mod records;
mod world;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use lambda_jobs::Engine;
use parking_lot::Mutex;

use self::faults::Outside;
use self::ledger::Counts;
use self::process::Process;
use self::world::{Sabotage, simulate};
use crate::support::block_on;

const JOBS_PER_WORLD: usize = 250;

pub fn engine_whose_queue_is_down() -> Engine {
    Process::start(&Outside::new(1.0, false), "").engine
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

/// Runs worlds on every core, fails if any breaks a promise, and gives their counts.
fn run_worlds<F>(count: usize, simulate: impl Fn(u64) -> F + Sync) -> Counts
where
    F: Future<Output = (Vec<String>, Counts)>,
{
    let first = setting("FIRST_WORLD", 0);
    let (seeds, totals, problems) = (AtomicUsize::new(first), Mutex::new(Counts::new()), Mutex::new(Vec::new()));
    let run_some = || {
        while let Some(seed) = Some(seeds.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < first + count) {
            let (broken, counts) = block_on(simulate(seed as u64));
            problems.lock().extend(broken.iter().map(|problem| format!("world {seed}: {problem}")));
            counts.into_iter().for_each(|(what, count)| *totals.lock().entry(what).or_default() += count);
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(run_some)))
    });
    let totals = totals.into_inner();
    println!("{count} worlds: {totals:#?}");
    assert_eq!(problems.into_inner(), [""; 0]);
    totals
}

#[test]
fn the_promises_hold_under_faults() {
    let totals =
        run_worlds(setting("SIMULATED_JOBS", 5_000) / JOBS_PER_WORLD, |seed| simulate(seed, JOBS_PER_WORLD, None));
    assert_eq!(totals.len(), 24, "some kind of fault or ending never happened");
}

#[test]
fn a_killer_that_a_limit_holds_between_its_crashes_is_still_caught() {
    assert_eq!(block_on(simulate(1503, JOBS_PER_WORLD, None)).0, [""; 0]);
}

#[test]
fn the_checks_notice_each_deliberate_fault() {
    let guards = ["concurrency limit", "rate limit", "beside its duplicate", "equal unique job", "ran 2 times"];
    let cases: [(_, &[&str]); 8] = [
        (Sabotage::StopSweeping, &["was stranded"]),
        (Sabotage::IgnoreReportedFailures, &["was lost", "ahead of its FIFO group"]),
        (Sabotage::IgnoreRules, &["started while it was paused", "started after it was cancelled"]),
        (Sabotage::GrantEveryLease, &guards),
        (Sabotage::Defaults("tries = 1"), &["dead-lettered before its tries were used"]),
        (Sabotage::Defaults("tries = 11"), &["ran too often"]),
        (Sabotage::Defaults("backoff = 10"), &["before its backoff was over"]),
        (Sabotage::Defaults("backoff = '1h'"), &["longer than its backoff"]),
    ];
    for (sabotage, expected) in cases {
        // One world may by chance give no occasion to break a promise. These have no other faults.
        let mut broken: Vec<String> = Vec::new();
        for seed in [0, 4, 8] {
            if !expected.iter().all(|promise| broken.iter().any(|problem| problem.contains(promise))) {
                broken.extend(block_on(simulate(seed, 2 * JOBS_PER_WORLD, Some(sabotage))).0);
            }
        }
        for promise in expected {
            assert!(
                broken.iter().any(|problem| problem.contains(promise)),
                "{sabotage:?} kept `{promise}`: {broken:#?}"
            );
        }
    }
}

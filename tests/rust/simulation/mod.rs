//! The real engine under faults, in many small seeded worlds. `SIMULATED_JOBS` sets how many jobs in all.

mod faults;
mod ledger;
mod plan;
mod world;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::Mutex;

use self::ledger::{Counts, MISTAKEN};
pub use self::world::engine_whose_queue_is_down;
use self::world::{Mapping, simulate};
use crate::support::block_on;

const JOBS_PER_WORLD: usize = 250;

#[test]
fn the_promises_hold_under_faults() {
    let jobs = std::env::var("SIMULATED_JOBS").map_or(100_000, |count| count.parse().unwrap());
    let (seeds, totals) = (AtomicUsize::new(0), Mutex::new(Counts::new()));
    let run_worlds = || {
        while let Some(seed) = Some(seeds.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < jobs / JOBS_PER_WORLD)
        {
            let (broken, counts) = block_on(simulate(seed as u64, JOBS_PER_WORLD, Mapping::Faithful));
            assert!(broken.is_empty(), "world {seed}: {broken:#?}");
            counts.into_iter().for_each(|(what, count)| *totals.lock().entry(what).or_default() += count);
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(run_worlds)))
    });
    let totals = totals.into_inner();
    println!("{jobs} jobs: {totals:#?}");
    assert!(totals.get(MISTAKEN).is_none_or(|count| *count as usize <= jobs / 5000));
    assert!(totals.len() >= 14, "some kind of fault or ending never happened: {totals:?}");
}

#[test]
fn the_checks_notice_a_mapping_that_ignores_reported_failures() {
    let (broken, _) = block_on(simulate(0, JOBS_PER_WORLD, Mapping::DeletesEverything));
    for promise in ["was lost", "ahead of its FIFO group"] {
        assert!(broken.iter().any(|problem| problem.contains(promise)), "{promise}: {broken:#?}");
    }
}

//! What one run's steps know of each other: the names in use, which are busy, and what the others wait for.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use lambda_jobs::flow::{Journal, Suspension};
use lambda_jobs::{Context, JobError, Time};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};

use super::MAX_NAME_BYTES;
use super::saved::SavedEntries;
use crate::context::to_job_error;
use crate::limits;

#[derive(Default)]
struct Run {
    saved: OnceCell<SavedEntries>,
    names: Mutex<HashSet<String>>,
    /// How many steps have work to do. The job is suspended only when none has.
    busy: watch::Sender<usize>,
    waits: Mutex<BTreeMap<String, Wait>>,
}

#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub until: Time,
    pub is_for_signal: bool,
}

/// One call of a step, a sleep or a wait.
pub(super) struct Call<'a> {
    run: Arc<Run>,
    name: &'a str,
    is_busy: bool,
    /// If not, its name is free again when it is dropped, so that a step which failed may be tried again.
    is_finished: bool,
}

impl<'a> Call<'a> {
    pub fn begin<S>(cx: &Context<S>, name: &'a str) -> Result<Self, JobError> {
        limits::check_name("a step's name", name, MAX_NAME_BYTES).map_err(to_job_error)?;
        let run = cx.journal_state::<Run>();
        if !run.names.lock().insert(name.into()) {
            return Err(JobError::fatal(format!(
                "the name `{name}` is used twice in one run; give each step, sleep and wait its own, as with a number in a loop"
            )));
        }
        run.busy.send_modify(|busy| *busy += 1);
        Ok(Self { run, name, is_busy: true, is_finished: false })
    }

    pub async fn saved(&self, journal: &Journal) -> &SavedEntries {
        journal.or_halt(self.run.saved.get_or_try_init(|| SavedEntries::read(journal)).await).await
    }

    pub fn finish(mut self) {
        self.is_finished = true;
    }

    /// Lets the steps beside it finish, and then suspends the job until the first of its waits can end.
    pub async fn suspend<T>(mut self, journal: &Journal, wait: Wait) -> T {
        self.run.waits.lock().insert(self.name.into(), wait);
        self.end_work();
        let mut busy = self.run.busy.subscribe();
        loop {
            drop(busy.wait_for(|busy| *busy == 0).await);
            // A step that has ended may have another after it, which begins when its branch is next polled.
            tokio::task::yield_now().await;
            if busy.has_changed().is_ok_and(|has_changed| !has_changed) {
                return journal.suspend(self.suspension(wait)).await;
            }
        }
    }

    fn suspension(&self, own: Wait) -> Suspension {
        let waits = self.run.waits.lock();
        let until = waits.values().map(|wait| wait.until).fold(own.until, Time::min);
        let signals = waits.iter().filter(|(_, wait)| wait.is_for_signal).map(|(name, _)| name.clone()).collect();
        let in_words = |(name, wait): (&String, &Wait)| match wait.is_for_signal {
            true => format!("waits for the signal `{name}`"),
            false => format!("sleeps in `{name}`"),
        };
        Suspension {
            until,
            signals,
            reason: format!("it {}", waits.iter().map(in_words).collect::<Vec<_>>().join(", and ")),
        }
    }

    fn end_work(&mut self) {
        if std::mem::take(&mut self.is_busy) {
            self.run.busy.send_modify(|busy| *busy -= 1);
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.end_work();
        self.run.waits.lock().remove(self.name);
        if !self.is_finished {
            self.run.names.lock().remove(self.name);
        }
    }
}

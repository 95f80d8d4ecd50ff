//! What durable steps are built on: a partition of records that is one job's own, and ways to stop its run.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::context::Context;
use super::id_lock::LOCK_LOST;
use super::scope::{RunScope, StopCause};
use crate::client::{HeldId, Store};
use crate::error::Error;
use crate::job::JobError;
use crate::ports::RetryBudget;
use crate::time::Time;
use crate::wire::{ReturnPath, Signal, Suspension, keys};

/// A running job's sole access to what its earlier runs have saved.
#[derive(Clone)]
pub struct Journal {
    scope: Arc<RunScope>,
    held: Arc<HeldId>,
    store: Store,
}

impl<S> Context<S> {
    /// What the crate that keeps the journal knows of this run. It is made on first use, and is always of one type.
    pub fn journal_state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let value = self.scope.durable().local.get_or_init(|| Arc::new(T::default()));
        value.clone().downcast().expect("one crate keeps a run's journal")
    }

    /// Takes the job's lock, if this run does not have it yet. If it cannot, the run is stopped and this never returns.
    pub async fn journal(&self) -> Result<Journal, JobError> {
        let scope = self.scope.clone();
        let store = scope
            .resources
            .store("steps are", RetryBudget::DEFAULT)
            .map_err(|error| JobError::fatal(error.to_string()))?;
        let held = match scope.hold_id().await {
            Ok(Ok(held)) => held.clone(),
            Ok(Err(refusal)) => scope.halt(StopCause::Refused(refusal)).await,
            Err(error) => scope.halt(StopCause::Unavailable(Box::new(error))).await,
        };
        Ok(Journal { scope, held, store })
    }
}

impl Journal {
    /// The app's records.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The partition that is this job's own.
    pub fn partition(&self) -> String {
        keys::journal(&self.held.record.token)
    }

    /// The expiry for a record in that partition. The engine renews them all while the job lives.
    pub fn expires_at(&self) -> Time {
        self.held.record.kept_until
    }

    /// Gives the answer of a call to the records. After an error the run is stopped, at no cost in tries.
    pub async fn or_halt<T>(&self, answer: Result<T, Error>) -> T {
        match answer {
            Ok(answer) => answer,
            Err(error) => self.scope.halt(StopCause::Unavailable(Box::new(error))).await,
        }
    }

    /// Returns only if no other delivery can be running the job.
    pub async fn confirm_lock(&self) {
        if self.scope.stopped().is_some() || !self.or_halt(self.held.confirm().await).await {
            self.scope.halt(StopCause::HandedBack(LOCK_LOST)).await
        }
    }

    /// Says that the run has saved something new. That resets its tries, and its 14 days.
    pub fn note_progress(&self) {
        self.scope.durable().has_progressed.store(true, Ordering::Relaxed);
    }

    /// The first signal of this name that the job has been sent.
    pub async fn signal(&self, name: &str) -> Option<Signal> {
        self.or_halt(self.store.read_signal(self.scope.delivery.id(), name).await).await
    }

    /// Fails if the job's message cannot wait for a time or, with `for_signal`, be woken by a signal.
    pub fn check_can_wait(&self, for_signal: bool) -> Result<(), JobError> {
        let delivery = &self.scope.delivery;
        let problem = match delivery.return_path {
            ReturnPath::Source => "a job that a daemon pushes cannot sleep or wait; run it from its queue",
            path if path.makes_copies() || !for_signal => return Ok(()),
            _ if delivery.message.is_fifo() => "no signal can wake a job on a FIFO queue; send it to a standard queue",
            _ => "a job that waits for a signal needs one free attribute of the 10, and 512 free bytes; make room",
        };
        Err(JobError::fatal(problem))
    }

    /// Ends the run, and has the job run again later. It never returns, so the job's code cannot go on.
    pub async fn suspend<T>(&self, suspension: Suspension) -> T {
        self.scope.halt(StopCause::Suspended(Box::new(suspension))).await
    }
}

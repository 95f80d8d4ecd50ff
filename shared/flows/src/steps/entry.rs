//! The entries of a job's journal. This is stored data.

use std::collections::HashMap;

use lambda_jobs::flow::digest;
use lambda_jobs::ports::Record;
use lambda_jobs::{Error, Time};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub name: String,
    /// Its place among the job's entries.
    pub number: usize,
    pub at: Time,
    pub saved: Saved,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Saved {
    Result(Box<RawValue>),
    SleepsUntil(Time),
    WaitsUntil(Time),
    /// This and the next end a wait.
    Signal(Box<RawValue>),
    TimedOut,
}

impl Entry {
    pub fn key(&self) -> String {
        match self.saved {
            Saved::Signal(_) | Saved::TimedOut => end_key(&self.name),
            _ => key(&self.name),
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.saved {
            Saved::Result(json) | Saved::Signal(json) => json.get().len(),
            _ => 0,
        }
    }
}

pub(super) fn key(name: &str) -> String {
    digest(&[name])
}

/// A wait's end has a key of its own, so that there too the first writer wins.
pub(super) fn end_key(name: &str) -> String {
    format!("{}:end", key(name))
}

/// A step, a sleep or a wait that a job has saved. Results and signals' data are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Its name.
    pub name: String,
    /// What it is, and how it stands.
    pub state: StepState,
    /// When it came to stand so.
    pub since: Time,
    /// When a sleep ends, or a wait times out.
    pub until: Option<Time>,
}

/// How a step, a sleep or a wait stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepState {
    /// A step, whose result is saved.
    Done,
    /// A sleep, which may be over.
    Sleep,
    /// A wait that has not ended.
    Waiting,
    /// A wait whose signal came.
    Signalled,
    /// A wait whose signal did not come in time.
    TimedOut,
}

pub(crate) fn describe(journal: &[Record]) -> Result<Vec<Step>, Error> {
    let mut entries = journal.iter().map(Record::value).collect::<Result<Vec<Entry>, _>>()?;
    entries.sort_by_key(|entry| entry.number);
    let (mut steps, mut places) = (Vec::<Step>::new(), HashMap::new());
    for Entry { name, at, saved, .. } in entries {
        let (state, until) = match saved {
            Saved::Result(_) => (StepState::Done, None),
            Saved::SleepsUntil(until) => (StepState::Sleep, Some(until)),
            Saved::WaitsUntil(until) => (StepState::Waiting, Some(until)),
            Saved::Signal(_) => (StepState::Signalled, None),
            Saved::TimedOut => (StepState::TimedOut, None),
        };
        // A wait's end takes the place of its start.
        let place = *places.entry(name.clone()).or_insert(steps.len());
        let step = Step { name, state, since: at, until };
        if place < steps.len() { steps[place] = step } else { steps.push(step) }
    }
    Ok(steps)
}

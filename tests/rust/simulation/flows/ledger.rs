//! What really happened to each flow, checked against the promise: nothing early, missing or doubled.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use lambda_jobs::Time;
use lambda_jobs::ports::Record;
use serde_json::Value;

use super::plan::{Conduct, Place, Plan, SIGNAL_TIMEOUT, Shape, Task, id_of};
use crate::simulation::ledger::Counts;

/// Long enough for several redeliveries in a row.
const SIGNAL_TAKES: Duration = Duration::from_mins(45);

#[derive(Default)]
struct Runs {
    ids: HashSet<String>,
    starts: u32,
    running: u32,
    successes: u32,
    is_cancelled: bool,
    is_dead_lettered: bool,
}

#[derive(Default)]
struct Wait {
    began: Option<Time>,
    signalled: Option<Time>,
    /// Whether it got the signal.
    answer: Option<bool>,
}

#[derive(Default)]
pub struct FlowLedger {
    /// Reads of the partitions whose names have this text find nothing. The checks must notice.
    pub hides: Option<&'static str>,
    pub is_calm: bool,
    pub plans: Vec<Plan>,
    runs: HashMap<Task, Runs>,
    waits: HashMap<usize, Wait>,
    /// The result of each step that is in records, by its name.
    saved: HashMap<String, u64>,
    /// The ids whose success is in records.
    completed: HashSet<String>,
    /// For each id, the times of the failures that are in records.
    failures: HashMap<String, HashSet<u64>>,
    finished_jobs: HashSet<usize>,
    pub broken: Vec<String>,
    pub counts: Counts,
}

pub fn step_name(task: Task) -> String {
    format!("{task:?}")
}

impl FlowLedger {
    fn expect(&mut self, holds: bool, task: Task, problem: &str) {
        if !holds {
            let plan = &self.plans[task.flow];
            self.broken.push(format!("{task:?} {problem}: {:?} of {}", plan.shape, plan.nodes.len()));
        }
    }

    pub fn written(&mut self, partition: &str, record: &Record) {
        if !partition.contains(":steps:") && !partition.contains(":id:") {
            return;
        }
        let value: Value = serde_json::from_str(&record.value).unwrap();
        if let Some((name, result)) = value["name"].as_str().zip(value["saved"]["result"].as_u64()) {
            self.saved.entry(name.into()).or_insert(result);
        }
        let status = &value["status"];
        let id = status["id"].as_str().unwrap_or_default().to_owned();
        if status["state"] == "completed" {
            self.completed.insert(id);
        } else if status["state"] == "failed" {
            self.failures.entry(id).or_default().insert(status["since"].as_u64().unwrap());
        }
    }

    pub fn dead_lettered(&mut self, body: &str) {
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        if let Ok(task) = serde_json::from_value(body["data"].clone()) {
            self.runs.entry(task).or_default().is_dead_lettered = true;
            *self.counts.entry("dead letters").or_default() += 1;
        }
    }

    fn any(&self, flow: usize, place: Place, holds: impl Fn(&Runs) -> bool) -> bool {
        self.runs.get(&Task { flow, place }).is_some_and(holds)
    }

    fn has_succeeded(&self, flow: usize, index: usize) -> bool {
        self.any(flow, Place::Node(index), |runs| runs.successes > 0)
    }

    fn has_ended_badly(&self, flow: usize, index: usize) -> bool {
        self.any(flow, Place::Node(index), |runs| runs.is_cancelled || runs.is_dead_lettered)
    }

    /// A member that was to be added by one that has failed is not waited for.
    fn has_ended(&self, flow: usize, index: usize) -> bool {
        let mut adders = std::iter::successors(Some(index), |index| self.plans[flow].nodes[*index].added_by);
        self.has_succeeded(flow, index) || adders.any(|index| self.has_ended_badly(flow, index))
    }

    fn is_due(&self, Task { flow, place }: Task) -> bool {
        let (shape, mut all) = (self.plans[flow].shape, 0..self.plans[flow].nodes.len());
        match (place, shape) {
            (Place::Node(index @ 1..), Shape::Chain | Shape::Steps { .. }) => self.has_succeeded(flow, index - 1),
            (Place::Node(_), _) => true,
            (Place::Then, _) => all.all(|index| self.has_succeeded(flow, index)),
            (Place::Catch, _) => all.any(|index| self.has_ended_badly(flow, index)),
            (Place::Finally, Shape::WaitsForBatch) => all.skip(1).all(|index| self.has_ended(flow, index)),
            (Place::Finally, _) => all.all(|index| self.has_ended(flow, index)),
            (Place::Handler(index), _) => self.has_ended_badly(flow, index),
        }
    }

    /// A member without an id takes no lock, and neither does the handler of each of a job's failures wait for another.
    fn runs_as_one(&self, Task { flow, place }: Task) -> bool {
        match (place, self.plans[flow].shape) {
            (Place::Node(index), Shape::Batch | Shape::WaitsForBatch) => self.plans[flow].nodes[index].has_own_id,
            (place, _) => !matches!(place, Place::Handler(_)),
        }
    }

    /// Gives which start this is, from 1.
    pub fn started(&mut self, task: Task, id: &str) -> u32 {
        let (is_due, runs_as_one) = (self.is_due(task), self.runs_as_one(task));
        let runs = self.runs.entry(task).or_default();
        runs.ids.insert(id.into());
        (runs.starts, runs.running) = (runs.starts + 1, runs.running + 1);
        let (starts, is_alone) = (runs.starts, runs.running == 1 && runs.ids.len() == 1);
        self.expect(is_due, task, "ran early");
        self.expect(is_alone || !runs_as_one, task, "was doubled");
        self.expect(!self.completed.contains(id), task, "ran after its success was recorded");
        self.expect(!self.saved.contains_key(&step_name(task)), task, "ran again after it was saved");
        starts
    }

    pub fn stopped(&mut self, task: Task) {
        self.runs.get_mut(&task).unwrap().running -= 1;
    }

    pub fn ended(&mut self, task: Task, has_succeeded: bool) {
        let runs = self.runs.get_mut(&task).unwrap();
        if has_succeeded {
            runs.successes += 1
        } else {
            runs.is_cancelled = true
        }
        let is_once = runs.successes <= 1;
        self.expect(is_once || !self.is_calm, task, "succeeded twice where nothing failed");
    }

    pub fn step_gave(&mut self, task: Task, result: u64) {
        self.expect(
            self.saved.get(&step_name(task)) == Some(&result),
            task,
            "gave a result that was not the first saved",
        );
    }

    pub fn waits(&mut self, flow: usize, now: Time) {
        self.waits.entry(flow).or_default().began.get_or_insert(now);
    }

    pub fn signalled(&mut self, flow: usize, now: Time) {
        self.waits.entry(flow).or_default().signalled = Some(now);
    }

    pub fn wait_gave(&mut self, task: Task, has_signal: bool, now: Time) {
        let is_redriven = self.any(task.flow, Place::Node(0), |runs| runs.is_dead_lettered);
        let wait = self.waits.get_mut(&task.flow).unwrap();
        let (began, signalled, earlier) = (wait.began.unwrap(), wait.signalled, wait.answer.replace(has_signal));
        let is_late = signalled.is_some_and(|at| now.since(at.max(began)) > SIGNAL_TAKES) && earlier.is_none();
        self.expect(earlier.is_none_or(|earlier| earlier == has_signal), task, "changed the answer of its wait");
        self.expect(!is_late || is_redriven, task, "was not woken by its signal");
        let has_timed_out = signalled.is_none() && now + Duration::from_secs(2) >= began + SIGNAL_TIMEOUT;
        self.expect(has_signal || has_timed_out, task, "lost its signal, or timed out early");
    }

    pub fn finished(&mut self, flow: usize) {
        self.finished_jobs.insert(flow);
    }

    /// Checks that nothing is missing, once no job is left anywhere.
    pub fn close(&mut self) {
        for (flow, plan) in self.plans.clone().into_iter().enumerate() {
            let cancels = |index: usize| plan.nodes[index].conduct == Conduct::Cancel;
            let is_cut_off = |index: usize| match plan.shape {
                Shape::Chain => (0..=index).any(cancels),
                _ => std::iter::successors(Some(index), |index| plan.nodes[*index].added_by).any(cancels),
            };
            let mut expected: Vec<_> =
                (0..plan.nodes.len()).filter(|index| !is_cut_off(*index)).map(Place::Node).collect();
            match plan.shape {
                Shape::Batch if expected.len() == plan.nodes.len() => expected.extend([Place::Then, Place::Finally]),
                Shape::Batch => expected.extend([Place::Catch, Place::Finally]),
                Shape::WaitsForBatch => expected.push(Place::Finally),
                Shape::Steps { .. } => {
                    self.expect(
                        self.finished_jobs.contains(&flow),
                        Task { flow, place: Place::Node(0) },
                        "never finished",
                    );
                }
                Shape::Chain => {}
            }
            for place in expected {
                self.expect(self.any(flow, place, |runs| runs.successes > 0), Task { flow, place }, "is missing");
            }
            (0..plan.nodes.len()).for_each(|index| self.check_handlers(flow, index));
            *self.counts.entry("flows").or_default() += 1;
        }
        for (task, runs) in &self.runs {
            let kind = match (task.place, self.plans[task.flow].shape) {
                (Place::Node(_), Shape::Steps { .. }) => "steps",
                (Place::Node(_), Shape::Chain) => "links",
                (Place::Node(_), _) => "members",
                (Place::Handler(_), _) => "failure handlers",
                _ => "callbacks",
            };
            *self.counts.entry(kind).or_default() += u64::from(runs.successes > 0);
        }
    }

    /// A job that holds its id has one handler for each failure in its record.
    fn check_handlers(&mut self, flow: usize, index: usize) {
        let task = Task { flow, place: Place::Handler(index) };
        let handlers = self.runs.get(&task).map_or(0, |runs| runs.ids.len());
        if self.plans[flow].nodes[index].has_own_id {
            let failures = self.failures.get(&id_of(flow, index)).map_or(0, HashSet::len);
            self.expect(handlers <= failures, task, "was doubled");
            self.expect(handlers >= failures, task, "is missing");
        } else if self.is_calm {
            let has_failed = self.any(flow, Place::Node(index), |runs| runs.is_dead_lettered);
            self.expect(handlers == usize::from(has_failed), task, "is missing, or was doubled");
        }
    }
}

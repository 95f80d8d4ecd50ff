//! What each flow is made of, and how each of its jobs behaves.

use std::time::Duration;

use lambda_jobs::{Dispatch, Job};
use serde::{Deserialize, Serialize};

use crate::support::{HOUR, MINUTE};

/// From then on, no job is broken, and the operator retries the failed ones.
pub const MENDED_AFTER: Duration = Duration::from_mins(40);
pub const SIGNAL_TIMEOUT: Duration = Duration::from_hours(2);

/// One job of a flow: the flow's number, and the job's place in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Task {
    pub flow: usize,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    /// A job with steps, a link or a member, by its index in the plan.
    Node(usize),
    Then,
    Catch,
    Finally,
    Handler(usize),
}

impl Job for Task {
    const NAME: &str = "flow_task";
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Its nodes are its steps. Half way it sleeps, and waits for a signal that comes after this time, or never.
    Steps {
        signal_after: Option<Duration>,
    },
    Chain,
    Batch,
    /// A job sends the other nodes as a batch, and waits for them.
    WaitsForBatch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    Succeed,
    FailOnce,
    /// Fatal, until it is mended.
    Broken,
    Cancel,
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub conduct: Conduct,
    /// The member that adds it.
    pub added_by: Option<usize>,
    pub has_own_id: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub shape: Shape,
    pub nodes: Vec<Node>,
}

impl Plan {
    pub fn random() -> Self {
        let signal_after = fastrand::choice([None, Some(Duration::ZERO), Some(MINUTE), Some(HOUR)]).unwrap();
        let signal_after = signal_after.map(|most| most.mul_f64(fastrand::f64()));
        let (shape, count) = match fastrand::u8(..40) {
            0..14 => (Shape::Steps { signal_after }, fastrand::usize(2..7)),
            14..22 => (Shape::Chain, fastrand::usize(1..6)),
            22..35 => (Shape::Batch, fastrand::usize(..9)),
            35 => (Shape::Batch, fastrand::usize(60..140)),
            _ => (Shape::WaitsForBatch, fastrand::usize(1..6)),
        };
        let mut nodes = Vec::<Node>::new();
        for index in 0..count {
            let may_cancel = matches!(shape, Shape::Chain | Shape::Batch);
            let conduct = match fastrand::usize(..12 + 2 * count) {
                0 | 1 => Conduct::FailOnce,
                2 => Conduct::Broken,
                3 if may_cancel => Conduct::Cancel,
                _ => Conduct::Succeed,
            };
            let adder =
                (shape == Shape::Batch && index > 0 && fastrand::u8(..4) == 0).then(|| fastrand::usize(..index));
            nodes.push(Node { conduct, added_by: adder, has_own_id: fastrand::u8(..3) == 0 });
        }
        Self { shape, nodes }
    }

    pub fn job(&self, flow: usize, index: usize) -> Dispatch {
        let job = Dispatch::job(Task { flow, place: Place::Node(index) });
        if self.nodes[index].has_own_id { job.id(id_of(flow, index)) } else { job }
    }

    pub fn members(&self, flow: usize, added_by: Option<usize>) -> Vec<Dispatch> {
        let first = usize::from(self.shape == Shape::WaitsForBatch);
        let indexes = (first..self.nodes.len()).filter(|index| self.nodes[*index].added_by == added_by);
        indexes.map(|index| self.job(flow, index)).collect()
    }
}

pub fn id_of(flow: usize, index: usize) -> String {
    format!("job-{flow}-{index}")
}

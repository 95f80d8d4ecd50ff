//! The one job that every flow is made of. It tells the ledger what it does.

use std::time::Duration;

use lambda_jobs::{App, Context, Failure, JobError, JobResult};
use lambda_jobs_flows::{FlowContext, Flows};
use tokio::time::sleep;

use super::ledger::step_name;
use super::plan::{Conduct, MENDED_AFTER, Place, Plan, SIGNAL_TIMEOUT, Shape, Task};
use crate::simulation::faults::Outside;
use crate::simulation::process::State;
use crate::support::SECOND;

pub fn add_jobs(app: App<State>) -> App<State> {
    app.flows(Flows).job(run).on_failure(on_failure)
}

/// Tells the ledger when a run ends, however it ends.
struct Running<'a>(Task, &'a Outside);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.1.flows.lock().stopped(self.0);
    }
}

async fn run(task: Task, cx: Context<State>) -> JobResult {
    let plan = cx.state().outside.flows.lock().plans[task.flow].clone();
    match (task.place, plan.shape) {
        (_, Shape::Steps { .. }) => take_steps(task.flow, &plan, &cx).await,
        (Place::Node(0), Shape::WaitsForBatch) => {
            step(task, &plan, &cx).await?;
            cx.run_batch("members", plan.members(task.flow, None)).await?;
            step(Task { place: Place::Finally, ..task }, &plan, &cx).await
        }
        _ => work(task, &plan, &cx).await,
    }
}

async fn on_failure(task: Task, _: Failure, cx: Context<State>) -> JobResult {
    let Place::Node(index) = task.place else { return Ok(()) };
    let plan = cx.state().outside.flows.lock().plans[task.flow].clone();
    work(Task { place: Place::Handler(index), ..task }, &plan, &cx).await
}

async fn take_steps(flow: usize, plan: &Plan, cx: &Context<State>) -> JobResult {
    let outside = &cx.state().outside;
    for index in 0..plan.nodes.len() {
        let task = Task { flow, place: Place::Node(index) };
        if index == plan.nodes.len() / 2 {
            cx.sleep("rest", SECOND * fastrand::u32(..40)).await?;
            outside.flows.lock().waits(flow, outside.clock.now());
            let signal = cx.wait_for::<()>("go", SIGNAL_TIMEOUT).await?;
            outside.flows.lock().wait_gave(task, signal.is_some(), outside.clock.now());
        }
        step(task, plan, cx).await?;
    }
    outside.flows.lock().finished(flow);
    Ok(())
}

async fn step(task: Task, plan: &Plan, cx: &Context<State>) -> JobResult {
    let result = cx.step(&step_name(task), async || work(task, plan, cx).await.map(|()| fastrand::u64(..))).await?;
    cx.state().outside.flows.lock().step_gave(task, result);
    Ok(())
}

async fn work(task: Task, plan: &Plan, cx: &Context<State>) -> JobResult {
    let outside = &*cx.state().outside;
    let start = outside.flows.lock().started(task, cx.id());
    let _running = Running(task, outside);
    sleep(Duration::from_millis(fastrand::u64(..200))).await;
    if let Place::Node(index) = task.place {
        match plan.nodes[index].conduct {
            Conduct::FailOnce if start == 1 => return Err(JobError::retry("planned")),
            Conduct::Broken if outside.age() < MENDED_AFTER => return Err(JobError::fatal("planned")),
            Conduct::Cancel => {
                outside.flows.lock().ended(task, false);
                return Err(JobError::cancel("planned"));
            }
            _ if plan.shape == Shape::Batch => cx.add_to_batch(plan.members(task.flow, Some(index))).await?,
            _ => {}
        }
    }
    outside.flows.lock().ended(task, true);
    Ok(())
}

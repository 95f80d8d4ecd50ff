//! Flows in the same worlds. Here senders are killed too, the redrive policy takes jobs, and an operator retries them.

mod jobs;
mod ledger;
mod plan;

use std::time::Duration;

use futures_util::future::join_all;
use lambda_jobs::admin::Filter;
use lambda_jobs::ports::{Poll, Queue, QueueUrl};
use lambda_jobs::{Dispatch, Dispatcher, Message, Origin, Receipt};
use lambda_jobs_flows::FlowDispatcher;
use serde_json::json;
use tokio::time::{sleep, timeout};

pub use self::jobs::add_jobs;
pub use self::ledger::FlowLedger;
use self::plan::{MENDED_AFTER, Place, Plan, Shape, Task, id_of};
use super::ledger::Counts;
use super::process::{FAILED_QUEUE, QUEUES};
use super::world::World;
use super::{run_worlds, setting};
use crate::support::{DAY, MINUTE, SECOND, block_on};

const FLOWS_PER_WORLD: usize = 50;

#[test]
fn what_a_job_leads_to_is_never_early_missing_or_doubled() {
    let totals = run_worlds(setting("SIMULATED_FLOWS", 600) / FLOWS_PER_WORLD, |seed| simulate(seed, None));
    for kind in
        ["steps", "links", "members", "callbacks", "failure handlers", "fault: a sender was killed", "fault: redriven"]
    {
        assert!(totals.contains_key(kind), "there were no {kind}");
    }
}

#[test]
fn the_checks_notice_records_that_go_missing() {
    for (hidden, expected) in
        [(":steps:", "ran again after it was saved"), (":batch:ends:", "is missing"), (":signals:", "lost its signal")]
    {
        let (broken, _) = block_on(simulate(0, Some(hidden)));
        assert!(broken.iter().any(|problem| problem.contains(expected)), "hiding {hidden} gave {broken:#?}");
    }
}

async fn simulate(seed: u64, hides: Option<&'static str>) -> (Vec<String>, Counts) {
    fastrand::seed(seed);
    let world = World::new(seed, None);
    let outside = &world.outside;
    outside.ledger.lock().has_records = true;
    outside.flows.lock().plans = (0..FLOWS_PER_WORLD).map(|_| Plan::random()).collect();
    outside.flows.lock().hides = hides;
    outside.flows.lock().is_calm = outside.chance == 0.0;
    let queues = [QUEUES[0], FAILED_QUEUE].map(|url| url.parse::<QueueUrl>().unwrap());
    let ended = async {
        join_all((0..FLOWS_PER_WORLD).map(|flow| produce(&world, flow))).await;
        retry_until_none_are_left(&world, &queues).await;
    };
    let file = async {
        loop {
            world.poll(&queues[1]).await;
        }
    };
    let ended = tokio::select! {
        biased;
        ended = timeout(DAY / 2, ended) => ended,
        _ = async { tokio::join!(world.consume_all(&queues[..1]), file, redrive(&world, &queues)) } => unreachable!("consumers never end"),
        () = world.sweep_each_minute(&queues[..1]) => unreachable!("ticks never end"),
    };
    let (mut flows, mut ledger) = (outside.flows.lock(), outside.ledger.lock());
    if ended.is_err() {
        let kept =
            ["lambda-jobs:parked:due", "lambda-jobs:failed"].into_iter().flat_map(|start| outside.records.all(start));
        let queued = outside.sqs.messages(&queues[0]).into_iter().map(|(message, _)| message.body);
        flows.broken.push(format!(
            "a job is left after half a day: {:?}",
            kept.map(|record| record.value).chain(queued).next()
        ));
    }
    flows.close();
    flows.broken.append(&mut ledger.broken);
    flows.counts.append(&mut ledger.counts);
    (flows.broken.clone(), flows.counts.clone())
}

/// Makes a call until it succeeds, as a sender does that is killed now and then, and sometimes once more.
async fn insist(world: &World, call: impl AsyncFn() -> bool) {
    loop {
        let is_doomed = world.outside.strikes("fault: a sender was killed");
        let lifetime = if is_doomed { Duration::from_millis(fastrand::u64(..300)) } else { 10 * MINUTE };
        if timeout(lifetime, call()).await == Ok(true) && !world.outside.strikes("fault: sent again") {
            return;
        }
        sleep(SECOND * fastrand::u32(..30)).await;
    }
}

async fn produce(world: &World, flow: usize) {
    sleep(SECOND * fastrand::u32(..300)).await;
    let (dispatcher, plan) =
        (world.start_process().engine.dispatcher(), world.outside.flows.lock().plans[flow].clone());
    let signal = async {
        let Shape::Steps { signal_after: Some(wait) } = plan.shape else { return };
        sleep(wait).await;
        insist(world, async || dispatcher.signal(&id_of(flow, 0), "go", ()).await.is_ok()).await;
        world.outside.flows.lock().signalled(flow, world.outside.clock.now());
    };
    tokio::join!(insist(world, async || send(&dispatcher, flow, &plan).await), signal);
}

async fn send(dispatcher: &Dispatcher, flow: usize, plan: &Plan) -> bool {
    let task = |place| Task { flow, place };
    match plan.shape {
        Shape::Batch => {
            let batch = dispatcher.batch(flow.to_string()).then(task(Place::Then)).catch(task(Place::Catch));
            batch.finally(task(Place::Finally)).dispatch(plan.members(flow, None)).await.is_ok()
        }
        Shape::Chain => {
            let chain = dispatcher.chain(plan.job(flow, 0).id(id_of(flow, 0)));
            (1..plan.nodes.len()).fold(chain, |chain, index| chain.then(plan.job(flow, index))).await.is_ok()
        }
        _ if plan.nodes[0].has_own_id => dispatcher.dispatch(plan.job(flow, 0)).await.is_ok(),
        // Sent again, this is a duplicate of one message.
        _ => {
            let body = json!({ "uuid": id_of(flow, 0), "job": "flow_task", "data": task(Place::Node(0)) });
            dispatcher.dispatch(Dispatch::plain(body.to_string())).await.is_ok()
        }
    }
}

/// Now and then, the redrive policy takes a message, and the filing function gets it.
async fn redrive(world: &World, [queue, failed]: &[QueueUrl; 2]) {
    let (outside, engine) = (&world.outside, world.start_process().engine);
    while outside.chance > 0.0 && outside.age() < MENDED_AFTER {
        sleep(SECOND * fastrand::u32(..20) + outside.age() / 10).await;
        let Some(message) = outside.sqs.receive(queue, Poll::new(1, Duration::ZERO, DAY)).await.unwrap().pop() else {
            continue;
        };
        let receipt = message.receipt().unwrap().clone();
        // A round-robin signal holds no job.
        if !message.body.contains("flow_task") {
            outside.sqs.set_visibility(queue, &[&(&receipt, Duration::ZERO)]).await;
            continue;
        }
        outside.ledger.lock().count("fault: redriven");
        outside.note_dead_letter(&message.body, "the redrive policy");
        let mut letter = Message::clone(&message);
        letter.origin = Origin::Queue(Receipt::new(failed.clone(), "", outside.clock.now()));
        letter.redriven_from = Some("arn:aws:sqs:us-east-1:0:jobs".into());
        insist(world, async || engine.run_batch(vec![letter.clone()], None, None).await.unacknowledged.is_empty())
            .await;
        outside.sqs.delete(queue, &[&receipt]).await;
    }
}

async fn retry_until_none_are_left(world: &World, queues: &[QueueUrl; 2]) {
    let (outside, admin) = (&world.outside, world.start_process().engine.admin());
    sleep(MENDED_AFTER.saturating_sub(outside.age())).await;
    loop {
        sleep(10 * MINUTE).await;
        let filed =
            outside.records.all("lambda-jobs:failed").iter().filter(|record| record.value.contains("filed")).count();
        if filed == 0 && world.jobs_left(queues).await == 0 {
            return;
        }
        let mut pass = admin.failed_jobs(Filter::default()).unwrap();
        while let Ok(Some(jobs)) = pass.next().await {
            drop(pass.retry(&jobs, Some(&queues[0])).await);
        }
        drop(pass.finish().await);
    }
}

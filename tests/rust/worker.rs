//! The worker on the test kit. tests/e2e stops real ones.

use std::sync::Arc;

use lambda_jobs::flow::{Coordinator, Ending};
use lambda_jobs::testing::TestQueue;
use lambda_jobs::{App, Dispatch, Dispatcher, Error, Worker};
use lambda_jobs_flows::FlowDispatcher;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::support::{Bench, MINUTE, SECOND, history};

#[tokio::test(start_paused = true)]
async fn queues_are_served_in_order_of_priority() {
    let bench = Bench::new("concurrency = 1");
    for (n, queue) in ["low", "high", "low", "high"].into_iter().enumerate() {
        bench.send(json!({ "n": n })).queue(queue).await.unwrap();
    }
    let (engine, mut worker) = (bench.queue.engine(), Worker::new(bench.queue.engine().clone()));
    worker.queues = ["high", "low"].map(|name| engine.settings().queue(Some(name)).unwrap()).into();
    worker.stop_when_empty = true;
    worker.run_until(std::future::pending()).await.unwrap();
    assert_eq!((bench.order(), bench.queue.messages().len()), (vec![1, 3, 0, 2], 0));
}

#[tokio::test(start_paused = true)]
async fn heartbeats_keep_a_long_job_from_being_delivered_again() {
    let bench = Bench::new("");
    bench.send(json!({ "sleep": 200 })).await.unwrap();
    Worker::new(bench.queue.engine().clone()).run_until(sleep(4 * MINUTE)).await.unwrap();
    assert_eq!((bench.data().len(), bench.queue.messages().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_what_fits_the_grace_period_and_hands_back_the_rest_at_no_cost() {
    let (bench, began) = (Bench::new("concurrency = 2"), Instant::now());
    for sleep in [10, 600, 0] {
        bench.send(json!({ "n": sleep, "sleep": sleep })).await.unwrap();
    }
    Worker::new(bench.queue.engine().clone()).run_until(sleep(SECOND)).await.unwrap();
    assert!((25..28).contains(&began.elapsed().as_secs()));
    let left = bench.queue.messages();
    assert_eq!((bench.order(), left.len()), (vec![10, 600], 2));
    assert!(history(&left[1])["failures"].is_null());
}

#[tokio::test(start_paused = true)]
async fn polling_errors_are_counted_and_end_a_worker_that_has_a_limit() {
    let (engine, counts) =
        (crate::simulation::engine_whose_queue_is_down(), Arc::new(parking_lot::Mutex::new(Vec::new())));
    let (mut worker, sink, began) = (Worker::new(engine), counts.clone(), Instant::now());
    worker.max_poll_errors = 5;
    worker.on_poll_error = Some(Box::new(move |_, count| sink.lock().push(count)));
    assert!(worker.run_until(std::future::pending()).await.unwrap_err().to_string().contains("5 times in a row"));
    assert_eq!(*counts.lock(), [1, 2, 3, 4, 5]);
    assert!(began.elapsed() > 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_long_job_keeps_its_lease_by_renewing_it() {
    let bench = Bench::new("jobs.job.limit.concurrent = 1");
    for n in 0..2 {
        bench.send(json!({ "n": n, "sleep": 300 })).await.unwrap();
    }
    let working = tokio::spawn(Worker::new(bench.queue.engine().clone()).run_until(sleep(20 * MINUTE)));
    sleep(299 * SECOND).await;
    assert_eq!(bench.order(), [0]);
    working.await.unwrap().unwrap();
    assert_eq!(bench.order(), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn in_round_robin_a_job_is_held_until_its_first_heartbeat() {
    let bench = Bench::new("fairness.mode = 'round-robin'");
    bench.send(json!({ "sleep": 200 })).await.unwrap();
    let mut worker = Worker::new(bench.queue.engine().clone());
    worker.visibility = 10 * MINUTE;
    worker.run_until(sleep(4 * MINUTE)).await.unwrap();
    assert_eq!(bench.data().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn by_default_a_worker_waits_out_an_outage() {
    let (worker, began) = (Worker::new(crate::simulation::engine_whose_queue_is_down()), Instant::now());
    assert_eq!(worker.run_until(sleep(30 * MINUTE)).await, Ok(()));
    assert!(began.elapsed() >= 30 * MINUTE);
}

#[tokio::test(start_paused = true)]
async fn fifo_followers_keep_no_lane_idle() {
    let bench = Bench::new("");
    for (n, group) in ["long"; 10].into_iter().chain(["other"]).enumerate() {
        bench.send(json!({ "n": n, "sleep": 60 })).queue("jobs.fifo").group(group).await.unwrap();
    }
    let mut worker = Worker::new(bench.queue.engine().clone());
    worker.queues = vec![bench.queue.engine().settings().queue(Some("jobs.fifo")).unwrap()];
    worker.run_until(sleep(SECOND)).await.unwrap();
    assert_eq!(bench.order(), [0, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_was_fetched_ahead_is_handed_back_if_no_lane_comes_free() {
    let bench = Bench::new("concurrency = 1");
    for (n, sleep) in [0, 0, 0, 3600, 0, 0].into_iter().enumerate() {
        bench.send(json!({ "n": n, "sleep": sleep })).await.unwrap();
    }
    let second_worker = async {
        sleep(MINUTE).await;
        bench.run().await
    };
    let (worked, found) =
        tokio::join!(Worker::new(bench.queue.engine().clone()).run_until(sleep(2 * MINUTE)), second_worker);
    assert_eq!((worked, found.len()), (Ok(()), 2));
}

#[tokio::test(start_paused = true)]
async fn no_more_is_fetched_while_commits_fall_behind() {
    struct Slow;
    #[async_trait::async_trait]
    impl Coordinator for Slow {
        async fn ended(&self, endings: &[Ending<'_>]) -> Vec<Result<(), Error>> {
            sleep(10 * SECOND).await;
            vec![Ok(()); endings.len()]
        }

        async fn sweep(&self, _: &Dispatcher) -> Result<(), Error> {
            Ok(())
        }
    }
    let queue = TestQueue::new(App::stateless().flows(Slow).untyped("job", async |_, _| Ok(())));
    queue.dispatcher().batch("b").dispatch((0..2000).map(|n| Dispatch::named("job", n))).await.unwrap();
    Worker::new(queue.engine().clone()).run_until(sleep(5 * SECOND)).await.unwrap();
    assert!((1500..1700).contains(&queue.messages().len()), "{} are left", queue.messages().len());
}

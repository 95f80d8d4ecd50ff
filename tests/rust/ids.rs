//! An id names one job.

use lambda_jobs::Outcome::{Cancelled, Completed, Failed, Postponed, Retried};
use lambda_jobs::admin::Filter;
use lambda_jobs::{Dispatch, State};
use serde_json::json;

use crate::support::{Bench, DAY, HOUR, SECOND, assert_mentions, sent_id};

async fn state_of(bench: &Bench, id: &str) -> State {
    bench.admin().story(id, None).await.unwrap().unwrap().status.state
}

#[tokio::test(start_paused = true)]
async fn an_id_is_held_until_seven_days_after_its_job_ends() {
    let bench = Bench::new("");
    for n in 0..3 {
        assert_eq!(sent_id(bench.send(json!({ "n": n, "sleep": 1 })).id("ship-7").await), "ship-7");
    }
    assert_eq!(bench.run().await, [Cancelled, Cancelled, Completed]);
    assert_eq!((bench.contexts()[0].id(), state_of(&bench, "ship-7").await), ("ship-7", State::Completed));
    for (n, wait) in [(3, 6 * DAY), (4, DAY)] {
        bench.queue.advance(wait);
        bench.queue.dispatch(Dispatch::named("other", json!({ "n": n }))).id("ship-7").await.unwrap();
        bench.run().await;
    }
    assert_eq!(bench.order(), [0, 4]);
}

#[tokio::test(start_paused = true)]
async fn an_id_is_held_while_its_job_waits_however_long() {
    let bench = Bench::new("");
    bench.send(json!({ "n": 0 })).id("a").delay(300 * DAY).await.unwrap();
    bench.queue.advance(HOUR);
    bench.run().await;
    bench.queue.advance(299 * DAY);
    bench.send(json!({ "n": 1 })).id("a").await.unwrap();
    assert_eq!((bench.run().await, state_of(&bench, "a").await), (vec![Cancelled], State::Waiting));
    bench.queue.advance(DAY);
    bench.run().await;
    assert_eq!(bench.order(), [0]);
}

#[tokio::test(start_paused = true)]
async fn equal_bodies_from_another_producer_never_run_side_by_side() {
    let bench = Bench::new("");
    for _ in 0..2 {
        bench.send_body(json!({ "job": "job", "jobId": 7, "data": { "sleep": 60 } })).await.unwrap();
    }
    assert_eq!(bench.drain().await, [Postponed, Completed, Cancelled]);
    assert_eq!(bench.contexts()[0].id(), "7");
}

#[tokio::test(start_paused = true)]
async fn a_failed_job_keeps_its_id_until_it_is_retried_or_forgotten() {
    for queue in ["jobs", "fifo"] {
        let bench = Bench::new("defaults = { tries = 2, backoff = 1 }");
        let send = async |n, then| bench.send(json!({ "n": n, "then": then })).id("a").queue(queue).await.unwrap();
        let failed_jobs = async || {
            let mut pass = bench.admin().failed_jobs(Filter::default()).unwrap();
            let mut jobs = Vec::new();
            while let Some(page) = pass.next().await.unwrap() {
                jobs.extend(page);
            }
            (pass, jobs)
        };
        send(0, "fail").await;
        assert_eq!(bench.drain().await, [Retried, Failed]);
        bench.queue.file_failed().await;
        bench.queue.advance(89 * DAY);
        send(1, "succeed").await;
        assert_eq!(bench.drain().await, [Cancelled]);

        let (mut pass, jobs) = failed_jobs().await;
        assert_eq!(pass.retry(&jobs, None).await, [Ok(())]);
        assert_eq!(bench.drain().await, [Retried, Failed]);

        bench.queue.advance(SECOND);
        let (mut pass, jobs) = failed_jobs().await;
        assert_eq!(pass.forget(&jobs).await, [Ok(())]);
        send(2, "succeed").await;
        assert_eq!((bench.drain().await, bench.order()), (vec![Completed], vec![0, 0, 0, 0, 2]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_jobs_body_that_comes_back_unmarked_is_kept() {
    let (bench, body) = (Bench::new(""), json!({ "job": "job", "jobId": "a", "data": { "then": "fatal" } }));
    for _ in 0..2 {
        bench.send_body(&body).await.unwrap();
        assert_eq!(bench.run().await, [Failed]);
        bench.queue.advance(SECOND);
    }
    assert_eq!((bench.data().len(), bench.queue.failed().len()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_second_dispatch_leaves_a_tracked_jobs_state_alone() {
    let bench = Bench::new("defaults.track = true");
    let state = async || bench.queue.dispatcher().status("a").await.unwrap().unwrap().state;
    for (then, wait, expected) in
        [("succeed", 8, State::Completed), ("fatal", 0, State::Failed), ("", 0, State::Failed)]
    {
        bench.send(json!({ "then": then })).id("a").await.unwrap();
        bench.run().await;
        assert_eq!(state().await, expected);
        bench.queue.advance(wait * DAY);
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_that_cannot_be_kept_is_refused() {
    let bench = Bench::new("");
    for id in [String::new(), " a".into(), "x".repeat(129)] {
        assert_mentions(bench.send(json!({})).id(id).await.unwrap_err(), &["1 to 128 bytes"]);
    }
    assert_mentions(bench.send_body("text").id("a").await.unwrap_err(), &["no place for an id"]);
    let crowded = (0..10).fold(bench.send(json!({})).id("a"), |job, n| job.attribute(format!("a{n}"), "x"));
    assert_mentions(crowded.await.unwrap_err(), &["one free attribute"]);
}

//! A job that ends badly, in any way, has its failure handler run once.

use std::sync::Arc;

use lambda_jobs::Outcome::{Cancelled, Completed, Expired, Failed, Retried};
use lambda_jobs::admin::Filter;
use lambda_jobs::testing::TestQueue;
use lambda_jobs::{App, Context, Dispatch, Failure, Job, JobError, JobResult, Message, Origin, Receipt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::{HOUR, MINUTE, SECOND, assert_mentions, outcomes, retry_all, sent_id};

#[derive(Serialize, Deserialize)]
struct Order {
    then: String,
    #[serde(default)]
    text: String,
}

impl Job for Order {
    const NAME: &str = "order";
}

fn order(then: &str) -> Order {
    Order { then: then.into(), text: String::new() }
}

type Told = Arc<Mutex<Vec<(Order, Failure, Option<String>)>>>;

async fn obey(job: Order, _: Context) -> JobResult {
    match job.then.as_str() {
        "succeed" => Ok(()),
        "cancel" => Err(JobError::cancel("no need")),
        "fail" => Err(JobError::retry("declined")),
        "panic" => panic!("told to panic"),
        _ => Err(JobError::fatal("no such order")),
    }
}

fn app(toml: &'static str, variables: &[(&str, &str)]) -> (TestQueue, Told) {
    let told = Told::default();
    let noted = told.clone();
    let on_failure = move |job: Order, failure, cx: Context| {
        let fails = job.then == "fail twice over";
        noted.lock().push((job, failure, cx.tenant().map(Into::into)));
        async move { if fails { Err(JobError::retry("the mail is down")) } else { Ok(()) } }
    };
    (TestQueue::with_variables(App::stateless().config(toml).job(obey).on_failure(on_failure), variables), told)
}

#[tokio::test(start_paused = true)]
async fn it_gets_the_data_and_the_reason_of_each_bad_ending() {
    let (queue, told) = app("defaults = { tries = 2, retention = '1h' }", &[]);
    for (then, reason) in
        [("fail", "declined"), ("fatal", "no such order"), ("panic", "told to panic"), ("stale", "expired")]
    {
        let id = sent_id(queue.dispatch(order(then)).tenant("acme").await);
        queue.advance(u32::from(then == "stale") * 2 * HOUR);
        queue.drain().await;
        queue.file_failed().await;
        queue.drain().await;
        let [(job, failure, tenant)] = &std::mem::take(&mut *told.lock())[..] else {
            panic!("not told once of {then}")
        };
        assert_eq!((&*job.then, &failure.id, tenant.as_deref()), (then, &id, Some("acme")));
        assert_eq!(failure.has_expired, then == "stale");
        assert_mentions(&failure.reason, &[reason]);
    }
    for then in ["succeed", "cancel"] {
        queue.dispatch(order(then)).await.unwrap();
    }
    assert_eq!((outcomes(&queue.drain().await), told.lock().len()), (vec![Completed, Cancelled], 0));
}

#[tokio::test(start_paused = true)]
async fn it_is_retried_like_a_job_and_has_no_handler_of_its_own() {
    let (queue, told) = app("jobs.'order:on_failure'.tries = 2", &[]);
    queue.dispatch(order("fail twice over")).await.unwrap();
    assert_eq!((outcomes(&queue.drain().await), told.lock().len()), (vec![Failed, Retried, Failed], 2));
}

#[tokio::test(start_paused = true)]
async fn it_runs_once_for_duplicates_and_again_when_a_retry_fails() {
    for key in ["uuid", "jobId"] {
        let (queue, told) = app("defaults.unique = '1h'", &[]);
        let body = json!({ "job": "order", key: "a", "data": order("fatal") }).to_string();
        queue.dispatch(Dispatch::plain(&body)).await.unwrap();
        queue.run().await;
        queue.advance(SECOND);
        retry_all(&queue, Filter::default()).await;
        queue.run().await;
        assert_eq!(told.lock().len(), 2, "under `{key}`");
        queue.dispatch(Dispatch::plain(&body)).await.unwrap();
        queue.run().await;
        assert_eq!(told.lock().len(), 2, "under `{key}`");
    }
}

#[tokio::test(start_paused = true)]
async fn it_runs_for_a_job_that_the_redrive_policy_took() {
    let (queue, told) = app("", &[]);
    let (failed, now) = (queue.engine().settings().queue(Some("failed")).unwrap(), queue.engine().now());
    let body = json!({ "job": "order", "data": order("succeed") }).to_string();
    let mut letter = Message::new("m", body, now, Origin::Queue(Receipt::new(failed, "handle", now)));
    letter.redriven_from = Some("arn:aws:sqs:us-east-1:000000000000:jobs".into());
    for _ in 0..2 {
        assert!(queue.engine().run_batch(vec![letter.clone()], None, None).await.unacknowledged.is_empty());
    }
    assert_eq!((queue.run().await.len(), told.lock().len()), (2, 1));
    assert_mentions(&told.lock()[0].1.reason, &["redrive policy"]);
}

#[tokio::test(start_paused = true)]
async fn it_gets_the_data_of_routed_fifo_and_large_jobs() {
    let (queue, told) = app("route = [{ queue = 'topic', job = 'order' }, { topic = 't', job = 'order' }]", &[]);
    let with_text = |bytes| Order { text: "\"".repeat(bytes), ..order("fatal") };
    queue.publish("t", &json!(with_text(1)).to_string()).await;
    queue.run().await;
    for (bytes, name) in [(2, "topic"), (3, "fifo"), (400_000, "jobs"), (2_000_000, "jobs")] {
        queue.dispatch(with_text(bytes)).queue(name).await.unwrap();
        assert_eq!(outcomes(&queue.run().await), [Failed, Completed]);
    }
    assert_eq!(told.lock().iter().map(|told| told.0.text.len()).collect::<Vec<_>>(), [1, 2, 3, 400_000, 2_000_000]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_get_the_data_is_kept_and_says_why() {
    let (queue, told) = app("defaults.retention = '1h'", &[("JOBS_PAYLOAD_URL", "")]);
    queue.dispatch(Order { text: "\"".repeat(400_000), ..order("fatal") }).await.unwrap();
    assert_mentions(&queue.run().await[1].reason, &["too large", "JOBS_PAYLOAD_URL"]);
    queue.dispatch(Dispatch::named("order", json!({ "then": 1 }))).await.unwrap();
    queue.advance(2 * HOUR);
    let reports = queue.run().await;
    assert_mentions(&reports[1].reason, &["data.then: expected a string"]);
    assert_eq!((outcomes(&reports), told.lock().len()), (vec![Expired, Failed], 0));
}

#[tokio::test(start_paused = true)]
async fn of_a_tick_that_lambda_gave_up_on_it_runs_only_for_the_tasks_that_did_not() {
    let (queue, told) =
        app("schedule = [{ name = 'a', job = 'order', data = { then = 'succeed' }, cron = '* * * * *' }]", &[]);
    let minute =
        |back: u32| (queue.engine().now() - back * MINUTE).timestamp().strftime("%Y-%m-%dT%H:%M:00Z").to_string();
    queue.tick(&minute(0)).await;
    for (time, expected) in [(minute(0), 0), (minute(1), 1)] {
        let letter =
            json!({ "requestContext": { "condition": "RetriesExhausted" }, "requestPayload": { "time": time } });
        queue.dispatch(Dispatch::plain(letter.to_string())).queue("failed").await.unwrap();
        queue.file_failed().await;
        queue.run().await;
        assert_eq!(told.lock().len(), expected);
    }
}

#[tokio::test]
#[should_panic(expected = "set `queue` under [jobs.\"order:on_failure\"]")]
async fn an_app_whose_handler_has_no_queue_does_not_start() {
    app("route = [{ queue = 'jobs', job = 'order' }]", &[]);
}

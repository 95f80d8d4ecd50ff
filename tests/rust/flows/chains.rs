use std::sync::Arc;

use lambda_jobs::Outcome::{Cancelled, Completed, Failed};
use lambda_jobs::testing::TestQueue;
use lambda_jobs::{App, Dispatch, Extension, Forwarder};
use lambda_jobs_flows::{Chain, FlowDispatcher, Flows};
use serde_json::{Value, json};

use super::{Scripted, job};
use crate::support::{HOUR, assert_mentions, outcomes};

fn abc(app: &Scripted) -> Chain {
    app.dispatcher().chain(job(json!("a")).id("first")).then(job(json!("b"))).then(job(json!("c")))
}

#[tokio::test(start_paused = true)]
async fn a_failed_link_stops_the_chain_and_its_retry_resumes_it() {
    let app = Scripted::new("defaults.tries = 1");
    app.break_at("b");
    abc(&app).await.unwrap();
    assert_eq!(app.drain().await, [Completed, Failed]);
    app.mend_and_retry().await;
    assert_eq!((app.drain().await, app.notes().concat()), (vec![Completed, Completed], "abbc".into()));
}

#[tokio::test(start_paused = true)]
async fn a_chain_runs_once_though_it_and_each_of_its_links_come_twice() {
    let app = Scripted::new("");
    for _ in 0..2 {
        abc(&app).await.unwrap();
    }
    app.queue.dispatch(Dispatch::plain(&app.queue.messages()[0].body)).await.unwrap();
    assert!(app.drain().await.iter().filter(|outcome| **outcome == Cancelled).count() >= 3);
    assert_eq!(app.notes().concat(), "abc");
}

#[tokio::test(start_paused = true)]
async fn a_link_keeps_its_options_and_is_neither_dropped_nor_debounced() {
    let app = Scripted::new("jobs.other = { unique = '9h', debounce = '9h' }");
    app.queue.dispatch(Dispatch::named("other", "b")).delay(9 * HOUR).await.unwrap();
    let second = Dispatch::named("other", "b").delay(HOUR).tenant("two").queue("slow");
    app.dispatcher()
        .chain(job(json!("a")).tenant("one"))
        .then(second)
        .then(job(json!("c")).queue("fifo"))
        .await
        .unwrap();
    assert_eq!(app.run().await, [Completed]);
    app.queue.advance(HOUR);
    let completed = app.queue.run().await.into_iter().filter(|report| report.outcome == Completed);
    assert_eq!(completed.map(|report| report.tenant).collect::<Vec<_>>(), [Some("two".into()), None]);
}

#[tokio::test(start_paused = true)]
async fn a_link_whose_id_another_job_holds_ends_as_that_job_does() {
    let app = Scripted::new("");
    app.queue.dispatch(job(json!([{ "sleep": "s", "for": 600 }, "shared"])).id("x")).await.unwrap();
    for last in ["c", "d"] {
        app.dispatcher()
            .chain(job(Value::Null))
            .then(job(json!("never")).id("x"))
            .then(job(json!(last)))
            .await
            .unwrap();
    }
    app.drain().await;
    let mut notes = app.notes();
    notes[1..].sort();
    assert_eq!(notes, ["shared", "c", "d"]);
}

#[tokio::test(start_paused = true)]
async fn a_chain_that_cannot_be_kept_is_refused_whole() {
    let app = Scripted::new("");
    let with = |link| app.dispatcher().chain(job(Value::Null)).then(link);
    assert_mentions(with(Dispatch::plain("text")).await.unwrap_err(), &["plain body"]);
    assert_mentions(with(job(json!("x".repeat(300_000)))).await.unwrap_err(), &["first link", "256 KiB"]);
    let long = (0..999).fold(with(job(Value::Null)), |chain, _| chain.then(job(Value::Null)));
    assert_mentions(long.await.unwrap_err(), &["1000 links"]);
    assert_eq!(app.queue.messages().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_app_without_flows_keeps_a_link_unrun() {
    let queue = TestQueue::new(App::stateless().untyped("job", async |_, _| Ok(())));
    queue.dispatcher().chain(job(Value::Null)).then(job(Value::Null)).await.unwrap();
    assert_mentions(&queue.run().await[0].reason, &[".flows(lambda_jobs_flows::Flows)"]);
    assert_eq!(queue.failed().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_link_is_forwarded_under_its_own_name() {
    let forwarder: Forwarder = Arc::new(|cx| {
        let body: Value = serde_json::from_str(&cx.plain_body()).unwrap();
        Box::pin(
            async move { if body["job"] == "App\\Jobs\\Mail@send" { Ok(()) } else { Err("unknown class".into()) } },
        )
    });
    let queue = TestQueue::new(App::stateless().flows(Flows).extend(|_| {
        let mut extension = Extension::default();
        extension.forwarder = Some(forwarder);
        Ok(extension)
    }));
    let link = |bytes| Dispatch::named("App\\Jobs\\Mail@send", "x".repeat(bytes));
    queue.dispatcher().chain(link(2 << 20)).then(link(1)).await.unwrap();
    assert_eq!(outcomes(&queue.run().await), [Completed, Completed]);
}

use std::sync::Arc;

use lambda_jobs::Outcome::{Cancelled, Completed, Failed, Postponed, Released, Retried};
use lambda_jobs::admin::Filter;
use lambda_jobs::testing::TestQueue;
use lambda_jobs::{Dispatch, State};
use lambda_jobs_flows::{FlowContext, FlowDispatcher, StepState};
use serde_json::{Value, json};

use super::{Cx, Scripted, Stage, job, scripted_app};
use crate::support::{DAY, HOUR, MINUTE, SECOND, assert_mentions, retry_all};

const THREE_DAYS: u64 = 3 * 24 * 3600;

fn order() -> Dispatch {
    job(json!([{ "step": "charge" }, { "wait": "paid", "for": THREE_DAYS }, { "step": "ship" }])).id("order")
}

async fn sent(toml: &'static str, job: Dispatch) -> Scripted {
    let app = Scripted::new(toml);
    app.queue.dispatch(job).await.unwrap();
    app
}

#[tokio::test(start_paused = true)]
async fn a_saved_step_survives_retries_and_months_among_the_failed_jobs() {
    for queue in ["jobs", "fifo"] {
        let app = sent("defaults.tries = 2", job(json!([{ "step": "charge" }, { "step": "ship" }])).queue(queue)).await;
        app.break_at("ship");
        assert_eq!(app.drain().await, [Retried, Failed]);
        app.queue.file_failed().await;
        app.queue.advance(89 * DAY);
        app.mend_and_retry().await;
        assert_eq!(app.drain().await, [Completed]);
        assert_eq!(app.notes(), ["charge", "ship", "ship", "ship"]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_saved_step_resets_the_tries() {
    let app = sent("defaults.tries = 2", job(json!([{ "step": "a" }, { "step": "b" }, { "step": "c" }]))).await;
    for name in ["a", "b", "c"] {
        *app.stage.broken.lock() = vec![name.into()];
        assert_eq!(app.run().await, [Retried]);
        app.queue.advance(MINUTE);
    }
    assert_eq!(app.run().await, [Failed]);
}

#[tokio::test(start_paused = true)]
async fn a_job_outlasts_its_timeout_until_one_step_does_not_fit() {
    let steps = json!([{ "step": "a", "do": 7 }, { "step": "b", "do": 7 }, { "step": "c", "do": 11 }]);
    let app = sent("defaults = { tries = 1, timeout = 10 }", job(steps)).await;
    assert_eq!((app.drain().await, app.notes()), (vec![Released, Released, Failed], vec!["a".into(), "b".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_signal_wakes_its_job_and_one_that_comes_early_is_kept() {
    let app = sent("", order()).await;
    assert_eq!((app.run().await, app.notes()), (vec![Postponed], vec!["charge".into()]));
    let status = app.dispatcher().admin().story("order", None).await.unwrap().unwrap().status;
    assert_eq!((status.state, status.reason.unwrap()), (State::Waiting, "it waits for the signal `paid`".into()));
    let states =
        async || app.dispatcher().steps("order").await.unwrap().iter().map(|step| step.state).collect::<Vec<_>>();
    assert_eq!(states().await, [StepState::Done, StepState::Waiting]);

    app.queue.advance(3 * DAY - MINUTE);
    app.dispatcher().signal("order", "other", 0).await.unwrap();
    assert_eq!(app.run().await, []);
    for cents in [5, 6] {
        assert_eq!(app.dispatcher().signal("order", "paid", cents).await, Ok(true));
    }
    assert_eq!((app.run().await, app.notes()), (vec![Completed], vec!["paid: 5".into(), "ship".into()]));
    assert_eq!(states().await, [StepState::Done, StepState::Signalled, StepState::Done]);
    assert_eq!((app.dispatcher().signal("order", "paid", 7).await, app.queue.messages().len()), (Ok(false), 0));

    // A new job under this id has neither the steps nor the signals of the old one.
    app.queue.advance(8 * DAY);
    app.dispatcher().signal("order", "paid", 8).await.unwrap();
    app.queue.dispatch(order()).await.unwrap();
    assert_eq!((app.run().await, app.notes().join(" ")), (vec![Completed], "charge paid: 8 ship".into()));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_stands_against_a_late_signal_and_uses_up_no_retention() {
    let app = sent("defaults.retention = '1h'", order()).await;
    app.break_at("ship");
    app.run().await;
    app.queue.advance(3 * DAY + SECOND);
    app.dispatcher().signal("order", "paid", 5).await.unwrap();
    assert_eq!(app.run().await, [Retried]);
    app.stage.broken.lock().clear();
    assert_eq!(app.drain().await, [Completed]);
    assert_eq!(app.notes(), ["charge", "paid: null", "ship", "paid: null", "ship"]);
}

#[tokio::test(start_paused = true)]
async fn sleeps_outlast_the_fourteen_days_and_cannot_be_swallowed() {
    let sleep = |name| json!({ "ignore": { "sleep": name, "for": 365 * 24 * 3600 } });
    let app = sent("", job(json!([{ "step": "a" }, sleep("one"), sleep("two"), { "step": "b" }]))).await;
    let mut days = 0;
    while !app.run().await.contains(&Completed) {
        app.queue.advance(DAY);
        days += 1;
    }
    assert_eq!((days, app.notes()), (730, vec!["a".into(), "b".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_loses_no_step() {
    let app = sent("", job(json!([{ "step": "a" }, { "sleep": "rest", "for": 60 }, { "step": "b" }]))).await;
    app.run().await;
    app.dispatcher().admin().pause(Default::default()).await.unwrap();
    for _ in 0..200 {
        app.queue.advance(DAY);
        app.run().await;
    }
    app.dispatcher().admin().resume(&Default::default()).await.unwrap();
    assert_eq!((app.run().await, app.notes()), (vec![Completed], vec!["a".into(), "b".into()]));
}

#[tokio::test(start_paused = true)]
async fn on_fifo_a_sleep_holds_up_its_group_and_a_wait_is_refused() {
    let app =
        sent("defaults.retention = '2d'", job(json!([{ "sleep": "rest", "for": THREE_DAYS }, "first"])).queue("fifo"))
            .await;
    app.queue.dispatch(order().queue("fifo").retention(9 * DAY)).await.unwrap();
    assert_mentions(&app.queue.drain().await.last().unwrap().reason, &["FIFO", "standard queue"]);
    assert_eq!(app.notes(), ["first", "charge"]);
}

#[tokio::test(start_paused = true)]
async fn steps_beside_a_wait_finish_before_the_job_is_suspended() {
    let branches = json!([
        { "wait": "a", "for": THREE_DAYS },
        [{ "wait": "b", "for": THREE_DAYS }, { "step": "after b" }],
        [{ "step": "ask", "do": 5 }, { "step": "remind", "do": 5 }],
        [{ "sleep": "rest", "for": 3600 }, { "step": "rested" }],
    ]);
    let app = sent("", job(json!({ "join": branches })).id("x")).await;
    assert_eq!((app.run().await, app.notes()), (vec![Postponed], vec!["ask".into(), "remind".into()]));
    app.queue.advance(HOUR);
    assert_eq!((app.run().await, app.notes()), (vec![Postponed], vec!["rested".into()]));
    app.dispatcher().signal("x", "b", 2).await.unwrap();
    assert_eq!((app.run().await, app.notes()), (vec![Postponed], vec!["b: 2".into(), "after b".into()]));
    app.dispatcher().signal("x", "a", 1).await.unwrap();
    assert_eq!(app.run().await, [Completed]);
}

#[tokio::test(start_paused = true)]
async fn duplicates_take_turns_and_a_stray_one_runs_nothing_again() {
    let script = json!([{ "step": "charge", "do": 60 }, { "wait": "paid", "for": 25 * 24 * 3600 }, { "step": "ship" }]);
    let body = json!({ "uuid": "u", "job": "job", "data": script }).to_string();
    let app = sent("", Dispatch::plain(&body)).await;
    app.queue.dispatch(Dispatch::plain(&body)).await.unwrap();
    app.run().await;
    app.queue.advance(MINUTE);
    app.run().await;
    app.queue.dispatch(Dispatch::plain(&body)).delay(15 * MINUTE).await.unwrap();
    app.dispatcher().signal("u", "paid", 1).await.unwrap();
    let outcomes = app.drain().await;
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Cancelled).count(), 2, "{outcomes:?}");
    assert_eq!(app.notes(), ["charge", "paid: 1", "ship"]);
}

#[tokio::test(start_paused = true)]
async fn two_jobs_that_share_a_messages_id_have_their_own_steps() {
    let app = Scripted::new("");
    for name in ["job", "other"] {
        let script = json!([{ "step": "a" }, (name == "job").then(|| json!({ "wait": "go", "for": 60 }))]);
        app.queue
            .dispatch(Dispatch::plain(json!({ "uuid": "u", "job": name, "data": script }).to_string()))
            .await
            .unwrap();
        app.run().await;
        app.queue.advance(SECOND);
    }
    app.dispatcher().signal("u", "go", 1).await.unwrap();
    assert_eq!((app.run().await, app.notes().join(" ")), (vec![Completed], "a a go: 1".into()));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_a_waiting_job_at_once() {
    let app = sent("", order()).await;
    app.run().await;
    app.dispatcher().admin().cancel_ids(["order"]).await.unwrap().end_parked().await.unwrap();
    assert_eq!((app.run().await, app.dispatcher().signal("order", "paid", 1).await), (vec![Cancelled], Ok(false)));
}

#[tokio::test(start_paused = true)]
async fn a_step_that_failed_may_be_tried_again_in_the_same_run() {
    let app = sent("", job(json!([{ "ignore": { "step": "a", "do": "down" } }, { "step": "a" }]))).await;
    app.break_at("down");
    assert_eq!(app.run().await, [Completed]);
}

#[tokio::test(start_paused = true)]
async fn each_misuse_fails_the_job_with_its_remedy() {
    let large: Value = (0..66).map(|n| json!({ "step": n.to_string(), "bytes": 262_000 })).collect();
    let cases = [
        (json!([{ "step": "a" }, { "sleep": "a" }]), "`a` is used twice"),
        (json!({ "step": " " }), "1 to 200 bytes"),
        (json!({ "step": "a", "do": { "sleep": "b", "for": 1 } }), "`b` waits inside a step"),
        (json!({ "sleep": "a", "for": 400 * 24 * 3600 }), "over a year"),
        (json!({ "step": "a", "bytes": 300_000 }), "step `a` is 300002 bytes"),
        (large, "16 MiB of results"),
        (json!({ "add": [] }), "only a member"),
        (json!({ "report": "" }), "not sent in one"),
    ];
    for (script, expected) in cases {
        let report = sent("", job(script)).await.queue.run().await.remove(0);
        assert_eq!(report.outcome, Failed);
        assert_mentions(report.reason, &[expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_saved_value_that_no_longer_fits_is_an_error_that_does_not_quote_it() {
    let app = sent("", job(json!({ "wait": "paid", "for": 60 })).id("a")).await;
    app.dispatcher().signal("a", "paid", "secret").await.unwrap();
    let reason = app.queue.run().await.remove(0).reason;
    assert_mentions(&reason, &["signal `paid`", "expected u32, found a string"]);
    assert!(!reason.contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_failed_while_sending_its_batch_finishes_it_days_later() {
    let stage = Arc::<Stage>::default();
    let send = async |_, cx: Cx| {
        let last = if cx.is_renewed() { job(json!("b")) } else { Dispatch::unreadable("the database is down") };
        cx.run_batch("rows", [job(json!("a")), last]).await.map(drop)
    };
    let app = Scripted { queue: TestQueue::new(scripted_app(&stage).untyped("sender", send)), stage };
    app.queue.dispatch(Dispatch::named("sender", ())).await.unwrap();
    app.run().await;
    app.queue.advance(3 * DAY);
    app.run().await;
    app.mend_and_retry().await;
    assert_eq!((app.run().await.last(), app.notes().concat()), (Some(&Completed), "ab".into()));
}

#[tokio::test(start_paused = true)]
async fn a_job_sends_a_batch_once_and_waits_for_it() {
    let app =
        sent("defaults.tries = 1", job(json!([{ "batch": ["a", "b", { "sleep": "c", "for": 60 }] }, "after"]))).await;
    app.break_at("b");
    app.break_at("after");
    app.drain().await;
    assert_eq!(app.notes(), ["a", "b", "2 of 3", "after"]);
    app.mend_and_retry().await;
    app.drain().await;
    assert_eq!(app.notes(), ["b", "2 of 3", "after"]);
}

#[tokio::test(start_paused = true)]
async fn forgetting_a_spare_dead_letter_keeps_the_steps_and_forgetting_the_last_drops_the_signals() {
    let app = sent("defaults.tries = 1", order()).await;
    let (body, admin) = (app.queue.messages().remove(0).body, app.dispatcher().admin());
    let forget = async |reason: &str| {
        let mut filter = Filter::default();
        filter.reason = Some(reason.into());
        let mut pass = admin.failed_jobs(filter).unwrap();
        while let Some(jobs) = pass.next().await.unwrap() {
            assert!(pass.forget(&jobs).await.iter().all(Result::is_ok));
        }
        pass.finish().await.unwrap();
    };
    app.break_at("ship");
    app.dispatcher().signal("order", "paid", 1).await.unwrap();
    app.run().await;
    app.queue.advance(SECOND);
    app.queue.dispatch(Dispatch::plain(body)).await.unwrap();
    assert_eq!(app.run().await, [Failed]);
    forget("this id has failed").await;
    app.queue.advance(SECOND);
    retry_all(&app.queue, Filter::default()).await;
    assert_eq!((app.run().await, app.notes().join(" ")), (vec![Failed], "charge paid: 1 ship paid: 1 ship".into()));
    forget("broken").await;
    app.queue.dispatch(order()).await.unwrap();
    assert_eq!((app.run().await, app.notes()), (vec![Postponed], vec!["charge".into()]));
}

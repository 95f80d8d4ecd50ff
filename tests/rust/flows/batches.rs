use std::sync::Arc;

use futures_util::{StreamExt, stream};
use lambda_jobs::Dispatch;
use lambda_jobs::Outcome::{Cancelled, Completed};
use lambda_jobs::testing::TestQueue;
use lambda_jobs_flows::{Batch, BatchSent, BatchState, FlowContext, FlowDispatcher};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Scripted, Stage, job, scripted_app};
use crate::support::{DAY, HOUR, MINUTE, SECOND, assert_mentions, block_on, seeded};

const ONE_TRY: &str = "defaults.tries = 1";

impl Scripted {
    fn batch(&self) -> Batch {
        let report = |name| job(json!({ "report": name }));
        self.dispatcher().batch("b").then(report("then")).catch(report("catch")).finally(report("finally"))
    }

    /// The callbacks that have run since the last call.
    fn reports(&self) -> Vec<String> {
        self.notes().into_iter().filter(|note| note.contains(" of ")).collect()
    }

    async fn state(&self) -> BatchState {
        self.batch().status().await.unwrap().unwrap().state
    }
}

fn numbered(count: usize) -> impl Iterator<Item = Dispatch> {
    (0..count).map(|n| job(json!(n.to_string())))
}

fn broken_after(count: usize) -> impl Iterator<Item = Dispatch> {
    numbered(count).chain([Dispatch::unreadable("the database is down")])
}

#[tokio::test(start_paused = true)]
async fn the_callbacks_run_once_after_every_member_at_any_size() {
    for count in [0, 1, 64, 65, 3000] {
        let app = Scripted::new("");
        assert_eq!(app.batch().dispatch(numbered(count)).await, Ok(BatchSent::Sealed { members: count }));
        for message in app.queue.messages().iter().step_by(3) {
            app.queue.dispatch(Dispatch::plain(&message.body)).await.unwrap();
        }
        assert_eq!(app.batch().dispatch(numbered(9)).await, Ok(BatchSent::AlreadySealed));
        app.drain().await;
        assert_eq!(app.reports(), ["then", "finally"].map(|name| format!("{name}: {count} of {count}, 0 failed")));
        assert_eq!(app.state().await, BatchState::Completed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_fires_catch_at_once_and_holds_then_until_a_retry_months_later() {
    let app = Scripted::new(ONE_TRY);
    app.break_at("0");
    app.break_at("70");
    app.batch().dispatch(numbered(100).chain([job(Value::Null).delay(HOUR)])).await.unwrap();
    app.run().await;
    assert_eq!((app.reports(), app.state().await), (vec!["catch: 98 of 101, 2 failed".into()], BatchState::Running));
    app.drain().await;
    assert_eq!((app.reports(), app.state().await), (vec!["finally: 99 of 101, 2 failed".into()], BatchState::Failed));
    app.queue.file_failed().await;
    app.queue.advance(80 * DAY);
    app.mend_and_retry().await;
    app.drain().await;
    assert_eq!(app.reports(), ["then: 101 of 101, 0 failed"]);
}

#[tokio::test(start_paused = true)]
async fn every_ending_counts() {
    let app = Scripted::new("jobs.other = { unique = '1h', once = true }");
    let unique = || Dispatch::named("other", "u");
    let members =
        [unique(), unique(), job(json!("cancel")), job(json!("stale")).retention(SECOND), job(json!(null)).id("x")];
    app.batch().dispatch(members).await.unwrap();
    app.queue.dispatch(Dispatch::plain(&app.queue.messages()[0].body)).await.unwrap();
    app.dispatcher().admin().cancel_ids(["x"]).await.unwrap();
    app.queue.advance(MINUTE);
    app.drain().await;
    assert_eq!(app.reports(), ["catch: 2 of 5, 3 failed", "finally: 2 of 5, 3 failed"]);
}

#[tokio::test(start_paused = true)]
async fn success_is_final() {
    let app = Scripted::new(ONE_TRY);
    app.batch().dispatch([job(json!("a")), job(Value::Null).delay(HOUR)]).await.unwrap();
    let first = app.queue.messages().remove(0).body;
    app.run().await;
    app.break_at("a");
    app.queue.dispatch(Dispatch::plain(first)).await.unwrap();
    app.drain().await;
    assert_eq!(app.reports(), ["then: 2 of 2, 0 failed", "finally: 2 of 2, 0 failed"]);
}

#[tokio::test(start_paused = true)]
async fn members_are_known_by_their_ids() {
    let app = Scripted::new(ONE_TRY);
    app.break_at("failed before");
    for id in ["done before", "failed before"] {
        app.queue.dispatch(job(json!(id)).id(id)).await.unwrap();
    }
    app.run().await;
    let ids = ["twice", "done before", "twice", "failed before"];
    app.batch().dispatch(ids.map(|id| job(json!(id)).id(id))).await.unwrap();
    app.drain().await;
    assert_eq!(app.notes()[2..], ["twice", "catch: 2 of 3, 1 failed", "finally: 2 of 3, 1 failed"]);
    app.mend_and_retry().await;
    app.drain().await;
    assert_eq!(app.notes(), ["failed before", "then: 3 of 3, 0 failed"]);
}

#[tokio::test(start_paused = true)]
async fn members_add_members_once_however_often_they_run() {
    let app = Scripted::new("");
    app.break_at("again");
    let slow = json!({ "sleep": "s", "for": 3600 });
    app.batch().dispatch([job(json!([{ "add": ["child", { "add": [slow, "grandchild"] }] }, "again"]))]).await.unwrap();
    app.run().await;
    app.stage.broken.lock().clear();
    app.queue.advance(MINUTE);
    app.run().await;
    assert_eq!(app.notes(), ["again", "child", "grandchild", "again"]);
    app.drain().await;
    assert_eq!(app.reports(), ["then: 5 of 5, 0 failed", "finally: 5 of 5, 0 failed"]);
}

#[tokio::test(start_paused = true)]
async fn an_unsealed_batch_fires_nothing_and_is_finished_only_by_the_same_members() {
    let app = Scripted::new(ONE_TRY);
    app.break_at("5");
    assert_mentions(
        app.batch().dispatch(broken_after(1500)).await.unwrap_err(),
        &["member 1501: the database is down"],
    );
    app.drain().await;
    assert_eq!((app.notes().len(), app.state().await), (1500, BatchState::Unsealed));
    for others in [0..0, 0..1280, 0..1499, 1..2000] {
        let members = others.map(|n| job(json!(n.to_string())));
        assert_mentions(app.batch().dispatch(members).await.unwrap_err(), &["begun with other members"]);
    }
    app.batch().dispatch(numbered(1501)).await.unwrap();
    app.drain().await;
    assert_eq!(app.notes(), ["1500", "catch: 1499 of 1501, 1 failed", "finally: 1500 of 1501, 1 failed"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_stream_is_sent_as_it_comes_and_may_race_a_quick_one() {
    let app = Scripted::new("");
    let slow = stream::iter(numbered(10)).then(async |member| {
        tokio::time::sleep(SECOND).await;
        member
    });
    let quick = async {
        tokio::time::sleep(SECOND * 7 / 2).await;
        assert_eq!(app.queue.messages().len(), 3);
        app.batch().dispatch(numbered(10)).await
    };
    tokio::try_join!(app.batch().dispatch_stream(slow), quick).unwrap();
    assert_eq!(app.drain().await, [Completed; 12]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_never_sealed_is_given_up_on_after_a_day() {
    let app = Scripted::new("");
    app.batch().dispatch(broken_after(2)).await.unwrap_err();
    for (wait, expected) in
        [(23 * HOUR, &[][..]), (2 * HOUR, &["catch: 2 of 2, 0 failed", "finally: 2 of 2, 0 failed"])]
    {
        app.queue.advance(wait);
        app.run().await;
        assert_eq!(app.reports(), expected);
    }
    assert_eq!(app.state().await, BatchState::Abandoned);
    assert_mentions(app.batch().dispatch(numbered(3)).await.unwrap_err(), &["given up on", "new id"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_queued_and_parked_members_and_no_others() {
    let app = Scripted::new("");
    let waits = json!({ "wait": "never", "for": 3600 * 72 });
    app.batch().dispatch([job(json!("done")), job(waits), job(json!("late")).delay(MINUTE)]).await.unwrap();
    app.dispatcher().batch("other").dispatch([job(json!("other")).delay(MINUTE)]).await.unwrap();
    app.run().await;
    assert_eq!(app.batch().cancel().await, Ok(true));
    assert_eq!(app.run().await, [Cancelled, Completed]);
    app.queue.advance(MINUTE);
    app.run().await;
    assert_eq!(app.notes(), ["done", "catch: 1 of 3, 1 failed", "other", "finally: 1 of 3, 2 failed"]);
    assert_eq!(app.state().await, BatchState::Cancelled);
    for id in ["other", "unknown"] {
        assert_eq!(app.dispatcher().batch(id).cancel().await, Ok(false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_completed_batch_is_listed_for_thirty_days_and_then_frees_its_id() {
    let app = Scripted::new("");
    let listed =
        async || app.dispatcher().batches(9).await.unwrap().into_iter().map(|batch| batch.id).collect::<Vec<_>>();
    app.batch().dispatch(numbered(1)).await.unwrap();
    app.queue.advance(SECOND);
    app.dispatcher().batch("newer").dispatch([job(json!("cancel"))]).await.unwrap();
    for (wait, expected) in [(SECOND, &["newer", "b"][..]), (HOUR, &["newer", "b"]), (31 * DAY, &["newer"])] {
        app.queue.advance(wait);
        app.run().await;
        assert_eq!(listed().await, expected);
    }
    app.notes();
    app.batch().dispatch(numbered(2)).await.unwrap();
    app.run().await;
    assert_eq!(app.reports().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn large_and_fifo_members_count_as_any_do() {
    let app = Scripted::new("");
    let large = job(json!({ "ignore": null, "text": "x".repeat(2 << 20) }));
    app.batch().dispatch(numbered(30).map(|member| member.queue("fifo")).chain([large])).await.unwrap();
    app.drain().await;
    let notes = app.notes();
    assert_eq!(
        (notes[..30].concat(), &*notes[30]),
        ((0..30).map(|n| n.to_string()).collect(), "then: 31 of 31, 0 failed")
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_id_or_callback_is_refused_before_anything_is_sent() {
    let app = Scripted::new("");
    assert_mentions(app.dispatcher().batch("").dispatch(numbered(1)).await.unwrap_err(), &["1 to 100 bytes"]);
    let batch = app.dispatcher().batch("b").then(job(Value::Null).tries(0));
    assert_mentions(batch.dispatch(numbered(1)).await.unwrap_err(), &["`then` callback", "one try"]);
    assert_eq!((app.queue.messages().len(), app.batch().status().await), (0, Ok(None)));
    let member = job(Value::Null).queue("fifo").dedup_id("d");
    assert_mentions(app.batch().dispatch([member]).await.unwrap_err(), &["`dedup_id`", "`id` instead"]);
}

/// A member's script, how many members it stands for, and how many of those fail.
fn member() -> impl Strategy<Value = (Value, u64, u64)> {
    let leaf = prop_oneof![5 => Just((json!("ok"), 1, 0)), 1 => Just((json!("bad"), 1, 1))];
    leaf.prop_recursive(3, 40, 5, |inner| {
        prop::collection::vec(inner, 0..5).prop_map(|added| {
            let (total, failed) = added.iter().fold((1, 0), |sum, member| (sum.0 + member.1, sum.1 + member.2));
            (json!({ "add": added.into_iter().map(|member| member.0).collect::<Value>() }), total, failed)
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    #[test]
    fn finally_sees_the_whole_of_any_tree(members in prop::collection::vec(member(), 0..80)) {
        let (total, failed) = members.iter().fold((0, 0), |sum, member| (sum.0 + member.1, sum.1 + member.2));
        let reports = block_on(async {
            let app = Scripted::new(ONE_TRY);
            app.break_at("bad");
            app.batch().dispatch(members.into_iter().map(|member| job(member.0))).await.unwrap();
            app.drain().await;
            app.reports()
        });
        let first = if failed > 0 { "catch" } else { "then" };
        prop_assert!(reports.len() == 2 && reports[0].starts_with(first));
        prop_assert_eq!(&reports[1], &format!("finally: {} of {total}, {failed} failed", total - failed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_with_an_id_is_sent_though_a_chunk_that_failed_had_it_first() {
    let stage = Arc::<Stage>::default();
    let add = async |_, cx: super::Cx| {
        let queue = if cx.attempt() == 1 { "missing" } else { "jobs" };
        cx.add_to_batch([job(json!(["child", cx.attempt()])).id("child").queue(queue)]).await
    };
    let queue = TestQueue::new(scripted_app(&stage).untyped("adder", add));
    queue.dispatcher().batch("b").dispatch([Dispatch::named("adder", ())]).await.unwrap();
    queue.drain().await;
    assert_eq!(*stage.notes.lock(), ["child"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_member_makes_no_duplicate_of_an_equal_unique_job() {
    let app = Scripted::new("jobs.other.unique = '1h'");
    let members = || [Dispatch::named("other", "u")];
    app.dispatcher().batch("first").dispatch(members()).await.unwrap();
    app.dispatcher().batch("first").cancel().await.unwrap();
    app.batch().dispatch(members()).await.unwrap();
    app.drain().await;
    assert_eq!(app.notes()[..2], ["u", "then: 1 of 1, 0 failed"]);
}

#[tokio::test(start_paused = true)]
async fn a_member_waits_weeks_for_the_job_that_holds_its_id_unless_it_is_cancelled() {
    let app = Scripted::new("");
    app.queue.dispatch(job(json!({ "sleep": "s", "for": 20 * 24 * 3600 })).id("x")).await.unwrap();
    app.run().await;
    let members = || [job(Value::Null).id("x")];
    app.batch().dispatch(members()).await.unwrap();
    app.dispatcher().batch("other").finally(job(json!("cancelled"))).dispatch(members()).await.unwrap();
    app.run().await;
    app.dispatcher().batch("other").cancel().await.unwrap();
    for _ in 0..21 {
        app.queue.advance(DAY);
        app.run().await;
    }
    assert_eq!(app.notes(), ["cancelled", "then: 1 of 1, 0 failed", "finally: 1 of 1, 0 failed"]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_sent_again_keeps_its_steps() {
    let app = Scripted::new("");
    let members = |queue| [job(json!({ "step": "once" })).delay(MINUTE), job(Value::Null).queue(queue)];
    app.batch().dispatch(members("missing")).await.unwrap_err();
    app.queue.advance(SECOND);
    app.batch().dispatch(members("jobs")).await.unwrap();
    app.drain().await;
    assert_eq!(app.notes()[..2], ["once", "then: 2 of 2, 0 failed"]);
}

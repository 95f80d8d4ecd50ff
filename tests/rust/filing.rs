//! Failed jobs that have been filed in records.

use lambda_jobs::Outcome::{Completed, Failed};
use lambda_jobs::admin::{FailureGroups, Filter};
use lambda_jobs::{ErrorKind, State, Time};
use serde_json::json;

use crate::operate::list;
use crate::support::{Bench, DAY, assert_mentions, retry_all, sent_id};

async fn fail(bench: &Bench, ids_and_reasons: &[(&str, &str)]) {
    for (id, reason) in ids_and_reasons {
        bench
            .send_body(json!({ "uuid": id, "job": "job", "data": { "then": "fatal", "reason": reason } }))
            .await
            .unwrap();
    }
    bench.run().await;
    bench.queue.file_failed().await;
}

fn filter(narrow: impl FnOnce(&mut Filter)) -> Filter {
    let mut filter = Filter::default();
    narrow(&mut filter);
    filter
}

#[tokio::test(start_paused = true)]
async fn filing_keeps_all_that_the_queue_showed_and_runs_nothing() {
    let bench = Bench::new("");
    bench
        .send(json!({ "then": "fatal", "text": "é\"".repeat(200_000) }))
        .tenant("acme")
        .attribute("a", "b")
        .await
        .unwrap();
    bench.send_body("not a job").await.unwrap();
    bench.run().await;
    bench.send(json!({})).queue("failed").await.unwrap();
    let describe = async || {
        let mut jobs = list(&bench, Filter::default()).await;
        jobs.sort_by_key(|job| job.message.id.clone());
        let facts = jobs.into_iter().map(|job| {
            let (message, source) = (job.message, job.source.map(|queue| queue.to_string()));
            json!([
                job.id,
                job.job,
                job.reason,
                job.tries,
                job.tenant,
                job.failed_at,
                source,
                message.body,
                message.attributes
            ])
        });
        facts.collect::<Vec<_>>()
    };
    let before = describe().await;
    bench.queue.file_failed().await;
    assert!(before.len() == 3 && describe().await == before);
    assert_eq!((bench.queue.failed().len(), bench.data().len()), (0, 1));
    assert_eq!(bench.admin().status().await.unwrap().last().unwrap().parked, Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_delivered_twice_is_filed_once() {
    let bench = Bench::new("");
    bench.send(json!({ "then": "fatal" })).await.unwrap();
    bench.run().await;
    let letter = list(&bench, Filter::default()).await.remove(0).message;
    assert!(bench.queue.engine().run_batch(vec![letter], None, None).await.unacknowledged.is_empty());
    bench.queue.advance(DAY);
    bench.queue.file_failed().await;
    assert_eq!(list(&bench, Filter::default()).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_retry_sends_a_large_job_back_whole_and_a_fifo_group_in_order() {
    let bench = Bench::new("defaults = { tries = 1, track = true }");
    let data = |n| json!({ "n": n, "then": "fatal", "text": "x".repeat(if n % 2 == 0 { 5000 } else { 0 }) });
    let mut ids = Vec::new();
    for n in 0..60 {
        ids.push(sent_id(bench.send(data(n)).queue("fifo").await));
    }
    bench.run().await;
    bench.queue.file_failed().await;
    assert_eq!(retry_all(&bench.queue, Filter::default()).await, vec![Ok(()); 60]);
    assert_eq!(bench.queue.dispatcher().status(&ids[0]).await.unwrap().unwrap().state, State::Queued);
    assert!(list(&bench, Filter::default()).await.is_empty());
    assert_eq!(bench.run().await, [Failed; 60]);
    assert!(bench.data()[60..] == (0..60).map(data).collect::<Vec<_>>());
    assert_eq!(bench.admin().audit(Time(0)).await.unwrap()[0].jobs, "failed jobs: all");
}

#[tokio::test(start_paused = true)]
async fn two_operators_who_retry_one_job_send_one_copy() {
    let bench = Bench::new("");
    fail(&bench, &[("a", "declined")]).await;
    let by_id = || bench.admin().failed_jobs(filter(|filter| filter.ids = ["a".into()].into())).unwrap();
    let (mut first, mut second) = (by_id(), by_id());
    let (seen_by_first, seen_by_second) = (first.next().await.unwrap().unwrap(), second.next().await.unwrap().unwrap());
    assert_eq!(first.retry(&seen_by_first, None).await, [Ok(())]);
    assert_eq!(second.retry(&seen_by_second, None).await.remove(0).unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(bench.queue.messages().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_job_of_a_fifo_group_is_sent_back_behind_one_that_someone_else_has_taken() {
    let bench = Bench::new("");
    for n in 0..4 {
        bench.send(json!({ "n": n, "then": "fatal" })).queue("fifo").await.unwrap();
    }
    bench.run().await;
    bench.queue.file_failed().await;
    let jobs = list(&bench, Filter::default()).await;
    let pass = || bench.admin().failed_jobs(Filter::default()).unwrap();
    let (mut first, mut second) = (pass(), pass());
    assert_eq!(first.retry(&jobs[..1], None).await, [Ok(())]);
    for page in jobs.chunks(2) {
        assert!(
            second.retry(page, None).await.iter().all(|sent| sent.as_ref().unwrap_err().kind() == ErrorKind::Conflict)
        );
    }
    assert_eq!(first.retry(&jobs[1..], None).await, vec![Ok(()); 3]);
    bench.run().await;
    assert_eq!(bench.order(), [0, 1, 2, 3, 0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_groups_reason_chooses_just_its_jobs() {
    let bench = Bench::new("");
    let reasons = [
        ("a", "order 12345: HTTP 502 from partner"),
        ("b", "order 7d1f6c1e-0b3a-4c55-9a57-2f0c3c1d9e01: HTTP 502 from partner"),
        ("c", "order 12346: HTTP 404 from partner"),
    ];
    fail(&bench, &reasons).await;
    let mut groups = FailureGroups::default();
    list(&bench, Filter::default()).await.iter().for_each(|job| groups.add(job));
    let groups = groups.into_sorted();
    let counts: Vec<_> = groups.iter().map(|group| (group.count, group.reason.as_str())).collect();
    assert_eq!(counts, [(2, "order *: HTTP 502 from partner"), (1, "order *: HTTP 404 from partner")]);
    assert_eq!(
        retry_all(&bench.queue, filter(|filter| filter.reason = Some(groups[0].reason.to_uppercase()))).await.len(),
        2
    );
    assert_eq!(list(&bench, Filter::default()).await[0].id, "c");
}

#[tokio::test(start_paused = true)]
async fn an_id_is_found_by_its_start_unless_that_is_ambiguous() {
    let bench = Bench::new("");
    fail(&bench, &["order-1", "order-12", "order-20", "order-20", "größe 9"].map(|id| (id, "declined"))).await;
    let complete = async |start| bench.admin().complete_failed_id(start).await;
    for (start, whole) in
        [("order-1", Some("order-1")), ("order-2", Some("order-20")), ("größ", Some("größe 9")), ("g", None)]
    {
        assert_eq!(complete(start).await.unwrap().as_deref(), whole);
    }
    assert_mentions(complete("order").await.unwrap_err(), &["several ids", "order-1"]);
    let by_id = async |id: &str| list(&bench, filter(|filter| filter.ids = [id.into()].into())).await;
    assert_eq!((by_id("order-1").await.len(), by_id("order-20").await.len(), by_id("order").await.len()), (1, 2, 0));
    assert_eq!(by_id(&by_id("order-12").await[0].message.id).await[0].id, "order-12");
}

#[tokio::test(start_paused = true)]
async fn filed_jobs_are_kept_for_their_retention_and_can_run_after_it_all() {
    for (variables, days) in [(&[][..], 90), (&[("JOBS_FAILED_RETENTION", "365d")][..], 365)] {
        let bench = Bench::with("defaults.tries = 1", &["job"], variables);
        bench.send_many(600, json!({ "then": "fail" })).await;
        bench.run().await;
        bench.queue.file_failed().await;
        bench.queue.advance((days - 1) * DAY);
        let id = list(&bench, Filter::default()).await.remove(599).id;
        retry_all(&bench.queue, filter(|filter| filter.ids = [id].into())).await;
        bench.send(json!({})).await.unwrap();
        assert_eq!(bench.run().await, [Failed, Completed]);
        bench.queue.file_failed().await;
        bench.queue.advance(DAY);
        assert_eq!((list(&bench, Filter::default()).await.len(), bench.data().len()), (1, 602));
    }
}

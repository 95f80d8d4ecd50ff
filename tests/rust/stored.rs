//! Version 1 of everything that is stored. Later releases must keep reading it, so the fixtures never change.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use lambda_jobs::Outcome::{self, Cancelled, Completed, Failed, Postponed};
use lambda_jobs::admin::{Filter, Target};
use lambda_jobs::ports::{Blobs, Expected, Leases, Outgoing, Poll, Queue, QueueUrl, Record, Records, Turns};
use lambda_jobs::testing::{MemoryBlobs, MemoryQueue, MemoryRecords, MemoryStore};
use lambda_jobs::{
    App, Clock, Context, Dispatch, Dispatched, Engine, JobError, JobResult, RETRY_STATE_ATTRIBUTE, Report, Services,
    Settings, State, Time,
};
use lambda_jobs_flows::{FlowContext, FlowDispatcher, Flows};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::{HOUR, MINUTE, assert_mentions, history, outcomes};

const ID: &str = "7d1f6c1e-0b3a-4c55-9a57-2f0c3c1d9e01";

static V1: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../fixtures/stored-v1.json")).unwrap());

fn v1(pointer: &str) -> &'static str {
    V1.pointer(pointer).unwrap().as_str().unwrap()
}

fn v1_records(pointer: &str) -> &'static Value {
    const FILES: [&str; 3] = [
        include_str!("../fixtures/stored-v1-records.json"),
        include_str!("../fixtures/stored-v1-control.json"),
        include_str!("../fixtures/stored-v1-flows.json"),
    ];
    static ALL: LazyLock<[Value; 3]> = LazyLock::new(|| FILES.map(|text| serde_json::from_str(text).unwrap()));
    ALL.iter().find_map(|file| file.pointer(pointer)).unwrap()
}

fn text(pointer: &str) -> &'static str {
    v1_records(pointer).as_str().unwrap()
}

fn url(name: &str) -> QueueUrl {
    format!("http://127.0.0.1/0/{name}").parse().unwrap()
}

/// Its step fails if it runs after the fixture was written.
async fn order(_: Value, cx: Context) -> JobResult {
    let charge: u32 = cx.step("charge", async || Err(JobError::fatal("it ran again"))).await?;
    cx.sleep("rest", Duration::ZERO).await?;
    let answers = [
        cx.wait_for::<u32>("late", Duration::ZERO).await?,
        cx.wait_for("early", HOUR).await?,
        cx.wait_for("paid", HOUR).await?,
    ];
    assert_eq!((charge, answers), (7, [None, Some(1), Some(2)]));
    Ok(())
}

struct Release {
    engine: Engine,
    sqs: Arc<MemoryQueue>,
    store: Arc<MemoryStore>,
    records: Arc<MemoryRecords>,
    blobs: Arc<MemoryBlobs>,
}

impl Release {
    /// Its one job fails on a third try, and otherwise succeeds.
    fn new(toml: &str) -> Self {
        let clock = Clock::movable(Time(V1["now"].as_u64().unwrap()));
        let (sqs, store) = (Arc::new(MemoryQueue::new(clock.clone())), Arc::new(MemoryStore::new(clock.clone())));
        let (records, blobs) = (Arc::new(MemoryRecords::default()), Arc::new(MemoryBlobs::default()));
        let mut services = Services::new(sqs.clone(), clock).with_store(store.clone());
        services.records = Some(records.clone());
        services.blobs = Some(blobs.clone());
        let variables = [
            ("JOBS_QUEUE_URL", url("jobs").to_string()),
            ("JOBS_FAILED_QUEUE_URL", url("failed").to_string()),
            ("JOBS_PAYLOAD_URL", "s3://payloads/jobs".into()),
        ];
        let app = App::stateless()
            .untyped("job", async |_, cx| if cx.attempt() == 3 { Err("declined".into()) } else { Ok(()) })
            .flows(Flows)
            .untyped("order", order)
            .on_failure_of("order", async |_: Value, _, _| Ok(()));
        let engine = Engine::inline(app, Settings::new(toml, variables).unwrap(), services).unwrap();
        Self { engine, sqs, store, records, blobs }
    }

    /// Writes a list of the fixture, whose items are a partition, a key and a value.
    async fn store_records(&self, pointer: &str) {
        for [partition, key, value] in serde_json::from_value::<Vec<[String; 3]>>(v1_records(pointer).clone()).unwrap()
        {
            let record = Record::new(key, value, self.engine.now() + 24 * HOUR);
            self.records.write(&partition, &record, Expected::Anything).await.unwrap();
        }
    }

    async fn put(&self, queue: &str, body: &str, history: Option<&str>) {
        let mut message = Outgoing::new(url(queue), body);
        message.attributes.extend(history.map(|history| (RETRY_STATE_ATTRIBUTE.into(), history.into())));
        self.sqs.send(&url(queue), &[&message]).await;
    }

    async fn run_after(&self, wait: Duration) -> Vec<Report> {
        tokio::time::sleep(wait).await;
        let messages = self.sqs.receive(&url("jobs"), Poll::new(1, Duration::ZERO, HOUR)).await;
        self.engine.run_batch(messages.unwrap(), None, None).await.reports().collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_is_written_and_read_as_in_version_1() {
    let (release, id) = (Release::new(""), ID);
    let job = Dispatch::named("job", json!({ "n": 1 })).tries(3).tenant("acme").retention(2 * HOUR).delay(HOUR);
    let Ok(Dispatched::Sent { id: fresh }) = release.engine.dispatcher().dispatch(job).await else {
        panic!("not sent")
    };
    assert_eq!(release.sqs.messages(&url("jobs"))[0].0.body.replace(&fresh, id), v1("/body"));

    for (hours, outcome) in [(0, Postponed), (1, Completed), (4, Outcome::Expired)] {
        let release = Release::new("");
        release.put("jobs", v1("/body"), None).await;
        let report = release.run_after(hours * HOUR).await.remove(0);
        assert_eq!((report.outcome, report.id.as_str(), report.tenant.as_deref()), (outcome, id, Some("acme")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_dead_letter_are_read() {
    let release = Release::new("");
    release.put("failed", v1("/body"), Some(v1("/dead_letter"))).await;
    let letter =
        release.engine.admin().failed_jobs(Filter::default()).unwrap().next().await.unwrap().unwrap().remove(0);
    assert_eq!((letter.reason.as_str(), letter.tries, letter.source), ("declined", Some(3), Some(url("slow"))));

    release.put("jobs", v1("/body"), Some(v1("/retry"))).await;
    assert_eq!(outcomes(&release.run_after(HOUR).await), [Failed]);
}

#[tokio::test(start_paused = true)]
async fn a_signal_finds_its_stored_job() {
    let release = Release::new("fairness.mode = 'round-robin'");
    let jobs = [(v1("/stored_job_id").into(), v1("/stored_job").into())];
    release.store.push(v1("/line"), &jobs, release.engine.now()).await.unwrap();
    release.put("jobs", v1("/signal"), None).await;
    assert_eq!(release.engine.admin().status().await.unwrap()[0].tenants[0].tenant.as_deref(), Some("acme"));
    assert_eq!(outcomes(&release.run_after(HOUR).await), [Completed]);
}

#[tokio::test(start_paused = true)]
async fn leases_are_found_under_their_keys() {
    let holding = async |key: &str, toml: &str| {
        let release = Release::new(toml);
        release.store.acquire(v1(&format!("/keys/{key}")), "done", 2 * HOUR, 1).await.unwrap();
        release
    };
    let guards = [
        ("once", "once = true", Cancelled),
        ("slot", "concurrent = 1", Postponed),
        ("rate", "rate = '1/h'", Postponed),
    ];
    for (key, guard, outcome) in guards {
        let release = holding(key, &format!("defaults.limit = {{ {guard}, per = 'tenant' }}")).await;
        release.put("jobs", v1("/body"), None).await;
        assert_eq!(outcomes(&release.run_after(HOUR).await), [outcome], "{key}");
    }
    for key in ["firing", "overlap"] {
        let toml = "schedule = [{ name = 'nightly', job = 'job', cron = '* * * * *', no_overlap = true }]";
        let engine = holding(key, toml).await.engine;
        let answer =
            engine.run_batch(engine.settings().schedule().firings(engine.now(), engine.now()), None, None).await;
        assert_eq!(answer.reports().next().unwrap().outcome, Cancelled, "{key}");
    }
    let dispatcher = holding("unique", "defaults.unique = '1h'").await.engine.dispatcher();
    let sent = dispatcher.dispatch(Dispatch::named("job", json!({ "n": 1 }))).tenant("acme").await;
    assert_eq!(sent, Ok(Dispatched::Duplicate { of: "done".into() }));
}

#[tokio::test(start_paused = true)]
async fn each_form_of_a_parked_job_is_woken_with_its_tries() {
    for form in ["until_due", "in_chunks", "in_line"] {
        let release = Release::new("defaults.limit.concurrent = 1");
        release.store_records(&format!("/parked/{form}")).await;
        tokio::time::sleep(HOUR).await;
        assert_eq!(release.engine.admin().sweep(&[], Instant::now() + MINUTE).await, 1, "{form}");
        let report = release.run_after(Duration::ZERO).await.remove(0);
        assert_eq!((report.outcome, report.attempt), (Failed, 3), "{form}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_sweep_is_found() {
    let release = Release::new("");
    release.store_records("/sweep").await;
    release.put("jobs", v1("/body"), None).await;
    release.run_after(Duration::ZERO).await;
    assert_eq!(release.records.all("lambda-jobs:parked:due:").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_messages_record_and_a_burst_are_found() {
    let release = Release::new("");
    release.store_records("/tries").await;
    release.put("jobs", text("/payload"), None).await;
    release.sqs.receive(&url("jobs"), Poll::new(1, Duration::ZERO, MINUTE)).await.unwrap();
    assert_mentions(&release.run_after(MINUTE).await[0].reason, &["started 4 times"]);

    let release = Release::new("defaults.debounce = { for = '30s', per = 'job' }");
    release.store_records("/burst").await;
    release.put("jobs", text("/debounced_body"), None).await;
    assert_mentions(&release.run_after(Duration::ZERO).await[0].reason, &["job newer"]);
}

#[tokio::test(start_paused = true)]
async fn a_shared_rate_and_its_appointments_are_found() {
    for (state, hours) in [(None, 3), (Some(text("/appointment")), 2)] {
        let release = Release::new("limits.partner.rate = '1/h'\ndefaults.limit = 'partner'");
        let (now, next) = (release.engine.now(), (release.engine.now() + 3 * HOUR).0 * 1000);
        release.store.acquire(text("/shared_rate"), "other", HOUR, 1).await.unwrap();
        release.records.reserve(text("/appointments"), next..=next, 0, now + HOUR).await.unwrap();
        release.put("jobs", text("/payload"), state).await;
        release.run_after(Duration::ZERO).await;
        let copy = release.sqs.messages(&url("jobs")).pop().unwrap().0;
        assert_eq!(history(&copy)["due"], (now + hours * HOUR).0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pointer_finds_its_payload() {
    let release = Release::new("");
    release.blobs.put("payloads", "jobs/7d1f6c1e-0b3a-4c55-9a57-2f0c3c1d9e01", text("/payload").into()).await.unwrap();
    release.put("jobs", text("/pointer"), None).await;
    assert_eq!(outcomes(&release.run_after(Duration::ZERO).await), [Completed]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_until_it_is_lifted_and_cancels_know_when_its_job_was_dispatched() {
    for (cancel, outcome) in
        [(None, Completed), (Some("/cancel_by_id"), Cancelled), (Some("/cancel_by_tenant"), Cancelled)]
    {
        let release = Release::new("");
        for records in ["/pause", "/paused_job", "/audit"].into_iter().chain(cancel) {
            release.store_records(records).await;
        }
        let admin = release.engine.admin();
        assert_eq!(
            (admin.sweep(&[], Instant::now() + MINUTE).await, &*admin.audit(Time(0)).await.unwrap()[0].by),
            (0, "operator")
        );
        assert_eq!(admin.resume(&Target::job("job")).await, Ok(Some(1)));
        let report = release.run_after(Duration::ZERO).await.remove(0);
        assert_eq!((report.outcome, report.attempt), (outcome, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tracked_jobs_records_are_read() {
    let release = Release::new("");
    for (records, state, done) in [("/running", State::Running, 1), ("/completed", State::Completed, 2)] {
        release.store_records(records).await;
        let status = release.engine.dispatcher().status(ID).await.unwrap().unwrap();
        assert_eq!((status.state, status.progress.unwrap().done), (state, done));
    }
}

#[tokio::test(start_paused = true)]
async fn a_filed_job_is_found_by_either_id_and_retried() {
    for id in [ID, "message-9"] {
        let (release, mut filter) = (Release::new(""), Filter::default());
        release.store_records("/filed").await;
        filter.ids.insert(id.into());
        let mut pass = release.engine.admin().failed_jobs(filter).unwrap();
        let jobs = pass.next().await.unwrap().unwrap();
        assert_eq!(
            (&*jobs[0].reason, jobs[0].tries, pass.retry(&jobs, None).await),
            ("declined", Some(3), vec![Ok(())])
        );
        assert!(release.records.all("lambda-jobs:failed").is_empty());
        assert!(release.sqs.messages(&url("jobs"))[0].0.trace_header.is_some());
        assert_eq!(outcomes(&release.run_after(Duration::ZERO).await), [Completed]);
    }
}

#[tokio::test(start_paused = true)]
async fn flows_go_on_from_where_they_stood() {
    let release = Release::new("");
    release.store_records("/flow_records").await;
    for body in v1_records("/flow_bodies").as_array().unwrap() {
        release.put("jobs", body.as_str().unwrap(), None).await;
    }
    let dispatcher = release.engine.dispatcher();
    assert_eq!(dispatcher.signal("order-7", "paid", 2).await, Ok(true));
    let mut completed = Vec::new();
    while let Some(report) = release.run_after(Duration::ZERO).await.pop() {
        assert_eq!(report.outcome, Completed, "{report:?}");
        completed.push(report.job.unwrap());
    }
    assert_eq!(completed, ["job", "job", "order:on_failure", "order", "job", "job"]);
    assert_eq!(dispatcher.batches(9).await.unwrap()[0].completed, 2);
}

//! Payloads that Laravel 8 and 13 wrote, and ones that are broken.

use std::collections::HashMap;

use lambda_jobs::Outcome::{Completed, Failed, Retried};
use lambda_jobs::testing::TestQueue;
use lambda_jobs::{App, Context, Dispatch, Job, JobResult, Message, Origin, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::{Bench, assert_mentions, history, outcomes};

/// 32 letters `x`, and 32 letters `y`.
const KEY: &str = "base64:eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHh4eHg=";
const OTHER_KEY: &str = "base64:eXl5eXl5eXl5eXl5eXl5eXl5eXl5eXl5eXl5eXl5eXk=";
const FILES: [(u8, &str); 2] =
    [(8, include_str!("../fixtures/laravel-8.jsonl")), (13, include_str!("../fixtures/laravel-13.jsonl"))];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    #[serde(skip)]
    version: u8,
    name: String,
    class: Option<String>,
    pub body: String,
    /// The job as PHP's own worker holds it.
    properties: Value,
    #[serde(default)]
    not_on_wire: Vec<String>,
}

pub fn samples() -> impl Iterator<Item = Sample> {
    let read = |(version, file): (u8, &'static str)| {
        file.lines().map(move |line| Sample { version, ..serde_json::from_str(line).unwrap() })
    };
    FILES.into_iter().flat_map(read)
}

fn body(name: &str) -> String {
    samples().find(|sample| sample.name == name && sample.version == 13).unwrap().body
}

pub fn object_job(command: &str) -> Value {
    json!({ "job": "Illuminate\\Queue\\CallQueuedHandler@call", "data": { "commandName": "job", "command": command } })
}

enum Right {
    /// Rust runs this job, and its data holds at least this.
    Runs(String, Value),
    /// It is dead-lettered for a reason that mentions this.
    Kept(&'static str),
}

fn right_result(sample: &Sample) -> Right {
    let runs = |data| Right::Runs(sample.class.clone().unwrap(), data);
    match (sample.name.as_str(), sample.version) {
        ("batch", _) => Right::Kept("batch"),
        ("chain", _) => Right::Kept("chain"),
        ("cycle", _) => Right::Kept("contains itself"),
        ("debounced", _) => Right::Kept("debounced"),
        ("middleware_through", _) => Right::Kept("middleware"),
        ("overflow_pointer", _) => Right::Kept("pointer"),
        ("unique", 13) => Right::Kept("unique lock"),
        ("plain_sqs_plain", _) => Right::Runs("routed".into(), sample.properties.clone()),
        ("plain_sqs_wrapped", _) => Right::Runs("App\\Jobs\\PlainHandler".into(), json!({ "order": 42 })),
        ("enum", _) => runs(json!({ "value": ["PastDue", "High", "Hearts"] })),
        ("uuid_object", _) => runs(json!({ "value": { "string": "6ba7b810-9dad-11d1-80b4-00c04fd430c8" } })),
        ("closure", _) => runs(json!({ "closure": {} })),
        ("mailable", _) => runs(json!({ "mailable": { "to": sample.properties["mailable"]["to"] } })),
        ("notification", _) => {
            runs(json!({ "notifiables": sample.properties["notifiables"], "notification": { "invoiceId": 9 } }))
        }
        ("listener", _) => {
            Right::Runs("App\\Listeners\\NotifyWarehouse".into(), json!({ "data": sample.properties["data"] }))
        }
        _ => {
            let mut data = sample.properties.clone();
            data.as_object_mut().into_iter().for_each(|data| data.retain(|key, _| !sample.not_on_wire.contains(key)));
            runs(data)
        }
    }
}

fn holds(data: &Value, part: &Value) -> bool {
    match (data, part) {
        (Value::Object(data), Value::Object(part)) => {
            part.iter().all(|(key, value)| data.get(key).is_some_and(|found| holds(found, value)))
        }
        (Value::Array(data), Value::Array(part)) => {
            data.len() == part.len() && data.iter().zip(part).all(|(found, value)| holds(found, value))
        }
        _ => data == part,
    }
}

#[tokio::test]
async fn every_sample_has_its_right_result() {
    assert_eq!(samples().count(), 80);
    for sample in samples() {
        let (right, label) = (right_result(&sample), format!("{} from Laravel {}", sample.name, sample.version));
        let name = if let Right::Runs(name, _) = &right { Some(name) } else { sample.class.as_ref() };
        let names: Vec<_> = name.map(String::as_str).into_iter().collect();
        let is_plain = sample.name == "plain_sqs_plain";
        let toml = if is_plain { "route = [{ queue = 'plain', job = 'routed' }]" } else { "" };
        let bench = Bench::with(toml, &names, &[("APP_KEY", KEY)]);
        let (engine, origin) = (bench.queue.engine(), Origin::Pushed(if is_plain { "plain" } else { "jobs" }.into()));
        // Laravel 8 writes a delay only as a date, which must be in the recent past.
        let sent_at = Time(engine.now().0 - 2 * 86_400_000);
        let body = sample.body.replace("2027-01-02", &sent_at.timestamp().strftime("%F").to_string());
        let report = engine
            .run_batch(vec![Message::new("id", body, sent_at, origin)], None, None)
            .await
            .reports()
            .next()
            .unwrap();
        match right {
            Right::Runs(_, part) => {
                assert_eq!(report.outcome, Completed, "{label}: {report:?}");
                let data = bench.data().remove(0);
                assert!(holds(&data, &part), "{label}: {data} lacks {part}");
            }
            Right::Kept(reason) => {
                assert!(report.outcome == Failed && report.reason.contains(reason), "{label}: {report:?}");
                assert!(bench.data().is_empty() && bench.queue.failed().len() == 1, "{label}");
            }
        }
    }
}

#[tokio::test]
async fn laravels_own_options_are_honoured() {
    let bench = Bench::new("");
    let policy = |name| {
        serde_json::json!(
            bench.queue.engine().inspect(Message::new("id", body(name), Time(u64::MAX), Origin::Direct)).policy
        )
    };
    assert!(holds(&policy("options"), &json!({ "tries": 5, "backoff": ["10s", "30s", "2m"], "timeout": "1m 30s" })));

    let until = bench.queue.engine().now().0 / 1000 + 250;
    bench
        .send_body(
            json!({ "job": "job", "maxTries": 1, "backoff": "100", "retryUntil": until, "data": { "then": "fail" } }),
        )
        .await
        .unwrap();
    assert_eq!(bench.drain().await, [Retried, Retried, Retried, Failed]);
}

#[tokio::test]
async fn an_encrypted_job_needs_its_key_or_a_previous_one_and_must_be_untouched() {
    for name in ["encrypted_cbc", "encrypted_gcm"] {
        let previous = format!("{OTHER_KEY}, {KEY}");
        let mut forged: Value = serde_json::from_str(&body(name)).unwrap();
        let mut command = forged["data"]["command"].as_str().unwrap().to_owned();
        // Three bytes of the ciphertext, which become `AAA` inside the outer base64.
        command.replace_range(80..84, "QUFB");
        forged["data"]["command"] = command.into();
        let cases = [
            (body(name), vec![("APP_KEY", OTHER_KEY), ("APP_PREVIOUS_KEYS", &previous)], Completed),
            (body(name), vec![("APP_KEY", OTHER_KEY)], Failed),
            (body(name), vec![], Failed),
            (forged.to_string(), vec![("APP_KEY", KEY)], Failed),
            (body(name).replace("Secret", "Public"), vec![("APP_KEY", KEY)], Failed),
        ];
        for (body, variables, expected) in cases {
            let bench = Bench::with("", &["App\\Jobs\\Secret", "App\\Jobs\\Public"], &variables);
            bench.send_body(body).await.unwrap();
            assert_eq!(bench.run().await, [expected], "{name} with {variables:?}");
        }
    }
}

#[tokio::test]
async fn a_broken_payload_fails_with_a_reason_that_does_not_quote_it() {
    let nested = format!("{}N;{}", "a:1:{i:0;".repeat(50_000), "}".repeat(50_000));
    let doubling: String =
        (0..40).map(|level| format!("i:{};a:2:{{i:0;R:{};i:1;R:{};}}", level + 1, level + 3, level + 3)).collect();
    let cases = [
        ("s:99:\"secret\";".to_owned(), "PHP"),
        ("a:999999999999:{".into(), "PHP"),
        ("r:7;".into(), "PHP"),
        (nested, "120"),
        (format!("a:41:{{i:0;s:6:\"secret\";{doubling}}}"), "grows too large"),
    ];
    for (value, reason) in cases {
        let bench = Bench::new("");
        bench.send_body(object_job(&format!("O:3:\"job\":1:{{s:1:\"v\";{value}}}"))).await.unwrap();
        let report = bench.queue.run().await.remove(0);
        assert!(
            report.outcome == Failed && report.reason.contains(reason) && !report.reason.contains("secret"),
            "{report:?}"
        );
    }
}

#[tokio::test]
async fn payloads_fill_ordinary_structs_and_an_omitted_default_is_explained() {
    #[derive(Serialize, Deserialize)]
    struct Arrays {
        sparse: HashMap<u32, u32>,
        empty: HashMap<String, u32>,
    }
    impl Job for Arrays {
        const NAME: &str = "App\\Jobs\\Arrays";
    }
    #[derive(Serialize, Deserialize)]
    struct Defaults {
        notify: bool,
    }
    impl Job for Defaults {
        const NAME: &str = "App\\Jobs\\Defaults";
    }
    async fn arrays(job: Arrays, _: Context) -> JobResult {
        assert_eq!((job.sparse[&3], job.empty.len()), (7, 0));
        Ok(())
    }
    let app = App::stateless().extend(lambda_jobs_laravel::extension).job(arrays).job(async |_: Defaults, _| Ok(()));
    let queue = TestQueue::new(app);
    assert!(
        queue
            .dispatcher()
            .dispatch_all(["arrays", "defaults_omitted"].map(|name| Dispatch::plain(body(name))))
            .await
            .iter()
            .all(Result::is_ok)
    );
    let reports = queue.run().await;
    assert_eq!(outcomes(&reports), [Completed, Failed]);
    assert_mentions(&reports[1].reason, &["missing field `notify`", "declared default"]);
}

#[tokio::test]
async fn the_last_link_of_a_chain_with_a_catch_callback_is_left_to_php() {
    let bench = Bench::new("");
    bench.send_body(object_job(r#"O:3:"job":1:{s:19:"chainCatchCallbacks";a:1:{i:0;O:1:"C":0:{}}}"#)).await.unwrap();
    assert_mentions(&bench.queue.run().await[0].reason, &["chain"]);
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_laravel_did_not_send_holds_nothing_up() {
    let backwards = r#"O:3:"job":1:{s:5:"delay";O:12:"DateInterval":5:{s:1:"d";i:0;s:1:"h";i:2;s:1:"i";i:0;s:1:"s";i:0;s:6:"invert";i:1;}}"#;
    let cases = [
        ("fifo", object_job(r#"O:3:"job":1:{s:5:"delay";i:600;}"#)),
        ("fifo", json!({ "job": "job@handle", "maxExceptions": null, "delay": 600 })),
        ("jobs", object_job(backwards)),
    ];
    for (queue, body) in cases {
        let bench = Bench::new("");
        bench.send_body(body).queue(queue).await.unwrap();
        assert_eq!(bench.run().await, [Completed]);
    }
}

#[tokio::test(start_paused = true)]
async fn before_laravel_8_the_delay_is_the_backoff_and_timeout_at_is_retry_until() {
    let (bench, mut body) =
        (Bench::new(""), json!({ "job": "job", "data": { "then": "fail" }, "delay": 600, "maxTries": 9 }));
    body["timeoutAt"] = json!(null);
    bench.send_body(&body).await.unwrap();
    assert_eq!(bench.run().await, [Retried]);
    assert_eq!(history(&bench.queue.messages()[0])["due"], bench.queue.engine().now().0 + 600_000);
    body["timeoutAt"] = json!(1);
    bench.send_body(&body).await.unwrap();
    assert_mentions(&bench.queue.run().await[0].reason, &["retryUntil"]);
}

#[tokio::test]
async fn a_model_comes_with_its_connection() {
    let model = r#"O:45:"Illuminate\Contracts\Database\ModelIdentifier":3:{s:5:"class";s:1:"U";s:2:"id";i:1;s:10:"connection";s:2:"eu";}"#;
    let bench = Bench::new("");
    bench.send_body(object_job(&format!(r#"O:3:"job":1:{{s:4:"user";{model}}}"#))).await.unwrap();
    bench.run().await;
    assert_eq!(bench.data(), [json!({ "user": { "class": "U", "id": 1, "connection": "eu" } })]);
}

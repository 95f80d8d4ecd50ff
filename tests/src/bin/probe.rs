//! A handler and a `jobs` command whose one job does as its data says, for testing from outside.
//!
//! `probe sqs|sns|schedule`, or `probe cli ARGS…`. The job is registered under each name in `PROBE_NAMES`, and
//! appends a line to the file `PROBE_LOG` when it starts. Its steps and its failure handler write to `PROBE_NOTES`.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use lambda_jobs::{App, Clock, Context, Failure, Fatal, JobError, JobResult, lambda};
use lambda_jobs_flows::{FlowContext, Flows};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let names = env::var("PROBE_NAMES").unwrap_or_else(|_| "probe".into());
    let app = App::stateless().extend(lambda_jobs_laravel::extension).flows(Flows);
    let app =
        names.split(',').filter(|name| !name.is_empty()).fold(app, |app, name| match env::var_os("PROBE_ON_FAILURE") {
            Some(_) => app.untyped(name, probe).on_failure_of(name, note_failure),
            None => app.untyped(name, probe),
        });
    // Deployed as a function, it gets no arguments.
    match env::args().nth(1).or_else(|| env::var("PROBE_ENTRY").ok()).as_deref() {
        Some("sqs") => lambda::sqs(app).await,
        Some("sns") => lambda::sns(app).await,
        Some("schedule") => lambda::schedule(app).await,
        Some("cli") => lambda_jobs_cli::run(app, env::args_os().skip(1)).await,
        _ => {
            eprintln!("usage: probe sqs|sns|schedule|cli");
            ExitCode::from(2)
        }
    }
}

fn now() -> u64 {
    Clock::default().now().0
}

/// Appends a line to the file that `variable` names, if it is set.
fn append(variable: &str, line: impl FnOnce() -> Value) -> JobResult {
    if let Some(path) = env::var_os(variable) {
        OpenOptions::new().create(true).append(true).open(path)?.write_all(format!("{}\n", line()).as_bytes())?;
    }
    Ok(())
}

async fn probe(data: Value, cx: Context) -> JobResult {
    append("PROBE_LOG", || {
        let mut line =
            json!({ "job": cx.name(), "data": data, "attempt": cx.attempt(), "tenant": cx.tenant(), "at_ms": now() });
        if let Some(minute) = cx.scheduled_at() {
            line["scheduled_at"] = json!(minute.timestamp());
        }
        line
    })?;
    for item in data["steps"].as_array().into_iter().flatten() {
        take_step(item, &cx).await?;
    }
    obey(&data).await
}

async fn take_step(item: &Value, cx: &Context) -> JobResult {
    let duration = Duration::from_millis(item["ms"].as_u64().unwrap_or_default());
    if let Some(name) = item["sleep"].as_str() {
        return cx.sleep(name, duration).await;
    }
    if let Some(name) = item["wait"].as_str() {
        let data = cx.wait_for::<Value>(name, duration).await?;
        return append("PROBE_NOTES", || json!({ "note": "signal", "data": data }));
    }
    let name = item["step"].as_str().fatal()?;
    let body = async || {
        append("PROBE_NOTES", || json!({ "note": "step", "name": name }))?;
        obey(item).await
    };
    cx.step(name, body).await
}

async fn note_failure(data: Value, _: Failure, _: Context) -> JobResult {
    append("PROBE_NOTES", || json!({ "note": "failure", "data": data }))
}

async fn obey(data: &Value) -> JobResult {
    if let Some(ms) = data["sleep_ms"].as_u64() {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
    if let Some(ms) = data["block_ms"].as_u64() {
        std::thread::sleep(Duration::from_millis(ms));
    }
    match data["then"].as_str().filter(|_| data["until_ms"].as_u64().is_none_or(|until| now() < until)) {
        Some("fail") => Err(JobError::retry("the probe was told to fail")),
        Some("fatal") => Err(JobError::fatal("the probe was told to fail for good")),
        Some("snooze") => Err(JobError::snooze(Duration::from_secs(1))),
        Some("panic") => panic!("the probe was told to panic"),
        Some("abort") => std::process::abort(),
        _ => Ok(()),
    }
}

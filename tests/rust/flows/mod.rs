//! Steps, batches and chains, on a job that follows the script in its data and notes what it does.

mod batches;
mod chains;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use lambda_jobs::admin::Filter;
use lambda_jobs::testing::TestQueue;
use lambda_jobs::{App, Context, Dispatch, Dispatcher, JobError, JobResult, Outcome};
use lambda_jobs_flows::{FlowContext, Flows};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{SECOND, outcomes, retry_all};

#[derive(Default)]
struct Stage {
    notes: Mutex<Vec<String>>,
    /// A note with one of these texts fails its job.
    broken: Mutex<Vec<String>>,
}

struct Scripted {
    queue: TestQueue,
    stage: Arc<Stage>,
}

impl Scripted {
    fn new(toml: &'static str) -> Self {
        let stage = Arc::<Stage>::default();
        Self { queue: TestQueue::new(scripted_app(&stage).config(toml)), stage }
    }

    fn dispatcher(&self) -> Dispatcher {
        self.queue.dispatcher()
    }

    async fn run(&self) -> Vec<Outcome> {
        outcomes(&self.queue.run().await)
    }

    async fn drain(&self) -> Vec<Outcome> {
        outcomes(&self.queue.drain().await)
    }

    /// What has been noted since the last call.
    fn notes(&self) -> Vec<String> {
        std::mem::take(&mut self.stage.notes.lock())
    }

    fn break_at(&self, note: &str) {
        self.stage.broken.lock().push(note.into());
    }

    async fn mend_and_retry(&self) {
        self.stage.broken.lock().clear();
        self.queue.advance(SECOND);
        assert!(retry_all(&self.queue, Filter::default()).await.iter().all(Result::is_ok));
    }
}

type Cx = Context<Arc<Stage>>;

fn scripted_app(stage: &Arc<Stage>) -> App<Arc<Stage>> {
    let (state, run) = (stage.clone(), async |script: Value, cx: Cx| follow(&script, &cx).await);
    let app = App::new(move || std::future::ready(Ok::<_, String>(state.clone())));
    app.flows(Flows).untyped("job", run).untyped("other", run)
}

fn job(script: Value) -> Dispatch {
    Dispatch::named("job", script)
}

fn note(text: impl Into<String>, cx: &Cx) -> JobResult {
    let text = text.into();
    cx.state().notes.lock().push(text.clone());
    if cx.state().broken.lock().contains(&text) { Err(JobError::retry("it is broken")) } else { Ok(()) }
}

/// Text is noted, a number is that many seconds of work, a list is done in order, and an object is one call.
fn follow<'a>(script: &'a Value, cx: &'a Cx) -> BoxFuture<'a, JobResult> {
    async move {
        match script {
            Value::String(text) if text == "cancel" => return Err(JobError::cancel("told to")),
            Value::String(text) => note(text, cx)?,
            Value::Number(seconds) => tokio::time::sleep(Duration::from_secs(seconds.as_u64().unwrap())).await,
            Value::Array(items) => {
                for item in items {
                    follow(item, cx).await?;
                }
            }
            Value::Object(_) => call(script, cx).await?,
            _ => {}
        }
        Ok(())
    }
    .boxed()
}

async fn call(item: &Value, cx: &Cx) -> JobResult {
    let duration = Duration::from_secs(item["for"].as_u64().unwrap_or_default());
    let members = |key: &str| item[key].as_array().cloned().map(|scripts| scripts.into_iter().map(job));
    if let Some(name) = item["step"].as_str() {
        let body = async || {
            follow(&item["do"], cx).await?;
            note(name, cx).map(|()| "x".repeat(item["bytes"].as_u64().unwrap_or_default() as usize))
        };
        cx.step(name, body).await.map(drop)
    } else if let Some(name) = item["sleep"].as_str() {
        cx.sleep(name, duration).await
    } else if let Some(name) = item["wait"].as_str() {
        note(format!("{name}: {}", json!(cx.wait_for::<u32>(name, duration).await?)), cx)
    } else if let Some(branches) = item["join"].as_array() {
        try_join_all(branches.iter().map(|branch| follow(branch, cx))).await.map(drop)
    } else if let Some(script) = item.get("ignore") {
        follow(script, cx).await.or(Ok(()))
    } else if let Some(members) = members("add") {
        cx.add_to_batch(members).await
    } else if let Some(members) = members("batch") {
        let counts = cx.run_batch("members", members).await?;
        note(format!("{} of {}", counts.completed, counts.total), cx)
    } else {
        let counts = cx.batch_status().await?;
        note(
            format!(
                "{}: {} of {}, {} failed",
                item["report"].as_str().unwrap(),
                counts.completed,
                counts.total,
                counts.failed
            ),
            cx,
        )
    }
}

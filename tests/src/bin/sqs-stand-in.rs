//! An SQS for benchmarks: `sqs-stand-in PORT LATENCY_MS [long-polls]`. Every call takes constant time, and nothing is checked.
//!
//! A received message stays hidden until it is deleted or its visibility is set to zero.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use lambda_jobs::{BoxError, Clock, Time};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;

static SENT: Notify = Notify::const_new();
static HAS_LONG_POLLS: LazyLock<bool> = LazyLock::new(|| std::env::args().any(|word| word == "long-polls"));

#[derive(Default)]
struct Sqs {
    /// Each message's id and JSON, by queue.
    waiting: HashMap<String, VecDeque<(String, String)>>,
    hidden: HashMap<String, String>,
    requests: u64,
    sent: u64,
    deleted: u64,
    first_receive: Option<Instant>,
    busy: Duration,
    last_delete: Time,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let number =
        |at| std::env::args().nth(at).and_then(|word| word.parse::<u16>().ok()).ok_or("usage: PORT LATENCY_MS");
    let (listener, latency) = (TcpListener::bind(("127.0.0.1", number(1)?)).await?, number(2)?);
    let sqs = Arc::new(Mutex::new(Sqs::default()));
    loop {
        let ((stream, _), sqs) = (listener.accept().await?, sqs.clone());
        stream.set_nodelay(true)?;
        let service = service_fn(move |request| answer(sqs.clone(), request, latency));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(sqs: Arc<Mutex<Sqs>>, request: Request<Incoming>, latency: u16) -> Result<Response<String>, BoxError> {
    let Some(action) = request.headers().get("x-amz-target").cloned() else {
        let Sqs { requests, sent, deleted, busy, last_delete, .. } = *sqs.lock();
        let counts = json!({ "requests": requests, "sent": sent, "deleted": deleted, "busy": busy.as_millis(), "last_delete": last_delete });
        return Ok(Response::new(counts.to_string()));
    };
    let call: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
    if let Some(seconds) = call["WaitTimeSeconds"].as_u64().filter(|_| *HAS_LONG_POLLS) {
        let has_messages = async {
            while sqs.lock().waiting.get(&call["QueueUrl"].to_string()).is_none_or(VecDeque::is_empty) {
                SENT.notified().await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(seconds), has_messages).await;
    }
    let answer = sqs.lock().call(action.to_str()?.trim_start_matches("AmazonSQS."), &call);
    if latency > 0 {
        tokio::time::sleep(Duration::from_millis(latency.into())).await;
    }
    Ok(Response::builder().header("content-type", "application/x-amz-json-1.0").body(answer)?)
}

impl Sqs {
    fn call(&mut self, action: &str, call: &Value) -> String {
        self.requests += 1;
        let queue = self.waiting.entry(call["QueueUrl"].to_string()).or_default();
        if action == "GetQueueAttributes" {
            return json!({ "Attributes": { "ApproximateNumberOfMessages": queue.len().to_string() } }).to_string();
        }
        if action == "ReceiveMessage" {
            self.first_receive.get_or_insert_with(Instant::now);
            let count = queue.len().min(call["MaxNumberOfMessages"].as_u64().unwrap_or(1) as usize);
            let taken: Vec<_> = queue.drain(..count).collect();
            let list = taken.iter().map(|(_, message)| message.as_str()).collect::<Vec<_>>().join(",");
            self.hidden.extend(taken);
            return format!("{{\"Messages\":[{list}]}}");
        }
        let mut results = Vec::new();
        for entry in call["Entries"].as_array().into_iter().flatten() {
            let handle = entry["ReceiptHandle"].as_str().unwrap_or_default();
            let mut result = json!({ "Id": entry["Id"] });
            if let Some(body) = entry["MessageBody"].as_str() {
                self.sent += 1;
                let (id, md5) = (self.sent.to_string(), format!("{:x}", md5::compute(body)));
                let system =
                    json!({ "ApproximateReceiveCount": "1", "SentTimestamp": Clock::default().now().0.to_string() });
                let message = json!({
                    "MessageId": id, "ReceiptHandle": id, "Body": body, "MD5OfBody": md5,
                    "Attributes": system, "MessageAttributes": entry["MessageAttributes"],
                });
                result = json!({ "Id": entry["Id"], "MessageId": id, "MD5OfMessageBody": md5 });
                queue.push_back((id, message.to_string()));
                SENT.notify_waiters();
            } else if action == "DeleteMessageBatch" {
                self.deleted += u64::from(self.hidden.remove(handle).is_some());
                self.busy = self.first_receive.map_or(Duration::ZERO, |first| first.elapsed());
                self.last_delete = Clock::default().now();
            } else if entry["VisibilityTimeout"] == 0 {
                queue.extend(self.hidden.remove_entry(handle));
            }
            results.push(result);
        }
        json!({ "Successful": results, "Failed": [] }).to_string()
    }
}

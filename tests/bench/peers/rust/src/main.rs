//! The textbook SQS handler: one record after another, and a visibility change for each that fails.

use std::time::Duration;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use aws_sdk_sqs::Client;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde::Deserialize;

#[derive(Deserialize)]
struct Body {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    lines: Vec<Line>,
    sleep_ms: Option<u64>,
}

#[derive(Deserialize)]
struct Line {
    quantity: i64,
    cents: i64,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    lambda_runtime::tracing::init_default_subscriber();
    let (sqs, queue) = (Client::new(&aws_config::load_from_env().await), std::env::var("JOBS_QUEUE_URL")?);
    lambda_runtime::run(service_fn(|event| handle(&sqs, &queue, event))).await
}

async fn handle(sqs: &Client, queue: &str, event: LambdaEvent<SqsEvent>) -> Result<SqsBatchResponse, Error> {
    let mut response = SqsBatchResponse::default();
    for record in event.payload.records {
        if run(&record.body.unwrap_or_default()).await.is_err() {
            let change = sqs.change_message_visibility().queue_url(queue).set_receipt_handle(record.receipt_handle);
            change.visibility_timeout(10).send().await?;
            response.add_failure(record.message_id.unwrap_or_default());
        }
    }
    Ok(response)
}

async fn run(body: &str) -> Result<u64, Error> {
    let Body { data } = serde_json::from_str(body)?;
    if let Some(ms) = data.sleep_ms {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
    Ok(data.lines.iter().map(|line| line.quantity * line.cents).sum::<i64>().try_into()?)
}

//! The three Lambda functions. Each is a handler's whole `main`.

mod events;
mod runtime;

use std::process::ExitCode;

pub use self::events::{record_messages, schedule_messages};
use self::runtime::{Kind, serve};
use crate::App;

/// Serves SQS events, and reports the records that must stay on their queue.
///
/// The event-source mapping must have `ReportBatchItemFailures`, or Lambda deletes those records too.
pub async fn sqs<S: Send + Sync + 'static>(app: App<S>) -> ExitCode {
    serve(app, Kind::Records).await
}

/// Serves SNS messages, whether they come through a queue or straight from their topic.
pub async fn sns<S: Send + Sync + 'static>(app: App<S>) -> ExitCode {
    serve(app, Kind::Records).await
}

/// Serves the minute tick, and schedules that name one job or command.
pub async fn schedule<S: Send + Sync + 'static>(app: App<S>) -> ExitCode {
    serve(app, Kind::Schedule).await
}

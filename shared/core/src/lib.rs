//! Background jobs on AWS Lambda. Write a job once; it runs from an SQS queue, an SNS topic or a schedule, and the
//! library takes care of decoding, expiry, deadlines, retries, dead letters and fairness.
//!
//! Delivery is at least once, so a job must be safe to run twice.
//!
//! ```
//! use lambda_jobs::testing::TestQueue;
//! use lambda_jobs::{App, Context, Job, JobResult, Outcome, Policy};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Greet {
//!     name: String,
//! }
//!
//! impl Job for Greet {
//!     const NAME: &str = "greet";
//!     const POLICY: Policy = Policy::new().tries(3);
//! }
//!
//! async fn greet(job: Greet, _: Context) -> JobResult {
//!     println!("Hello, {}", job.name);
//!     Ok(())
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! // In Lambda: `lambda_jobs::lambda::sqs(app).await`.
//! let queue = TestQueue::new(App::stateless().job(greet));
//! queue.dispatch(Greet { name: "world".into() }).await.unwrap();
//! assert_eq!(queue.run().await[0].outcome, Outcome::Completed);
//! # }
//! ```

#[cfg(panic = "abort")]
compile_error!("lambda-jobs contains a job's panic by unwinding; remove `panic = \"abort\"` from the profile");

mod app;
mod backends;
mod client;
mod config;
mod engine;
mod error;
pub mod flow;
mod gates;
mod job;
pub mod ports;
pub mod schedule;
mod setup;
mod sources;
mod telemetry;
pub mod testing;
mod text;
mod time;
mod wire;

pub use self::app::{App, Context, Extension, Forwarder, OutsideEnding};
pub use self::backends::Aws;
pub use self::client::{Dispatch, DispatchError, Dispatched, Dispatcher, admin};
pub use self::config::{ForwardSettings, MAX_CONCURRENCY, Protocol, Settings};
pub use self::engine::{Action, Engine, Inspection};
pub use self::error::{Error, ErrorKind};
pub use self::job::{BoxError, Failure, Fatal, Job, JobError, JobResult, OnExpiry, Outcome, Per, Policy, Report};
pub use self::ports::{Clock, Services};
pub use self::sources::{BatchResult, Worker, lambda, restart_process, stop_signal, until_second_signal};
pub use self::telemetry::{LogTo, init_logs};
pub use self::text::escape_controls;
pub use self::time::{Time, parse_duration};
pub use self::wire::{Attribute, Attributes, Decoded, Dialect, Message, Origin, RETRY_STATE_ATTRIBUTE, Receipt};
pub use self::wire::{JobStatus, Progress, State};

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
mod aws;
mod clock;
mod config;
mod context;
mod decode;
mod dispatch;
mod engine;
mod error;
pub mod fair;
mod handler;
mod history;
mod job;
pub mod lambda;
mod message;
pub mod operate;
mod outcome;
mod policy;
pub mod queue;
#[cfg(feature = "redis")]
mod redis_link;
pub mod schedule;
mod services;
pub mod store;
mod telemetry;
pub mod testing;
mod text;
mod worker;

pub use self::app::{App, Extension, Forwarder};
pub use self::aws::Aws;
pub use self::clock::{Clock, Time};
pub use self::config::{ForwardSettings, MOST_CONCURRENCY, Protocol, Settings, parse_duration};
pub use self::context::Context;
pub use self::decode::{Decoded, Dialect};
pub use self::dispatch::{Dispatch, DispatchError, Dispatched, Dispatcher};
pub use self::engine::{Answer, Engine};
pub use self::error::Error;
pub use self::history::HISTORY_ATTRIBUTE;
pub use self::job::{BoxError, Fatal, Job, JobError, JobResult};
pub use self::message::{Attribute, Attributes, Message, Origin, Receipt};
pub use self::outcome::{Outcome, Report};
pub use self::policy::{OnExpiry, Per, Policy};
pub use self::services::Services;
pub use self::telemetry::{LogTo, init_logs};
pub use self::worker::{Worker, stop_signal};

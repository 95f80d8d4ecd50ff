//! Multi-step work for lambda-jobs: durable steps, batches and chains.
//!
//! ```
//! use std::time::Duration;
//!
//! use lambda_jobs::testing::TestQueue;
//! use lambda_jobs::{App, Context, Dispatch, JobError, JobResult, Outcome};
//! use lambda_jobs_flows::{FlowContext, FlowDispatcher, Flows};
//!
//! async fn greet(_: serde_json::Value, cx: Context) -> JobResult {
//!     let name = cx.wait_for::<String>("name", Duration::from_hours(72)).await?;
//!     cx.step("greet", async || Ok::<_, JobError>(println!("Hello, {name:?}"))).await
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let queue = TestQueue::new(App::stateless().flows(Flows).untyped("greet", greet));
//! queue.dispatch(Dispatch::named("greet", ())).id("guest-7").await.unwrap();
//! assert_eq!(queue.run().await[0].outcome, Outcome::Postponed);
//! queue.dispatcher().signal("guest-7", "name", "world").await.unwrap();
//! assert_eq!(queue.run().await[0].outcome, Outcome::Completed);
//! # }
//! ```

mod batch;
mod chain;
mod context;
mod coordinator;
mod dispatcher;
mod limits;
mod part;
mod steps;

pub use self::batch::{Batch, BatchSent, BatchState, BatchStatus};
pub use self::chain::Chain;
pub use self::context::FlowContext;
pub use self::coordinator::Flows;
pub use self::dispatcher::FlowDispatcher;
pub use self::steps::{Step, StepState};

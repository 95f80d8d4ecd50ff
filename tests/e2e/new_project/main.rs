//! What a new user writes first: one job, its handler's `main`, and a test.

use lambda_jobs::{App, Context, Job, JobResult};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Greet {
    name: String,
}

impl Job for Greet {
    const NAME: &str = "greet";
}

async fn greet(job: Greet, _: Context) -> JobResult {
    println!("Hello, {}", job.name);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    lambda_jobs::lambda::sqs(App::stateless().job(greet)).await
}

#[tokio::test]
async fn greets() {
    let queue = lambda_jobs::testing::TestQueue::new(App::stateless().job(greet));
    queue.dispatch(Greet { name: "world".into() }).await.unwrap();
    assert_eq!(queue.run().await[0].outcome, lambda_jobs::Outcome::Completed);
}

//! The Lambda function for EventBridge schedules.

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    lambda_jobs::lambda::schedule(app::app()).await
}

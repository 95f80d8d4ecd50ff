//! The Lambda function for SQS events.

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    lambda_jobs::lambda::sqs(app::app()).await
}

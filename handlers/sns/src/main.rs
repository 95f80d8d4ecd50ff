//! The Lambda function for SNS events.

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    lambda_jobs::lambda::sns(app::app()).await
}

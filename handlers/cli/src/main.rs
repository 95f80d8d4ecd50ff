//! The `jobs` command, with this project's jobs built in.

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    lambda_jobs_cli::run(app::app(), std::env::args_os()).await
}

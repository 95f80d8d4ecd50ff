//! The `jobs` command, as a library, so that it knows your jobs and their policies.
//!
//! ```no_run
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> std::process::ExitCode {
//!     lambda_jobs_cli::run(lambda_jobs::App::stateless(), std::env::args_os()).await
//! }
//! ```

mod args;
mod control;
mod failed;
mod flows;
mod history;
mod import;
mod input;
mod inspect;
mod operator;
mod output;
mod schedule;
mod send;
mod stack;
mod status;
mod stdout;
mod waiting;
mod work;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use lambda_jobs::{App, Engine, Error, ErrorKind, LogTo, Services, Settings, init_logs, stop_signal};

use self::args::{Args, BatchCommand, Command, FailedCommand, ScheduleCommand};
use self::operator::Operator;
use self::output::Output;

/// Runs the command line `args`, whose first word is the program's name. Gives 0, 1 on failure, or 2 on bad usage.
pub async fn run<S: Send + Sync + 'static>(
    app: App<S>,
    args: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> ExitCode {
    let args = match Args::try_parse_from(args) {
        Ok(args) => args,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(usage.exit_code() as u8);
        }
    };
    init_logs(LogTo::Stderr);
    let result = execute(app, args).await;
    let flushed = match &result {
        Err(error) if error.kind() == ErrorKind::Stopped => stdout::flush(Some(Duration::from_secs(1))).await,
        _ => tokio::select! {
            biased;
            flushed = stdout::flush(None) => flushed,
            () = stop_signal() => Err(Error::stopped("stopped before all the output was read")),
        },
    };
    match result.and(flushed) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

async fn execute<S: Send + Sync + 'static>(app: App<S>, args: Args) -> Result<(), Error> {
    let out = Output { json: args.json };
    let is_work = matches!(args.command, Command::Work(_));
    if args.queue.len() > 1 && !is_work {
        return Err(Error::new("only `work` takes more than one --queue"));
    }
    if !args.queue.is_empty() && matches!(args.command, Command::Pause(_) | Command::Resume(_) | Command::Cancel(_)) {
        return Err(Error::new("pauses and cancels hold on every queue; leave --queue out, and use --job or --tenant"));
    }
    let engine = engine(app, args.stack.as_deref(), args.queue.first(), is_work);
    let chosen_queue = |engine: &Engine| args.queue.first().and_then(|_| engine.settings().queue(None).ok());
    let operator = async || if args.stack.is_some() { Operator::ask_aws().await } else { Operator::default() };
    let acting = async |engine: &Engine| operator().await.acting_through(engine.admin());
    match args.command {
        Command::Send(mut options) => {
            let engine = engine.await?;
            options.chosen_queue = chosen_queue(&engine).map(|queue| queue.to_string());
            send::send(&engine, options, out).await
        }
        Command::Work(options) => work::work(checked(engine.await?)?, options, &args.queue).await,
        Command::Serve { listen } => work::serve(checked(engine.await?)?, listen).await,
        Command::Status { newer_than } => status::status(&engine.await?.admin(), newer_than, out).await,
        Command::Show { id, newer_than } => {
            history::show(&engine.await?.dispatcher(), id.trim(), newer_than, out).await
        }
        Command::History(options) => {
            let engine = engine.await?;
            history::history(&engine, *options, chosen_queue(&engine), out).await
        }
        Command::Pause(chosen) => control::pause(&acting(&engine.await?).await, chosen, out).await,
        Command::Resume(chosen) => control::resume(&acting(&engine.await?).await, chosen, out).await,
        Command::Cancel(options) => {
            let (admin, operator) = (engine.await?.admin(), operator().await);
            operator.check_clock()?;
            control::cancel(&operator.acting_through(admin), options, out).await
        }
        Command::Audit { newer_than } => {
            let engine = engine.await?;
            control::audit(&engine.admin(), engine.now() - newer_than, out).await
        }
        Command::Failed(command) => {
            let engine = engine.await?;
            let acts = matches!(command, FailedCommand::Retry { .. } | FailedCommand::Forget { .. });
            let admin = if acts { acting(&engine).await } else { engine.admin() };
            failed::run(&engine, admin, command, chosen_queue(&engine), out).await
        }
        Command::Waiting(command) => {
            let engine = engine.await?;
            waiting::run(&engine, command, chosen_queue(&engine), out).await
        }
        Command::Batch(BatchCommand::List { limit }) => {
            flows::list(&engine.await?.dispatcher(), limit.into(), out).await
        }
        Command::Batch(BatchCommand::Show { id }) => flows::show(&engine.await?.dispatcher(), id.trim(), out).await,
        Command::Batch(BatchCommand::Cancel { id }) => {
            let (engine, operator) = (engine.await?, operator().await);
            operator.check_clock()?;
            flows::cancel(&engine.dispatcher(), &operator.acting_through(engine.admin()), id.trim(), out).await
        }
        Command::Signal { id, name, data } => {
            flows::signal(&engine.await?.dispatcher(), id.trim(), name.trim(), data, out).await
        }
        Command::Schedule(ScheduleCommand::List { next }) => {
            schedule::list(&engine.await?, next, out);
            Ok(())
        }
        Command::Schedule(ScheduleCommand::Run { name, at }) => {
            schedule::run(&checked(engine.await?)?, name, at, out).await
        }
        Command::Schedule(ScheduleCommand::Import { file }) => import::import(&file),
        Command::Inspect { file } => inspect::inspect(&engine.await?, &file, out),
        Command::Check => inspect::check(&checked(engine.await?)?, out),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "jobs", &mut script);
            stdout::print(String::from_utf8_lossy_owned(script));
            Ok(())
        }
    }
}

async fn engine<S: Send + Sync + 'static>(
    app: App<S>,
    stack: Option<&str>,
    queue: Option<&String>,
    keeps_default_queue: bool,
) -> Result<Engine, Error> {
    let mut variables = Settings::environment();
    if let Some(stack) = stack {
        stack::fill(stack, &mut variables).await?;
    }
    let mut settings = Settings::new(app.built_in_config(), variables.clone())?;
    if let Some(queue) = queue.filter(|_| !keeps_default_queue || settings.queue(None).is_err()) {
        variables.insert("JOBS_QUEUE_URL".into(), settings.queue(Some(queue))?.to_string());
        settings = Settings::new(app.built_in_config(), variables)?;
    }
    let services = Services::aws(&settings)?;
    Engine::new(app, settings, services)
}

/// Only commands that run jobs need everything that the jobs need.
fn checked(engine: Engine) -> Result<Engine, Error> {
    engine.check()?.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    Ok(engine)
}

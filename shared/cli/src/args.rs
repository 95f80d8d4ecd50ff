//! The command line. The comments here are the `--help` text.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Parser, Subcommand, value_parser};
use lambda_jobs::admin::Filter;
use lambda_jobs::ports::QueueUrl;
use lambda_jobs::{MAX_CONCURRENCY, Outcome, Time, parse_duration};
use serde_json::value::RawValue;

/// Send, run and look after background jobs
#[derive(Parser)]
#[command(name = "jobs", version, after_help = "Durations are written as 90s, 5m, \"2 hours\" or a number of seconds.")]
pub(crate) struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Find the queues from this CloudFormation stack's outputs
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    pub stack: Option<String>,
    /// A queue's URL or name, in place of JOBS_QUEUE_URL. `work` takes several, most important first. `failed`,
    /// `waiting` and `history` take only that queue's jobs
    #[arg(long, global = true, value_name = "URL", help_heading = "Global options")]
    pub queue: Vec<String>,
    /// Print JSON Lines
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Send one job, or a file of them
    Send(Box<Send>),
    /// Poll queues and run their jobs, until SIGTERM or Ctrl-C
    Work(Work),
    /// Show each queue's backlog, what is paused, and each job's counts, failure rate and times
    Status {
        /// The period for the figures by job
        #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
        newer_than: Duration,
    },
    /// Show where one job is, its steps, and each of its tries and waits
    Show {
        /// The job's id. For a failed job, the start of a UUID will do
        id: String,
        /// Search only this much of the log, which is quicker [default: all]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        newer_than: Option<Duration>,
    },
    /// List outcomes from the log, oldest first. Without an id or a time, those of the last hour
    History(Box<History>),
    /// Keep jobs from starting, within 5 s: one job, one tenant's, or everything
    Pause(Chosen),
    /// Lift the pause that has the same --job and --tenant, or with --all every pause
    Resume(Chosen),
    /// End jobs that have been dispatched so far, wherever they wait
    Cancel(Cancel),
    /// Show who paused, resumed, cancelled, retried or forgot jobs
    Audit {
        /// How far back to look
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
        newer_than: Duration,
    },
    /// List, group, retry or forget failed jobs
    #[command(subcommand)]
    Failed(FailedCommand),
    /// List or start the jobs that are parked by a long wait, a limit or a pause
    #[command(subcommand)]
    Waiting(WaitingCommand),
    /// List, show or cancel batches
    #[command(subcommand)]
    Batch(BatchCommand),
    /// Send a signal to a job that waits for it, or will
    Signal {
        /// The job's id
        id: String,
        /// The signal's name
        name: String,
        /// The signal's data [default: null]
        #[arg(long, value_name = "JSON", value_parser = json)]
        data: Option<Box<RawValue>>,
    },
    /// List, run or import scheduled tasks
    #[command(subcommand)]
    Schedule(ScheduleCommand),
    /// Show how a message body or a Lambda event would be decoded and routed, without running it
    Inspect {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Check jobs.toml and the environment against the registered jobs
    Check,
    /// Be an Elastic Beanstalk worker: answer POST /worker/queue and /worker/schedule
    Serve {
        /// The address to listen on. Requests are not authenticated
        #[arg(long, default_value = "127.0.0.1:5000", value_name = "IP:PORT")]
        listen: SocketAddr,
    },
    /// Print a completion script
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
}

#[derive(Default, clap::Args)]
#[command(group(ArgGroup::new("what").required(true).args(["name", "file", "plain"])))]
pub(crate) struct Send {
    /// The job's name
    pub name: Option<String>,
    /// The job's data [default: {}]
    #[arg(long, value_name = "JSON", conflicts_with_all = ["file", "plain"], value_parser = json)]
    pub data: Option<Box<RawValue>>,
    /// Send JSON Lines of {"job", "data"} from a file, or - for standard input. A line's own options win
    #[arg(long, value_name = "PATH")]
    pub file: Option<PathBuf>,
    /// Send this body as it is, for a consumer that is not lambda-jobs
    #[arg(long, value_name = "BODY")]
    pub plain: Option<String>,
    /// An id of your own. However often it is sent, it runs as one job
    #[arg(long, conflicts_with_all = ["file", "plain"])]
    pub id: Option<String>,
    /// Wait this long before the job is due
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub delay: Option<Duration>,
    /// The tenant that the job runs for
    #[arg(long)]
    pub tenant: Option<String>,
    /// The FIFO group
    #[arg(long)]
    pub group: Option<String>,
    /// The FIFO deduplication id
    #[arg(long, value_name = "ID", conflicts_with = "file")]
    pub dedup_id: Option<String>,
    /// A message attribute; may be repeated
    #[arg(long, value_name = "K=V", value_parser = pair)]
    pub attribute: Vec<(String, String)>,
    /// How many runs may fail, in place of the job's policy
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub tries: Option<u32>,
    /// How long the job stays worth running, in place of its policy
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub retention: Option<Duration>,
    /// Send a job although this binary cannot run its name or its data, as when a newer deploy or another app will
    #[arg(long)]
    pub unchecked: bool,
    /// Send the file's jobs as the batch with this id. After an error, send the whole file again
    #[arg(long, value_name = "ID", requires = "file", conflicts_with_all = ["name", "plain"], help_heading = "Batches")]
    pub batch: Option<String>,
    /// The job to send when every member has succeeded, written as a line of the file
    #[arg(long, value_name = "LINE", requires = "batch", help_heading = "Batches")]
    pub then: Option<String>,
    /// The job to send at the first member that does not succeed
    #[arg(long, value_name = "LINE", requires = "batch", help_heading = "Batches")]
    pub catch: Option<String>,
    /// The job to send when every member has ended
    #[arg(long, value_name = "LINE", requires = "batch", help_heading = "Batches")]
    pub finally: Option<String>,
    /// What the global `--queue` names.
    #[arg(skip)]
    pub chosen_queue: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Work {
    /// Jobs at once [default: `concurrency` in jobs.toml]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_CONCURRENCY)))]
    pub concurrency: Option<u32>,
    /// End once no job is ready and none is running
    #[arg(long)]
    pub stop_when_empty: bool,
    /// The most messages in one receive [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=10))]
    pub batch_size: Option<u8>,
    /// How long a receive waits on an empty queue [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// How long a message stays hidden if this worker dies [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub visibility: Option<Duration>,
    /// A pause after an empty receive [default: none]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub idle_sleep: Option<Duration>,
    /// How long running jobs may go on after a stop [default: 25s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub grace: Option<Duration>,
    /// End after this many polling errors in a row, once no job is running [default: wait out any outage]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_poll_errors: Option<u32>,
}

#[derive(clap::Args)]
pub(crate) struct History {
    #[command(flatten)]
    pub selection: Selection,
    /// Only this outcome
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(Outcome::ALL.map(Outcome::as_str)).map(outcome))]
    pub outcome: Option<Outcome>,
    /// Only from this time on, such as 2027-01-04T10:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "newer_than")]
    pub since: Option<Time>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "older_than")]
    pub until: Option<Time>,
    /// Go on printing new outcomes, until Ctrl-C
    #[arg(long, short, conflicts_with_all = ["until", "older_than"])]
    pub follow: bool,
}

#[derive(clap::Args)]
pub(crate) struct Chosen {
    /// Only this job
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,
    /// Only this tenant's
    #[arg(long)]
    pub tenant: Option<String>,
    /// Every job
    #[arg(long, conflicts_with_all = ["job", "tenant"])]
    pub all: bool,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("chosen").required(true).multiple(true).args(["ids", "job", "tenant"])))]
pub(crate) struct Cancel {
    /// Job ids, in full
    #[arg(value_name = "ID", conflicts_with_all = ["job", "tenant"])]
    pub ids: Vec<String>,
    /// Every job of this name
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,
    /// Every job of this tenant
    #[arg(long)]
    pub tenant: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub(crate) enum FailedCommand {
    /// List failed jobs with their reasons. They stay where they are
    List(Selection),
    /// Count failed jobs by job and reason
    Groups(Selection),
    /// Show failed jobs in full, with their bodies
    #[command(group(something_is_chosen()))]
    Show(Selection),
    /// Send failed jobs back to their queues, with fresh tries and retention
    #[command(group(something_is_chosen()))]
    Retry {
        #[command(flatten)]
        selection: Selection,
        /// The queue for jobs whose own is not recorded
        #[arg(long, value_name = "URL")]
        to: Option<String>,
    },
    /// Delete failed jobs for good
    #[command(group(something_is_chosen()))]
    Forget {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum WaitingCommand {
    /// List parked jobs, with what they wait for
    List(Selection),
    /// Start parked jobs now. Their limits still hold
    #[command(group(something_is_chosen()))]
    Run(Selection),
    /// Move parked jobs to their queues, with their due times, as a rollback needs
    #[command(group(something_is_chosen()))]
    Requeue(Selection),
}

#[derive(Subcommand)]
pub(crate) enum BatchCommand {
    /// List batches with their progress, the newest first
    List {
        /// Stop after this many
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u16).range(1..=10_000))]
        limit: u16,
    },
    /// Show one batch's progress
    Show {
        /// The batch's id
        id: String,
    },
    /// End the members that have not started. `then` is not sent, and `catch` and `finally` are
    Cancel {
        /// The batch's id
        id: String,
    },
}

fn something_is_chosen() -> ArgGroup {
    ArgGroup::new("chosen").required(true).multiple(true).args([
        "ids",
        "all",
        "job",
        "tenant",
        "reason",
        "older_than",
        "newer_than",
    ])
}

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Job ids. In `failed`, the start of a UUID will do
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Every job that the filters allow
    #[arg(long, conflicts_with = "ids")]
    pub all: bool,
    /// Only this job
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,
    /// Only this tenant's
    #[arg(long)]
    pub tenant: Option<String>,
    /// Only those whose reason has this text, in any letter case. * stands for any text
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub reason: Option<String>,
    /// Only those that failed, were parked or were logged at least this long ago
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub older_than: Option<Duration>,
    /// Only those that failed, were parked or were logged at most this long ago
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub newer_than: Option<Duration>,
    /// Stop after this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

impl Selection {
    pub fn filter(&self, queue: Option<QueueUrl>) -> Filter {
        let mut filter = Filter::default();
        filter.ids = self.ids.iter().cloned().collect();
        (filter.job, filter.tenant, filter.queue) = (self.job.clone(), self.tenant.clone(), queue);
        (filter.older_than, filter.newer_than) = (self.older_than, self.newer_than);
        filter.reason = self.reason.clone();
        filter
    }
}

#[derive(Subcommand)]
pub(crate) enum ScheduleCommand {
    /// List the tasks and their next runs, in their own time zone and in UTC
    List {
        /// How many runs to show for each
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
        next: u16,
    },
    /// Run one task now, in this process, or all that are due this minute
    Run {
        /// A task's name, as `schedule list` prints it, or its job
        name: Option<String>,
        /// Run the task for this time, or else all that were due then, such as 2027-01-04T10:00:00Z
        #[arg(long, value_name = "TIME", value_parser = time)]
        at: Option<Time>,
    },
    /// Print the jobs.toml entries for an Elastic Beanstalk cron.yaml
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
}

fn outcome(name: String) -> Outcome {
    Outcome::ALL.into_iter().find(|outcome| name.eq_ignore_ascii_case(outcome.as_str())).expect("clap has checked it")
}

fn json(text: &str) -> Result<Box<RawValue>, String> {
    serde_json::from_str(text).map_err(|error| format!("not JSON ({error}); quote it, as in '{{\"id\": 1}}'"))
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write an attribute as NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

fn time(text: &str) -> Result<Time, &'static str> {
    Time::parse(text).ok_or("write the time with its offset, such as 2027-01-04T10:00:00Z")
}

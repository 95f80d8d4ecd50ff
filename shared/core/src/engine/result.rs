//! What happened to a delivery in its lane. This is the input of `decide`.

use std::time::Duration;

use crate::error::Error;
use crate::job::{HandlerResult, JobError};
use crate::time::Time;
use crate::wire::{Appointment, IdRefusal, Line, Suspension};

/// Why the job ended, or why it did not start.
#[derive(Clone, Debug)]
pub(crate) enum RunResult {
    Completed,
    Cancelled(String),
    /// Another delivery stands for the job, or has ended it. This is no ending of the job.
    Duplicate(String),
    Expired,
    /// It costs a try. `wait` replaces the backoff.
    Errored {
        reason: String,
        wait: Option<Duration>,
    },
    Fatal(String),
    Snoozed(Duration),
    /// A durable sleep or wait has ended its run.
    Suspended(Box<Suspension>),
    NotDue(Time),
    /// A gate kept it from starting.
    Held {
        reason: String,
        hold: Hold,
    },
    /// Something that it needs is down, such as the store or the app's database. Someone must be told.
    Unavailable(String),
    /// It could not run now, and may as soon as it returns.
    Released(&'static str),
    /// A gate accepted it, and sends it to its queue to run there.
    Enqueued(&'static str),
    /// A gate could not judge it, so its source must deliver it again.
    LeftToSource(String),
}

/// What a gate knows of when a held job can start.
#[derive(Clone, Debug)]
pub(crate) enum Hold {
    Unknown,
    /// There will be room in this time, for some job.
    FreeIn(Duration),
    /// It waits for the end of another job, whose own life bounds that.
    OtherJob,
    Until(Time),
    Appointment(Box<Appointment>),
    /// It should wait in this line until it is woken.
    InLine {
        line: Box<Line>,
        /// The line that it was woken from, if any, need not wake another job in its place.
        keeps_wake: bool,
    },
    /// It should wait in this line until its pause is lifted.
    Paused(Box<Line>),
}

/// How a delivery's time in its lane ended.
#[derive(Clone, Debug)]
pub(crate) struct RunEnd {
    pub result: RunResult,
    /// `None` if the handler never started.
    pub timing: Option<Timing>,
    /// The job's code is still on a thread, and cannot be stopped.
    pub is_blocked: bool,
    pub id_lock: IdLock,
    /// It has saved a step.
    pub has_progressed: bool,
    /// Its try was forwarded, and no word has come of how that ended.
    pub is_in_doubt: bool,
}

/// Whether a delivery has the lock on its job's id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IdLock {
    NotAsked,
    Held,
    Refused,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// How long the job had been due when it started.
    pub waited: Duration,
    pub ran: Duration,
}

impl RunResult {
    /// Held, for a time that the gate cannot foresee.
    pub fn held(reason: impl Into<String>) -> Self {
        Self::Held { reason: reason.into(), hold: Hold::Unknown }
    }

    pub fn is_paused(&self) -> bool {
        matches!(self, Self::Held { hold: Hold::Paused(_), .. })
    }

    /// Whether the job was dealt with for now, as opposed to being put off or cut off.
    pub fn was_attempted(&self) -> bool {
        matches!(self, Self::Errored { .. } | Self::Snoozed(_) | Self::Suspended(_) | Self::Enqueued(_))
    }

    /// Whether the job will go on waiting until someone mends something.
    pub fn cannot_start(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::LeftToSource(_))
    }

    /// Whether the job is over, and nobody would want it run again.
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled(_) | Self::Duplicate(_))
    }
}

/// A job waits while something that it needs is down.
impl From<Error> for RunResult {
    fn from(error: Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<IdRefusal> for RunResult {
    fn from(refusal: IdRefusal) -> Self {
        match refusal {
            IdRefusal::InUse(free_in) => Self::Held {
                reason: "the job with this id is under way elsewhere".into(),
                hold: free_in.map_or(Hold::OtherJob, Hold::FreeIn),
            },
            IdRefusal::Duplicate => Self::Duplicate("duplicate: a job with this id has been dispatched before".into()),
            IdRefusal::HasFailed => {
                Self::Fatal("the job with this id has failed; retry it from the failed jobs".into())
            }
        }
    }
}

impl From<JobError> for RunResult {
    fn from(error: JobError) -> Self {
        match error.0 {
            HandlerResult::Retry { reason, wait } => Self::Errored { reason, wait },
            HandlerResult::Fatal(reason) => Self::Fatal(reason),
            HandlerResult::Snooze(wait) => Self::Snoozed(wait),
            HandlerResult::Unavailable(reason) => Self::Unavailable(reason),
            HandlerResult::Cancel(reason) => Self::Cancelled(reason),
            HandlerResult::Expire => Self::Expired,
        }
    }
}

impl RunEnd {
    /// The end of a delivery whose handler never started.
    pub fn unstarted(result: RunResult) -> Self {
        Self {
            result,
            timing: None,
            is_blocked: false,
            id_lock: IdLock::NotAsked,
            has_progressed: false,
            is_in_doubt: false,
        }
    }

    /// Whether the next job of its FIFO group may start at once, before this one is decided.
    pub fn lets_group_go_on(&self) -> bool {
        self.result.is_done() && !self.is_blocked
    }

    /// Whether the run shows that this job does not kill its process.
    pub fn ran_to_its_end(&self) -> bool {
        self.has_started() && (self.has_progressed || !matches!(self.result, RunResult::Released(_)))
    }

    pub fn has_id_record(&self) -> bool {
        self.id_lock != IdLock::NotAsked
    }

    pub fn has_started(&self) -> bool {
        self.timing.is_some()
    }
}

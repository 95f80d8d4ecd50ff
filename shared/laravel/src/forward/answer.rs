//! What came of a request to the app. An error page is never quoted: it may show the payload.

use std::time::Duration;

use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use http_body_util::{BodyExt, Limited};
use hyper::Response;
use hyper_util::client::legacy::Error as HttpError;
use lambda_jobs::{JobError, JobResult};
use serde::Deserialize;

const MAX_ANSWER_BYTES: usize = 64 << 10;

pub(super) enum Reply {
    Answered(Answer),
    /// The request did not get as far as the job.
    NotStarted(String),
    /// The app, or something on the way to it, failed, perhaps while the job ran.
    Lost(String),
    /// A success with no outcome: the job ended its process, or this is not the endpoint.
    Unreadable(String),
}

/// What the endpoint says.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub(super) enum Answer {
    Done,
    Released {
        delay: u64,
    },
    Errored {
        reason: String,
        delay: Option<u64>,
    },
    Failed {
        reason: String,
    },
    Expired,
    /// An earlier run is still going. Ask again after this many seconds.
    Running {
        delay: u64,
    },
    /// The try that is in doubt was never begun.
    Unstarted,
}

impl Answer {
    pub fn into_result(self) -> JobResult {
        Err(match self {
            Self::Done => return Ok(()),
            Self::Released { delay } => JobError::retry_in(Duration::from_secs(delay), "released by Laravel"),
            Self::Errored { reason, delay: Some(delay) } => JobError::retry_in(Duration::from_secs(delay), reason),
            Self::Errored { reason, delay: None } => JobError::retry(reason),
            Self::Failed { reason } => JobError::fatal(reason),
            Self::Expired => JobError::expire(),
            Self::Running { delay } => JobError::snooze(Duration::from_secs(delay.max(1))),
            Self::Unstarted => JobError::unavailable("the app did not start it"),
        })
    }
}

pub(super) fn of_error(error: ConnectorError) -> Reply {
    let causes = std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |cause| cause.source());
    let never_connected = causes.filter_map(|cause| cause.downcast_ref::<HttpError>()).any(HttpError::is_connect);
    let reason = JobError::from(error).to_string();
    if never_connected {
        Reply::NotStarted(format!("the app cannot be reached: {reason}"))
    } else {
        Reply::Lost(reason)
    }
}

pub(super) async fn read(response: Response<SdkBody>, carries_outcome: bool) -> Reply {
    let status = response.status();
    // Read to its end, so that the connection can be used again.
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await.map(|body| body.to_bytes());
    let said = |remedy| format!("the app answered {status}{remedy}");
    match status.as_u16() {
        200 => {}
        // Laravel's maintenance mode answers with the first, or with a redirect.
        503 | 429 => return Reply::NotStarted(said("")),
        300..=399 => {
            return Reply::NotStarted(said("; redirects are not followed, so put the final URL in JOBS_FORWARD_URL"));
        }
        401 if carries_outcome => {
            return Reply::NotStarted(said(
                "; check that both sides have the same JOBS_FORWARD_SECRET and the right time, and that the PHP package is as new",
            ));
        }
        // No later try would fit.
        413 => return Reply::Answered(Answer::Failed { reason: said("; let its web server take larger bodies") }),
        // The endpoint catches whatever a job throws, so this comes from in front of it.
        400..=499 if carries_outcome => {
            return Reply::NotStarted(said("; check JOBS_FORWARD_URL, and the app's middleware"));
        }
        _ => return Reply::Lost(said("")),
    }
    match body.map(|body| serde_json::from_slice(&body)) {
        _ if !carries_outcome => Reply::Answered(Answer::Done),
        Ok(Ok(answer)) => Reply::Answered(answer),
        _ => Reply::Unreadable(
            "the app's answer carries no outcome; point JOBS_FORWARD_URL at the lambda-jobs endpoint".into(),
        ),
    }
}

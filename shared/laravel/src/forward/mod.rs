//! Runs a job in another app, by posting it there.

mod answer;
mod request;
mod scheduler;

use std::sync::Arc;
use std::time::Duration;

use aws_smithy_http_client::Connector;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorSettings};
use hyper::Uri;
use lambda_jobs::ports::{FreshPool, MAX_IDLE};
use lambda_jobs::{Clock, Context, Error, Forwarder, JobError, JobResult, OutsideEnding, Protocol, Settings};
use ring::hmac;

use self::answer::{Answer, Reply};
use self::scheduler::Minutes;

/// Bounds a request where neither a timeout nor a deadline does, as in a worker.
const MAX_REQUEST_TIME: Duration = Duration::from_hours(1);
const MIN_SECRET_BYTES: usize = 16;
/// For a request that runs no job, but may run its `failed()`.
const MAX_TIME_TO_ASK: Duration = Duration::from_secs(20);

struct Target {
    queue_url: Uri,
    schedule_url: Uri,
    /// The key that requests are signed with, under the `laravel` protocol.
    secret: Option<hmac::Key>,
    /// Named in requests for jobs that came from no queue.
    default_queue: String,
    http: FreshPool<Arc<Connector>>,
    minutes: Minutes,
}

pub(crate) fn forwarder(settings: &Settings) -> Result<Option<Forwarder>, Error> {
    let Some(url) = settings.variable("JOBS_FORWARD_URL") else { return Ok(None) };
    let target = Arc::new(Target::read(url, settings)?);
    Ok(Some(Arc::new(move |cx| {
        let target = target.clone();
        Box::pin(async move { target.forward(&cx).await })
    })))
}

impl Target {
    fn read(url: &str, settings: &Settings) -> Result<Self, Error> {
        let secret = match (settings.forward().protocol, settings.variable("JOBS_FORWARD_SECRET")) {
            (Some(Protocol::Sqsd), _) => None,
            (Some(Protocol::Laravel), Some(secret)) if secret.len() >= MIN_SECRET_BYTES => {
                Some(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
            }
            (Some(Protocol::Laravel), _) => {
                return Err(Error::config(
                    "the laravel protocol signs requests; set JOBS_FORWARD_SECRET to 16 or more characters",
                ));
            }
            (None, _) => {
                return Err(Error::config(
                    "JOBS_FORWARD_URL is set, but not how to read the answers; under [forward] in jobs.toml, write \
                     protocol = \"laravel\" or \"sqsd\"",
                ));
            }
        };
        // The URL is never quoted: it may hold a token.
        let is_usable = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|host| !host.as_str().contains('@'))
        };
        let queue_url = url.parse().ok().filter(is_usable).ok_or_else(|| {
            Error::config("JOBS_FORWARD_URL is not usable; write https://HOST/PATH, with no user name or password")
        })?;
        let schedule_url = schedule_url(&queue_url, settings.forward().schedule_path.as_deref()).ok_or_else(|| {
            Error::config("`schedule_path` under [forward] is not a path; write it as \"/worker/schedule\"")
        })?;
        let default_queue = settings.queue(None).map_or_else(|_| "default".into(), |queue| queue.name().into());
        let (http, minutes) = (FreshPool::new(Clock::default()), Minutes::default());
        Ok(Self { queue_url, schedule_url, secret, default_queue, http, minutes })
    }

    async fn forward(&self, cx: &Context) -> JobResult {
        let is_scheduler = cx.command() == Some(scheduler::COMMAND);
        if is_scheduler {
            self.minutes.claim(cx).await?;
        }
        if (cx.outside_ending().is_some() || cx.is_in_doubt())
            && let Some(result) = self.ask(cx).await?
        {
            return result;
        }
        // Only the endpoint can be asked about a run later.
        cx.set_in_doubt(self.secret.is_some());
        let limit = cx.time_left().map_or(MAX_REQUEST_TIME, |left| left.max(MAX_REQUEST_TIME));
        match self.post(cx, None, limit).await? {
            Reply::Answered(answer) => settle(cx, answer),
            Reply::NotStarted(reason) => {
                cx.set_in_doubt(false);
                if is_scheduler {
                    self.minutes.give_back(cx);
                }
                Err(JobError::unavailable(reason))
            }
            Reply::Lost(reason) | Reply::Unreadable(reason) => Err(JobError::retry(reason)),
        }
    }

    /// Tells the endpoint of an ending, or asks it about a try that is in doubt. `None` if that try is yet to be made.
    async fn ask(&self, cx: &Context) -> Result<Option<JobResult>, JobError> {
        let purpose = match cx.outside_ending() {
            None => "check",
            Some(OutsideEnding::Failed) => "failed",
            Some(OutsideEnding::Expired) => "expired",
            Some(OutsideEnding::Cancelled) => "cancelled",
        };
        Ok(Some(match self.post(cx, Some(purpose), MAX_TIME_TO_ASK).await? {
            Reply::Answered(Answer::Unstarted) if cx.outside_ending().is_none() => return Ok(None),
            Reply::Answered(answer) => settle(cx, answer),
            Reply::NotStarted(reason) | Reply::Lost(reason) => Err(JobError::unavailable(reason)),
            // Whatever answers so may have run the job, and must not be asked again and again.
            Reply::Unreadable(reason) => {
                tracing::warn!(
                    reason,
                    purpose,
                    "the app could not be asked about a job, and may not hear that it failed"
                );
                settle(cx, Answer::Errored { reason, delay: None })
            }
        }))
    }

    async fn post(&self, cx: &Context, purpose: Option<&str>, limit: Duration) -> Result<Reply, JobError> {
        let request = request::build(self, cx, purpose)?.try_into()?;
        let exchange = async {
            match self.http.get(|| Arc::new(client())).call(request).await {
                Ok(response) => Ok(answer::read(response.try_into_http1x()?, self.secret.is_some()).await),
                Err(error) => Ok(answer::of_error(error)),
            }
        };
        let late = |_| Ok(Reply::Lost(format!("the app did not answer within {} s", limit.as_secs())));
        tokio::time::timeout(limit, exchange).await.unwrap_or_else(late)
    }
}

fn settle(cx: &Context, answer: Answer) -> JobResult {
    cx.set_in_doubt(matches!(answer, Answer::Running { .. }));
    answer.into_result()
}

fn schedule_url(queue_url: &Uri, path: Option<&str>) -> Option<Uri> {
    let folder = queue_url.path().trim_end_matches('/').rsplit_once('/').map_or("", |(folder, _)| folder);
    let query = queue_url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = path.map_or_else(|| format!("{folder}/schedule{query}"), |path| path.trim().to_owned());
    let mut parts = queue_url.clone().into_parts();
    parts.path_and_query = Some(path.parse().ok().filter(|_| path.starts_with('/'))?);
    Uri::from_parts(parts).ok()
}

/// The AWS SDK's own client, which every handler links already. It keeps connections, and follows no redirect.
fn client() -> Connector {
    Connector::builder()
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .connector_settings(HttpConnectorSettings::builder().connect_timeout(Duration::from_secs(5)).build())
        .pool_idle_timeout(MAX_IDLE)
        .build()
}

//! Runs a job in another app, by posting it there.

mod answer;
mod request;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use lambda_jobs::{Context, Error, Forwarder, JobError, JobResult, Protocol, Settings};
use ring::hmac;
use rustls::{ClientConfig, RootCertStore};

/// Bounds a request where neither a timeout nor a deadline does, as in a worker.
const LONGEST_REQUEST: Duration = Duration::from_hours(1);
const SHORTEST_SECRET: usize = 16;

type Http = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

struct Target {
    queue_url: Uri,
    schedule_url: Uri,
    /// The key that requests are signed with, under the `laravel` protocol.
    secret: Option<hmac::Key>,
    /// Named in requests for jobs that came from no queue.
    default_queue: String,
    http: OnceLock<Result<Http, Error>>,
}

pub(crate) fn forwarder(settings: &Settings) -> Result<Option<Forwarder>, Error> {
    let Some(url) = settings.variable("JOBS_FORWARD_URL") else { return Ok(None) };
    let target = Arc::new(Target::read(url, settings)?);
    Ok(Some(Arc::new(move |cx| {
        let target = target.clone();
        Box::pin(async move {
            let limit = cx.time_left().map_or(LONGEST_REQUEST, |left| left.max(LONGEST_REQUEST));
            let posted = tokio::time::timeout(limit, target.post(&cx)).await;
            posted.unwrap_or_else(|_| Err(JobError::retry("the app did not answer within an hour; set a `timeout`")))
        })
    })))
}

impl Target {
    fn read(url: &str, settings: &Settings) -> Result<Self, Error> {
        let secret = match (settings.forward().protocol, settings.variable("JOBS_FORWARD_SECRET")) {
            (Some(Protocol::Sqsd), _) => None,
            (Some(Protocol::Laravel), Some(secret)) if secret.len() >= SHORTEST_SECRET => {
                Some(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
            }
            (Some(Protocol::Laravel), _) => {
                return Err(Error::new(
                    "the laravel protocol signs requests; set JOBS_FORWARD_SECRET to 16 or more characters",
                ));
            }
            (None, _) => {
                return Err(Error::new(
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
            Error::new("JOBS_FORWARD_URL is not usable; write https://HOST/PATH, with no user name or password")
        })?;
        let schedule_url = schedule_url(&queue_url, settings.forward().schedule_path.as_deref()).ok_or_else(|| {
            Error::new("`schedule_path` under [forward] is not a path; write it as \"/worker/schedule\"")
        })?;
        let default_queue = settings.queue(None).map_or_else(|_| "default".into(), |queue| queue.name().into());
        Ok(Self { queue_url, schedule_url, secret, default_queue, http: OnceLock::new() })
    }

    async fn post(&self, cx: &Context) -> JobResult {
        let http = self.http.get_or_init(|| client(self.queue_url.scheme_str() == Some("https"))).as_ref();
        let response = http.map_err(Error::clone)?.request(request::build(self, cx)?).await?;
        answer::read(response, self.secret.is_some()).await
    }
}

fn schedule_url(queue_url: &Uri, path: Option<&str>) -> Option<Uri> {
    let folder = queue_url.path().trim_end_matches('/').rsplit_once('/').map_or("", |(folder, _)| folder);
    let query = queue_url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = path.map_or_else(|| format!("{folder}/schedule{query}"), |path| path.trim().to_owned());
    let mut parts = queue_url.clone().into_parts();
    parts.path_and_query = Some(path.parse().ok().filter(|_| path.starts_with('/'))?);
    Uri::from_parts(parts).ok()
}

fn client(uses_tls: bool) -> Result<Http, Error> {
    #[expect(deprecated, reason = "the other provider, aws-lc, costs tens of milliseconds at each cold start")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let unusable = |error: &dyn std::error::Error| Error::new(format!("TLS cannot be set up: {error}"));
    let tls = if uses_tls {
        HttpsConnectorBuilder::new().with_provider_and_native_roots(provider).map_err(|error| unusable(&error))?
    } else {
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.map_err(|error| unusable(&error))?.with_root_certificates(RootCertStore::empty());
        HttpsConnectorBuilder::new().with_tls_config(config.with_no_client_auth())
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    Ok(Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(30))
        .http1_title_case_headers(true)
        .build(tls.https_or_http().enable_http1().wrap_connector(tcp)))
}

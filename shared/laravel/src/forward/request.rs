//! The request that Beanstalk's daemon would make for a job, signed if the protocol asks for that.

use aws_smithy_types::body::SdkBody;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Request};
use jiff::Timestamp;
use lambda_jobs::{Context, Fatal, JobError, Time};
use ring::hmac;
use serde_json::Value;

use super::{Target, scheduler};

/// Web servers refuse a request whose headers pass about 8 KiB, so attributes get half of that.
const ATTRIBUTE_BYTES: usize = 4096;
/// Signed in this order, each followed by a newline, and then any purpose and the body. `Signature.php` has the same list.
const SIGNED: [&str; 8] = [
    "x-lambda-jobs-time",
    "x-lambda-jobs-tries",
    "x-lambda-jobs-renewed",
    "x-aws-sqsd-queue",
    "x-aws-sqsd-msgid",
    "x-aws-sqsd-receive-count",
    "x-aws-sqsd-first-received-at",
    "x-aws-sqsd-taskname",
];

/// A request with a `purpose` asks or tells the endpoint something, and runs no job.
pub(super) fn build(target: &Target, cx: &Context, purpose: Option<&str>) -> Result<Request<SdkBody>, JobError> {
    let (url, body) = match cx.command() {
        Some(_) => (&target.schedule_url, String::new()),
        None => (&target.queue_url, body(cx)),
    };
    let mut headers = headers(target, cx)?;
    headers.insert(CONTENT_LENGTH, body.len().into());
    if let Some(secret) = &target.secret {
        headers.insert("x-lambda-jobs-time", Timestamp::now().as_second().into());
        headers.insert("x-lambda-jobs-tries", cx.tries().unwrap_or(0).into());
        headers.insert("x-lambda-jobs-renewed", u16::from(cx.is_renewed()).into());
        let mut signature = hmac::Context::with_key(secret);
        for name in SIGNED {
            signature.update(headers.get(name).map_or(b"", HeaderValue::as_bytes));
            signature.update(b"\n");
        }
        if let Some(purpose) = purpose {
            // An endpoint that knows no purpose finds the signature wrong, and so does not run the job.
            headers.insert("x-lambda-jobs-purpose", purpose.try_into()?);
            signature.update(format!("{purpose}\n").as_bytes());
        }
        signature.update(body.as_bytes());
        headers.insert("x-lambda-jobs-signature", hex::encode(signature.sign()).try_into()?);
    }
    let mut request = Request::post(url).body(SdkBody::from(body))?;
    *request.headers_mut() = headers;
    Ok(request)
}

fn body(cx: &Context) -> String {
    let Some(data) = cx.routed_data() else { return cx.plain_body() };
    let (class, method) = cx.name().split_once('@').unwrap_or((cx.name(), "handle"));
    let [id, name, job] = [cx.id(), class, &format!("{class}@{method}")].map(Value::from);
    format!(r#"{{"uuid":{id},"displayName":{name},"job":{job},"data":{data}}}"#)
}

fn headers(target: &Target, cx: &Context) -> Result<HeaderMap, JobError> {
    let value = |text: &str| HeaderValue::from_bytes(text.trim().as_bytes());
    let time = |at: Time| value(&at.timestamp().strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
    let mut headers = HeaderMap::new();
    headers.insert(USER_AGENT, HeaderValue::from_static("aws-sqsd"));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert("x-aws-sqsd-queue", value(cx.message().queue_name().unwrap_or(&target.default_queue))?);
    headers.insert("x-aws-sqsd-msgid", value(cx.id()).or_else(|_| value(&cx.message().id))?);
    // On FIFO, waiting counts too, and Laravel would fail a job that seems past its tries without running it.
    headers.insert("x-aws-sqsd-receive-count", cx.attempt().min(cx.tries().unwrap_or(u32::MAX)).into());
    headers.insert("x-aws-sqsd-first-received-at", time(cx.first_due())?);
    if let Some(command) = cx.command() {
        // laravel-aws-worker runs the whole scheduler for this name.
        let task = value(if command == scheduler::COMMAND { "schedule" } else { command });
        headers.insert("x-aws-sqsd-taskname", task.map_err(|_| "a forwarded command must be on one line").fatal()?);
        headers.insert("x-aws-sqsd-scheduled-at", time(cx.scheduled_at().unwrap_or(cx.first_due()))?);
    }
    let mut room = ATTRIBUTE_BYTES;
    for (name, attribute) in cx.attributes().filter(|(_, attribute)| !attribute.data_type.starts_with("Binary")) {
        let header = HeaderName::try_from(format!("x-aws-sqsd-attr-{name}")).ok().zip(value(&attribute.value).ok());
        if let Some(((name, value), left)) = header.zip(room.checked_sub(name.len() + attribute.value.len() + 20)) {
            headers.insert(name, value);
            room = left;
        }
    }
    Ok(headers)
}

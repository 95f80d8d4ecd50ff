//! Laravel's object jobs: their name, their properties, and whether Rust may run them.

use std::time::Duration;

use lambda_jobs::Decoded;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::crypt::Keys;
use crate::php::{self, Item, Tree, Value};

/// The name of a job whose payload is in a Laravel cache.
pub(crate) const POINTER: &str = "@pointer";
const OBJECT_HANDLER: &str = "Illuminate\\Queue\\CallQueuedHandler";
const LISTENER: &str = "Illuminate\\Events\\CallQueuedListener";
const OMITTED_DEFAULTS: &str = "Laravel leaves out a property that equals its declared default, so give the field that \
                                same default, with #[serde(default = \"…\")]";
const IN_A_BATCH: &str = "it belongs to a Laravel batch, which would never finish";
const UNIQUE: &str = "it holds a Laravel unique lock, which would stay held";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    command_name: String,
    command: String,
    batch_id: Option<Json>,
}

pub(crate) fn decode(body: &str, described: Result<Decoded, String>, keys: &Keys) -> Result<Decoded, String> {
    let mut job = match described {
        Ok(job) if job.name.split('@').next() == Some(OBJECT_HANDLER) => job,
        Err(_) if top_level(body, "\"@pointer\"", "/@pointer") => {
            let mut job = Decoded::new(POINTER, "null");
            job.forward_only = Some("its payload overflowed into a Laravel cache, and this is only a pointer".into());
            return Ok(job);
        }
        other => return other,
    };
    let data: Data = serde_json::from_str(job.data.as_ref()?)
        .map_err(|_| "the body names Laravel's CallQueuedHandler, but lacks data.commandName or data.command")?;
    (job.name, job.is_delayed_by_queue) = (data.command_name, true);
    job.missing_field_hint = Some(OMITTED_DEFAULTS);
    if data.batch_id.is_some_and(|id| id.as_str().is_some_and(|id| !id.is_empty())) {
        job.forward_only = Some(IN_A_BATCH.into());
    } else if top_level(body, "laravel_unique_job_key", "/illuminate:log:context/hidden/laravel_unique_job_key") {
        job.forward_only = Some(UNIQUE.into());
    }
    job.data = if data.command.starts_with("O:") {
        read_object(data.command.as_bytes(), false, &mut job)
    } else {
        read_encrypted(&data.command, keys, &mut job)
    };
    Ok(job)
}

/// Whether the body has a value at `pointer`. Few bodies hold `sign`, and only those are parsed again.
fn top_level(body: &str, sign: &str, pointer: &str) -> bool {
    body.contains(sign) && serde_json::from_str::<Json>(body).is_ok_and(|body| body.pointer(pointer).is_some())
}

fn read_encrypted(command: &str, keys: &Keys, job: &mut Decoded) -> Result<String, String> {
    let plain = keys.decrypt(command)?;
    // The encrypter serializes the already serialized job.
    match Tree::parse(&plain)?.root().value() {
        Value::Text(serialized) => read_object(serialized, true, job),
        _ => Err("the encrypted command is not a serialized job".into()),
    }
}

fn read_object(serialized: &[u8], encrypted: bool, job: &mut Decoded) -> Result<String, String> {
    let tree = Tree::parse(serialized)?;
    let object = tree.root();
    match object.value() {
        // The name travels outside the encryption, so it could be changed to hand secrets to another handler.
        Value::Object { class } if encrypted && class != job.name.as_bytes() => {
            return Err("the encrypted job is not of the class that data.commandName gives".into());
        }
        Value::Object { .. } => {}
        _ => return Err("the job's command is not a PHP object".into()),
    }
    if let Some(listener) = (job.name == LISTENER).then(|| object.get("class")?.text()).flatten() {
        job.name = listener.into();
    }
    job.forward_only = job.forward_only.take().or_else(|| object.entries().find_map(needs_php).map(Into::into));
    // Older versions write the delay only here. Retention must not count it as waiting.
    if let Some(delay) = object.get("delay").filter(|_| job.delay.is_zero()) {
        (job.due_at, job.delay) = (php::instant(delay).map(Into::into), wait(delay).unwrap_or_default());
    }
    object.properties_as_json()
}

/// Why this property means that only Laravel's worker can finish the job.
fn needs_php((key, item): (Value, Item)) -> Option<&'static str> {
    let reason = match key {
        Value::Text(b"chained" | b"chainCatchCallbacks") => "it has a Laravel chain, which would stop here",
        Value::Text(b"batchId") => IN_A_BATCH,
        Value::Text(b"uniqueLockOwner" | b"shouldBeUnique") => UNIQUE,
        Value::Text(b"debounceOwner") => "it is debounced by Laravel, which Rust cannot check",
        Value::Text(b"middleware") => "it has Laravel middleware, which would be skipped",
        _ => return None,
    };
    let is_set = matches!(item.value(), Value::Bool(true) | Value::Text([_, ..])) || item.entries().next().is_some();
    is_set.then_some(reason)
}

/// A number of seconds, or a DateInterval.
fn wait(delay: Item) -> Option<Duration> {
    let whole = |item: Item| if let Value::Int(count) = item.value() { u64::try_from(count).ok() } else { None };
    let parts = [("d", 86_400), ("h", 3600), ("i", 60), ("s", 1)].into_iter();
    let interval = || {
        parts
            .map(|(unit, seconds)| whole(delay.get(unit)?)?.checked_mul(seconds))
            .try_fold(0, |sum, part| part?.checked_add(sum))
    };
    let is_backwards = delay.get("invert").and_then(whole) == Some(1);
    whole(delay).or_else(interval).filter(|_| !is_backwards).map(Duration::from_secs)
}

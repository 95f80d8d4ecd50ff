//! One job to send, from a line of a file or from the command line.

use std::time::Duration;

use lambda_jobs::{Attribute, Dispatch, parse_duration};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::args;

const KEYS: &str = "job, data, id, plain, delay, tenant, group, dedup_id, attributes, queue, tries and retention";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Line {
    job: Option<String>,
    #[serde(deserialize_with = "even_if_null")]
    data: Option<Box<RawValue>>,
    #[serde(alias = "jobId")]
    id: Value,
    plain: Option<String>,
    delay: Value,
    tenant: Value,
    group: Value,
    #[serde(alias = "dedup-id", alias = "dedupId")]
    dedup_id: Value,
    #[serde(alias = "attribute")]
    attributes: Value,
    queue: Value,
    tries: Value,
    retention: Value,
}

impl Line {
    pub fn of(job: Option<String>, data: Option<Box<RawValue>>, plain: Option<String>) -> Self {
        Self { job, data, plain, ..Self::default() }
    }

    /// serde_json's own message may quote the line, so only the position is kept.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8; save the file as UTF-8")?;
        // Files that were joined keep their byte-order marks.
        let text = text.trim_start_matches('\u{feff}').trim();
        if !text.starts_with('{') {
            return Err("it is not a JSON object; write one {\"job\": NAME, \"data\": …} to a line".into());
        }
        serde_json::from_str(text).map_err(|error| match error.is_data() {
            true => format!(
                "the key before column {} is unknown, repeated or mistyped; the keys are {KEYS}",
                error.column()
            ),
            false => format!("it is not valid JSON at column {}; write one whole object to a line", error.column()),
        })
    }

    /// The request, with `defaults` for what the line leaves out.
    pub fn into_request(self, defaults: &args::Send) -> Result<Dispatch, String> {
        let request = match (self.job, self.data, self.plain) {
            (Some(job), Some(data), None) => Dispatch::named(job.trim(), data),
            (Some(job), None, None) => Dispatch::named(job.trim(), json!({})),
            (None, data, Some(body)) if data.as_ref().is_none_or(|data| data.get() == "null") => Dispatch::plain(body),
            _ => return Err("it needs either \"job\", with optional \"data\", or \"plain\"".into()),
        };
        let tries = text("tries", self.tries)?
            .map(|tries| tries.parse())
            .transpose()
            .map_err(|_| "`tries` must be a whole number")?;
        let id = text("id", self.id)?.or(defaults.id.clone());
        let request = with(request, Dispatch::id, id.as_deref().map(str::trim));
        let request = with(request, Dispatch::tries, tries.or(defaults.tries));
        let request = with(request, Dispatch::delay, duration("delay", self.delay)?.or(defaults.delay));
        let request = with(request, Dispatch::retention, duration("retention", self.retention)?.or(defaults.retention));
        let request = with(request, Dispatch::tenant, text("tenant", self.tenant)?.or(defaults.tenant.clone()));
        let request = with(request, Dispatch::group, text("group", self.group)?.or(defaults.group.clone()));
        let request = with(request, Dispatch::dedup_id, text("dedup_id", self.dedup_id)?.or(defaults.dedup_id.clone()));
        let request = with(request, Dispatch::queue, text("queue", self.queue)?.or(defaults.chosen_queue.clone()));
        let shared = defaults.attribute.iter().map(|(name, value)| (name.clone(), value.as_str().into()));
        Ok(shared
            .chain(attributes(self.attributes)?)
            .fold(request, |request, (name, value)| request.attribute(name, value)))
    }
}

fn even_if_null<'de, D: Deserializer<'de>>(data: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(data).map(Some)
}

fn with<T>(request: Dispatch, set: impl FnOnce(Dispatch, T) -> Dispatch, value: Option<T>) -> Dispatch {
    match value {
        Some(value) => set(request, value),
        None => request,
    }
}

/// An empty string is how a spreadsheet's export says "none".
fn text(key: &str, value: Value) -> Result<Option<String>, String> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text).filter(|text| !text.is_empty())),
        // Exports write a column of whole numbers with gaps as 3.0.
        Value::Number(number) => Ok(Some(number.to_string().trim_end_matches(".0").into())),
        _ => Err(format!("`{key}` must be a string or a number")),
    }
}

fn duration(key: &str, value: Value) -> Result<Option<Duration>, String> {
    text(key, value)?.map(|text| parse_duration(&text).map_err(|error| format!("`{key}`: {error}"))).transpose()
}

/// A map, or `NAME=VALUE` as on the command line, alone or in a list.
fn attributes(value: Value) -> Result<Vec<(String, Attribute)>, String> {
    let pair = |item: Value| {
        args::pair(item.as_str().unwrap_or_default()).map(|(name, value)| (name, value.into())).map_err(Into::into)
    };
    let entry = |(name, value)| match value {
        Value::Number(number) => Ok((name, Attribute::number(number))),
        Value::String(text) => Ok((name, text.into())),
        _ => Err("an attribute's value must be a string or a number".into()),
    };
    match value {
        Value::Null => Ok(Vec::new()),
        Value::Object(map) => map.into_iter().map(entry).collect(),
        Value::Array(items) => items.into_iter().map(pair).collect(),
        single => [single].into_iter().map(pair).collect(),
    }
}

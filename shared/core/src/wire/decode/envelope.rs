//! The top level of a JSON body: ours, Laravel's or EventBridge's.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Decoded, Extras, metadata};
use crate::job::Policy;
use crate::text;
use crate::time::Time;
use crate::wire::{IN_FLOW, RouteKind, Routes};

const REMEDY: &str = "send {\"job\": NAME, \"data\": …}, or add a [[route]] for this queue";

/// Each value stays raw until it is needed, because the keys mean nothing in a body that a route takes.
type Field<'a> = Option<&'a RawValue>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Envelope<'a> {
    job: Field<'a>,
    data: Field<'a>,
    uuid: Field<'a>,
    job_id: Field<'a>,
    #[serde(alias = "max_tries")]
    max_tries: Field<'a>,
    backoff: Field<'a>,
    timeout: Field<'a>,
    #[serde(alias = "retry_until")]
    retry_until: Field<'a>,
    delay: Field<'a>,
    /// Only Laravel 7 and later write this.
    #[serde(deserialize_with = "even_if_null")]
    max_exceptions: Field<'a>,
    /// Only Laravel 7 and earlier write this, for `retryUntil`. Their `delay` is the backoff.
    #[serde(deserialize_with = "even_if_null")]
    timeout_at: Field<'a>,
    tenant: Field<'a>,
    retention: Field<'a>,
    #[serde(alias = "due_at")]
    due_at: Field<'a>,
    depth: Field<'a>,
    unique: Field<'a>,
    debounce_order: Field<'a>,
    command: Field<'a>,
    scheduled_at: Field<'a>,
    flow: Field<'a>,
    #[serde(rename = "Type")]
    sns_type: Field<'a>,
    #[serde(rename = "TopicArn")]
    topic_arn: Field<'a>,
    id: Field<'a>,
    #[serde(rename = "detail-type")]
    detail_type: Field<'a>,
    detail: Field<'a>,
}

impl<'a> Envelope<'a> {
    pub fn parse(body: &'a str) -> Result<Self, String> {
        if !body.trim_start().starts_with('{') {
            return Err(format!("the body is not a JSON object; {REMEDY}"));
        }
        serde_json::from_str(body).map_err(|error| {
            let problem = if error.is_data() { "repeats a key" } else { "is not valid JSON" };
            format!("the body {problem} (line {}, column {}); {REMEDY}", error.line(), error.column())
        })
    }

    pub fn is_sns(&self) -> bool {
        self.sns_type.is_some() && self.topic_arn.is_some()
    }

    pub fn routed_event(&self, routes: &Routes) -> Option<Decoded> {
        let job = routes.find(RouteKind::Event, &string(self.detail_type)?)?;
        Some(Decoded { id: string(self.id), ..Decoded::routed(job, json(self.detail)) })
    }

    pub fn into_job(mut self) -> Result<Decoded, String> {
        let Some(name) = string(self.job).filter(|name| !name.is_empty()) else {
            return Err(match string(self.detail_type) {
                Some(event) => format!("no job for the event `{}`; add a [[route]] with `event`", text::name(&event)),
                None => format!("the body has no \"job\" name; {REMEDY}"),
            });
        };
        let mut job = Decoded::new(name, json(self.data));
        job.is_delayed_by_queue = self.max_exceptions.or(self.timeout_at).is_some();
        if let Some(timeout_at) = self.timeout_at {
            self.backoff = self.backoff.or(self.delay.take());
            self.retry_until = self.retry_until.or(Some(timeout_at).filter(|at| at.get() != "null"));
        }
        if let Err(problem) = self.read_role(&mut job).and(self.read_metadata(&mut job)) {
            job.extras.get_or_insert_default().problem = Some(problem);
        }
        Ok(job)
    }

    fn read_role(&self, job: &mut Decoded) -> Result<(), String> {
        let Some(name) = job.name.strip_prefix(IN_FLOW) else { return Ok(()) };
        job.name = name.into();
        job.extras.get_or_insert_default().uuid = string(self.uuid);
        let role = serde_json::from_str(json(self.flow));
        job.extras.get_or_insert_default().role =
            Some(role.map_err(|_| "the body's `flow` cannot be read; deploy the release that sent it")?);
        Ok(())
    }

    fn read_metadata(&self, job: &mut Decoded) -> Result<(), String> {
        job.id = metadata::read("uuid", self.uuid, metadata::ID)?;
        if let Some(id) = metadata::read("jobId", self.job_id, metadata::ID)? {
            (job.id, job.extras.get_or_insert_default().has_own_id) = (Some(id), true);
        }
        job.tenant = metadata::read("tenant", self.tenant, metadata::NAME)?;
        if self.has_extras() {
            self.read_extras(job.extras.get_or_insert_default())?;
        }
        job.depth = metadata::read("depth", self.depth, metadata::COUNT)?.unwrap_or_default();
        job.delay = metadata::read("delay", self.delay, metadata::DELAY)?.unwrap_or_default();
        job.due_at = metadata::read("dueAt", self.due_at, metadata::TIME)?;
        Ok(())
    }

    fn has_extras(&self) -> bool {
        let overrides = [self.max_tries, self.backoff, self.timeout, self.retention];
        let others = [self.unique, self.debounce_order, self.command, self.scheduled_at, self.retry_until];
        overrides.iter().chain(&others).any(Option::is_some)
    }

    fn read_extras(&self, extras: &mut Extras) -> Result<(), String> {
        extras.unique = metadata::read("unique", self.unique, metadata::TEXT)?;
        extras.debounce_order = metadata::read("debounceOrder", self.debounce_order, metadata::ORDER)?;
        extras.command = metadata::read("command", self.command, metadata::TEXT)?;
        extras.scheduled_at = metadata::read("scheduledAt", self.scheduled_at, metadata::TIME)?;
        // Laravel writes 0 for "no limit".
        extras.retry_until = metadata::read("retryUntil", self.retry_until, metadata::TIME)?.filter(|at| *at > Time(0));
        let limit = |key, field| {
            Ok::<_, String>(metadata::read(key, field, metadata::DURATION)?.filter(|span| !span.is_zero()))
        };
        let overrides = Policy {
            tries: metadata::read("maxTries", self.max_tries, metadata::COUNT)?
                .map(|tries| if tries == 0 { u32::MAX } else { tries }),
            backoff: metadata::read("backoff", self.backoff, metadata::WAITS)?.map(Into::into),
            timeout: limit("timeout", self.timeout)?,
            retention: limit("retention", self.retention)?,
            ..Policy::new()
        };
        extras.overrides = Some(overrides).filter(|overrides| *overrides != Policy::new());
        Ok(())
    }
}

fn even_if_null<'de, D: Deserializer<'de>>(value: D) -> Result<Field<'de>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

fn json<'a>(field: Field<'a>) -> &'a str {
    field.map_or("null", RawValue::get)
}

fn string(field: Field) -> Option<String> {
    serde_json::from_str(field?.get()).ok()
}

//! The shape of jobs.toml.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::guards::{Limits, UniqueTable, WholeLimit, WrittenDebounce};
use super::values::{BucketName, Count, QueueName, Span, Spelled, Text, TextOrTable, Waits, word};
use super::{MAX_CONCURRENCY, Protocol};
use crate::job::{OnExpiry, Policy, Unique};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub concurrency: Option<Text<Count<MAX_CONCURRENCY>>>,
    pub max_chain_depth: Option<Text<Count>>,
    pub state_timeout: Option<Text<Span>>,
    pub payload_buckets: Vec<Text<BucketName>>,
    pub control: Option<bool>,
    pub metrics_by_job: bool,
    pub defaults: PolicyTable,
    pub jobs: BTreeMap<String, PolicyTable>,
    pub limits: BTreeMap<String, WholeLimit>,
    pub route: Vec<Spanned<RouteTable>>,
    pub schedule: Vec<Spanned<ScheduleTable>>,
    pub fairness: FairnessTable,
    pub store: StoreTable,
    pub forward: ForwardTable,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PolicyTable {
    tries: Option<Text<Count>>,
    backoff: Option<Waits>,
    timeout: Option<Text<Span>>,
    retention: Option<Text<Span>>,
    on_expiry: Option<Text<OnExpiry>>,
    queue: Option<Text<QueueName>>,
    once: Option<bool>,
    unique: Option<TextOrTable<Span, UniqueTable>>,
    limit: Limits,
    debounce: Option<WrittenDebounce>,
    track: Option<bool>,
    forward: Option<bool>,
}

impl From<PolicyTable> for Policy {
    fn from(table: PolicyTable) -> Self {
        let span = |value: Option<Text<Span>>| value.map(|Text(Span(span))| span);
        let count = |value: Option<Text<Count>>| value.map(|Text(Count(count))| count);
        Self {
            tries: count(table.tries),
            backoff: table.backoff.map(|Waits(waits)| waits.into()),
            timeout: span(table.timeout),
            retention: span(table.retention),
            on_expiry: table.on_expiry.map(|Text(choice)| choice),
            queue: table.queue.map(|Text(QueueName(queue))| queue.into()),
            once: table.once.or(table.limit.once),
            unique: table.unique.or(table.limit.unique).map(Unique::from),
            limit: table.limit.own,
            listed_limits: table.limit.listed,
            shared_limits: &[],
            debounce: table.debounce.map(|WrittenDebounce(debounce)| debounce),
            track: table.track,
            forward: table.forward,
            has_failure_handler: false,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RouteTable {
    pub topic: Option<Spanned<String>>,
    pub queue: Option<Spanned<String>>,
    pub event: Option<Spanned<String>>,
    pub job: Spanned<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScheduleTable {
    pub name: Option<String>,
    pub job: Option<Spanned<String>>,
    pub data: Option<toml::Value>,
    pub command: Option<Spanned<String>>,
    pub cron: Spanned<String>,
    pub timezone: Option<Spanned<String>>,
    #[serde(default)]
    pub queue: bool,
    #[serde(default)]
    pub no_overlap: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct FairnessTable {
    pub mode: Option<Text<Mode>>,
    pub prefix: Option<Spanned<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Sqs,
    RoundRobin,
}

impl Spelled for Mode {
    const EXPECTED: &str = "\"sqs\" or \"round-robin\"";

    fn read(text: &str) -> Result<Self, String> {
        word(text, &[("sqs", Self::Sqs), ("round-robin", Self::RoundRobin)])
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreTable {
    pub prefix: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ForwardTable {
    pub protocol: Option<Text<Protocol>>,
    pub concurrency: Option<Text<Count<MAX_CONCURRENCY>>>,
    pub schedule_path: Option<String>,
}

impl Spelled for Protocol {
    const EXPECTED: &str = "\"laravel\" or \"sqsd\"";

    fn read(text: &str) -> Result<Self, String> {
        word(text, &[("laravel", Self::Laravel), ("sqsd", Self::Sqsd)])
    }
}

//! The keys that leases and records are kept under. This is stored data.

use crate::text;
use crate::time::Time;

/// The owner of a lease that marks something as finished.
pub(crate) const DONE: &str = "done";

pub(crate) fn once(job: &str, id: &str) -> String {
    format!("once:{}", text::digest(&[job, id]))
}

/// What equal jobs have in common. The body carries it, so that whoever runs the job can find its lease.
pub(crate) fn unique_digest(job: &str, tenant: Option<&str>, key: &str) -> String {
    text::digest(&[job, tenant.unwrap_or_default(), key])
}

pub(crate) fn unique(digest: &str) -> String {
    format!("unique:{}", text::name(digest))
}

/// `limit` is a digest of the limit and of what its runs have in common.
pub(crate) fn slot(limit: &str, shard: u32) -> String {
    format!("slot:{limit}:{shard}")
}

pub(crate) fn rate(limit: &str, shard: u32) -> String {
    format!("rate:{limit}:{shard}")
}

/// Held by the jobs that wait in their process for a slot.
pub(crate) fn seats(limit: &str) -> String {
    format!("seats:{limit}")
}

/// The counter that a rate's appointments come from.
pub(crate) fn appointments(rate: &str) -> String {
    format!("appointments:{rate}")
}

pub(crate) fn firing(id: &str) -> String {
    format!("firing:{}", text::digest(&[id]))
}

pub(crate) fn overlap(schedule: &str) -> String {
    format!("overlap:{}", text::digest(&[schedule]))
}

pub(crate) fn burst(job: &str, tenant: Option<&str>, scope: &str) -> String {
    format!("burst:{}", text::digest(&[job, tenant.unwrap_or_default(), scope]))
}

/// `queue` is `ACCOUNT/NAME`.
pub(crate) fn tries(queue: &str, message_id: &str) -> String {
    format!("tries:{}", text::digest(&[queue, message_id]))
}

/// When the last sweep began.
pub(crate) const SWEEP: &str = "parked:sweep";
/// Every line that may have jobs in it.
pub(crate) const LINES: &str = "parked:lines";
/// How the partitions of parked jobs begin.
pub(crate) const PARKED_JOBS: [&str; 2] = [DUE, LINE];
const DUE: &str = "parked:due:";
const LINE: &str = "parked:line:";
/// Jobs that wait for a time are spread over this many partitions.
pub(crate) const DUE_SHARDS: u32 = 8;

pub(crate) fn due(shard: u32) -> String {
    format!("{DUE}{shard}")
}

pub(crate) fn line(limit: &str) -> String {
    format!("{LINE}{}", text::name(limit))
}

/// A key that sorts by `time`, as a parked job's does.
pub(crate) fn at(time: Time, token: &str) -> String {
    format!("{:015}:{token}", time.0)
}

/// Like [`at`], with a token that no other key has.
pub(crate) fn new_at(time: Time) -> String {
    at(time, &uuid::Uuid::new_v4().simple().to_string())
}

pub(crate) fn chunks(parked_key: &str) -> String {
    format!("parked:chunks:{parked_key}")
}

/// All that a process reads every few seconds: the pauses, and [`LAST_CANCEL`].
pub(crate) const RULES: &str = "rules";
/// Tells how far [`CANCELS`] goes.
pub(crate) const LAST_CANCEL: &str = "last-cancel";
pub(crate) const CANCELS: &str = "cancels";
pub(crate) const AUDIT: &str = "audit";
/// The jobs that one pause holds are spread over this many lines.
pub(crate) const PAUSE_SHARDS: u32 = 8;

pub(crate) fn tracked(id: &str) -> String {
    format!("tracked:{}", text::digest(&[id]))
}

pub(crate) fn id(id: &str) -> String {
    format!("id:{}", text::digest(&[id]))
}

/// `token` is that of the job's record.
pub(crate) fn journal(token: &str) -> String {
    format!("steps:{token}")
}

pub(crate) fn signals(id: &str) -> String {
    format!("signals:{}", text::digest(&[id]))
}

pub(crate) fn signal(name: &str) -> String {
    format!("signal:{}", text::digest(&[name]))
}

/// In a job's signals, this begins the key of each parking that they may end.
pub(crate) const WAITER: &str = "waiter:";

/// The filed jobs, in order of failure.
pub(crate) const FAILED: &str = "failed";
pub(crate) const FAILED_IDS: &str = "failed:ids";

/// In hex, because a key is printable ASCII, and the start of an id must give the start of its key.
pub(crate) fn failed_id_start(start: &str) -> String {
    format!("job:{}", hex::encode(start))
}

/// `token` tells apart the dead letters of one job.
pub(crate) fn failed_id(id: &str, token: &str) -> String {
    format!("{}:{token}", failed_id_start(id))
}

pub(crate) fn failed_message(message_id: &str) -> String {
    format!("message:{}", text::digest(&[message_id]))
}

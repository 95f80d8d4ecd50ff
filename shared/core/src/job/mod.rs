//! What defines a job: its data, its policy and its results. A producer needs nothing more.

mod data;
mod failure;
mod limit;
mod outcome;
mod policy;
mod result;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::data::data_key;
pub use self::data::read_data;
pub use self::failure::Failure;
pub use self::limit::Per;
pub(crate) use self::limit::{Allowance, Debounce, Limit, Rate};
pub use self::outcome::{Outcome, Report};
pub(crate) use self::policy::Unique;
pub use self::policy::{OnExpiry, Policy};
pub(crate) use self::result::HandlerResult;
pub use self::result::{BoxError, Fatal, JobError, JobResult};

/// The data of one kind of job. A producer needs only this type, not the handler.
pub trait Job: Serialize + DeserializeOwned + Send + 'static {
    /// The name that messages carry. For a Laravel job, its class.
    const NAME: &'static str;

    /// How the job is retried, expired and guarded. `[jobs.NAME]` in jobs.toml overrides it.
    const POLICY: Policy = Policy::new();

    /// What makes two of these jobs equal, for `unique`, and for limits and debouncing `per = "key"`. By default, all of the data.
    fn key(&self) -> Option<String> {
        None
    }
}

//! Parking: a job that must wait long is kept in records, and costs nothing until it is woken.

mod entry;
mod park;
mod signals;
mod sweep;
mod wake;

use std::sync::Arc;

pub(crate) use self::entry::Entry;
pub(crate) use self::park::ToPark;
pub(crate) use self::sweep::HORIZON;
pub(crate) use self::wake::Start;
use crate::client::Resources;
use crate::ports::RecordClient;
use crate::time::Time;

/// The most records in one read.
const PAGE: usize = 100;

#[derive(Clone)]
pub(crate) struct Parking {
    resources: Arc<Resources>,
    pub records: RecordClient,
}

impl Parking {
    /// `None` without records.
    pub fn of(resources: &Arc<Resources>) -> Option<Self> {
        Some(Self { records: resources.records.clone()?, resources: resources.clone() })
    }

    pub fn now(&self) -> Time {
        self.resources.clock.now()
    }
}

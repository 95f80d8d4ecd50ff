//! How members are counted. They are sent in chunks, a chunk is cut into pages, and a member is one bit of its page.
//! This is stored data.

use lambda_jobs::Time;
use serde::{Deserialize, Serialize};

use super::head::BatchKey;

const PAGE_SIZE: usize = u64::BITS as usize;
pub(super) const CHUNK: &str = "chunk:";
/// A page is listed here until all its members have succeeded: as open, and then as failed if all have ended.
pub(super) const UNFINISHED: &str = "page:";
const OPEN: &str = "page:0:";
const FAILED: &str = "page:1:";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Chunk {
    /// The position of its first member or, if a member added it, a digest.
    pub name: String,
    /// How many members led to it.
    pub depth: u32,
    pub size: usize,
    /// Of its members, in order.
    pub digest: String,
    pub at: Time,
    pub is_sent: bool,
    /// How many of its members have the id of another. They are marked as succeeded, and left out of the counts.
    pub repeats: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Page {
    /// It begins with the depth, so that a read of the unfinished pages meets a member's page before those that it adds.
    pub name: String,
    pub size: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Member {
    pub batch: BatchKey,
    pub page: Page,
    pub index: u32,
    pub depth: u32,
}

/// Which members of a page have succeeded, and which have ever ended in another way.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Tally {
    succeeded: u64,
    failed: u64,
}

impl Chunk {
    pub fn key(name: &str) -> String {
        format!("{CHUNK}{name}")
    }

    pub fn pages(&self) -> Vec<Page> {
        let page = |first: usize| Page {
            name: format!("{:08x}:{}:{}", self.depth, self.name, first / PAGE_SIZE),
            size: (self.size - first).min(PAGE_SIZE) as u32,
        };
        (0..self.size).step_by(PAGE_SIZE).map(page).collect()
    }
}

/// The number of the page that has the member at this place of a chunk, and its index there.
pub(super) fn locate(place: usize) -> (usize, u32) {
    (place / PAGE_SIZE, (place % PAGE_SIZE) as u32)
}

impl Page {
    pub(super) fn open_key(&self) -> String {
        format!("{OPEN}{}", self.name)
    }

    pub(super) fn failed_key(&self) -> String {
        format!("{FAILED}{}", self.name)
    }
}

impl Tally {
    pub fn add(&mut self, index: u32, has_succeeded: bool) {
        *if has_succeeded { &mut self.succeeded } else { &mut self.failed } |= 1_u64.unbounded_shl(index);
    }

    pub(super) fn merge(self, other: Self) -> Self {
        Self { succeeded: self.succeeded | other.succeeded, failed: self.failed | other.failed }
    }

    /// The key is all that is stored, so writing the same endings again adds nothing.
    pub(super) fn key(self) -> String {
        format!("{:x}:{:x}", self.succeeded, self.failed)
    }

    pub(super) fn of_key(key: &str) -> Option<Self> {
        let (succeeded, failed) = key.split_once(':')?;
        Some(Self {
            succeeded: u64::from_str_radix(succeeded, 16).ok()?,
            failed: u64::from_str_radix(failed, 16).ok()?,
        })
    }

    pub(super) fn has_ended(self, index: u32) -> bool {
        (self.succeeded | self.failed) >> index & 1 == 1
    }

    pub(super) fn completed(self) -> u32 {
        self.succeeded.count_ones()
    }

    /// Success is final, and outranks a failure.
    pub(super) fn failed(self) -> u32 {
        (self.failed & !self.succeeded).count_ones()
    }

    pub(super) fn has_ever_failed(self) -> bool {
        self.failed != 0
    }

    pub(super) fn is_whole(self, page: &Page) -> bool {
        self.completed() + self.failed() >= page.size
    }
}

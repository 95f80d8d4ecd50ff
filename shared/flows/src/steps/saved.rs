//! A run's copy of its job's journal: read once, and added to as steps end.

use std::collections::HashMap;

use lambda_jobs::flow::Journal;
use lambda_jobs::ports::Record;
use lambda_jobs::{Error, JobError};
use parking_lot::Mutex;

use super::entry::{Entry, Saved, key};

/// A wait takes two.
const MAX_ENTRIES: usize = 50_000;
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct SavedEntries(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_key: HashMap<String, Entry>,
    bytes: usize,
}

impl SavedEntries {
    pub async fn read(journal: &Journal) -> Result<Self, Error> {
        let entries = Self::default();
        for record in journal.store().list(&journal.partition(), "").await? {
            entries.add(Record::value(&record)?);
        }
        Ok(entries)
    }

    pub fn get(&self, key: &str) -> Option<Saved> {
        self.0.lock().by_key.get(key).map(|entry| entry.saved.clone())
    }

    /// Asked before a step's body runs, so that no result is refused for want of room.
    pub fn check_room(&self) -> Result<(), JobError> {
        let entries = self.0.lock();
        if entries.by_key.len() >= MAX_ENTRIES || entries.bytes >= MAX_BYTES {
            return Err(JobError::fatal(format!(
                "a job may save {MAX_ENTRIES} steps and 16 MiB of results; go on in a new job, or use a batch"
            )));
        }
        Ok(())
    }

    pub async fn get_or_save(&self, journal: &Journal, name: &str, saved: Saved) -> Result<Saved, JobError> {
        if let Some(found) = self.get(&key(name)) {
            return Ok(found);
        }
        self.check_room()?;
        Ok(self.save(journal, name, saved).await)
    }

    /// Gives what is saved under this name, which is another run's if that was first.
    pub async fn save(&self, journal: &Journal, name: &str, saved: Saved) -> Saved {
        let (store, number) = (journal.store(), self.0.lock().by_key.len());
        let entry = Entry { name: name.into(), number, at: store.now(), saved };
        let first = store.put_first(&journal.partition(), &entry.key(), entry, journal.expires_at()).await;
        let entry = journal.or_halt(first).await;
        journal.note_progress();
        self.add(entry.clone());
        entry.saved
    }

    fn add(&self, entry: Entry) {
        let mut entries = self.0.lock();
        entries.bytes += entry.bytes();
        entries.by_key.insert(entry.key(), entry);
    }
}

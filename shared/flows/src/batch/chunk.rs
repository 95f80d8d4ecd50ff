//! Sending one chunk. Its pages are listed only once its members are in their queues, so a batch never waits for a
//! member that was not sent.

use futures_util::FutureExt;
use lambda_jobs::flow::{InFlow, digest};
use lambda_jobs::{Dispatch, DispatchError, Dispatched, Error};

use super::page::{Chunk, Member, Page, Tally, locate};
use super::records::{BatchRecords, all};
use crate::part::Part;

impl BatchRecords<'_> {
    /// Stores what a chunk is made of, before any of it is sent. Gives the chunk that was first to have its name.
    pub async fn declare(&self, chunk: Chunk) -> Result<Chunk, Error> {
        self.store.put_first(&self.partition, &Chunk::key(&chunk.name), chunk, self.key.expires_at()).await
    }

    /// Goes on from wherever an earlier call stopped.
    pub async fn send_chunk(&self, chunk: Chunk, members: Vec<Dispatch>) -> Result<(), Error> {
        if chunk.is_sent {
            return Ok(());
        }
        let pages = chunk.pages();
        let (repeats, ended) = tokio::try_join!(self.find_repeats(&chunk, &members), self.tallies(&pages))?;
        let (mut dropped, mut places, mut jobs) = (vec![Tally::default(); pages.len()], Vec::new(), Vec::new());
        for (place, job) in members.into_iter().enumerate() {
            let (page, index) = locate(place);
            if repeats[place] {
                dropped[page].add(index, true);
            } else if !ended[page].has_ended(index) {
                places.push((page, index));
                jobs.push(self.as_member(job, &pages[page], index, chunk.depth)?);
            }
        }
        for ((page, index), sent) in places.into_iter().zip(self.dispatcher.dispatch_all(jobs).await) {
            if let Dispatched::Duplicate { .. } = sent.map_err(DispatchError::into_error)? {
                dropped[page].add(index, true);
            }
        }
        all(pages.iter().zip(dropped).map(|(page, dropped)| self.list(page, dropped).boxed()).collect()).await?;
        let repeats = repeats.into_iter().filter(|is_repeat| *is_repeat).count();
        self.put(&Chunk::key(&chunk.name), &Chunk { is_sent: true, repeats, ..chunk.clone() }).await
    }

    /// Tells for each member whether another of the batch has its id.
    async fn find_repeats(&self, chunk: &Chunk, members: &[Dispatch]) -> Result<Vec<bool>, Error> {
        let is_repeat = async |place: usize, id: Option<&str>| {
            let Some(key) = id.map(|id| digest(&[id])) else { return Ok(false) };
            let (partition, own) = (self.ids_partition(key.as_bytes()[0].into()), format!("{}:{place}", chunk.name));
            let first = self.store.put_first(&partition, &key, own.clone(), self.key.expires_at()).await?;
            match first.split_once(':').map_or("", |(name, _)| name) {
                name if name == chunk.name => Ok(first != own),
                // A chunk that was begun may never be sent. If both are, the id still makes them one job.
                name => Ok(self.chunk(name).await?.is_some_and(|other| other.is_sent)),
            }
        };
        all(members.iter().enumerate().map(|(place, job)| is_repeat(place, job.own_id()).boxed()).collect()).await
    }

    fn as_member(&self, job: Dispatch, page: &Page, index: u32, depth: u32) -> Result<Dispatch, Error> {
        let mut role = Part::Member(Member { batch: self.key.clone(), page: page.clone(), index, depth }).to_role()?;
        (role.cancelled_with, role.shares_ending) = (Some(self.partition.clone()), job.own_id().is_some());
        Ok(job.with_role(role).known_by(&[&self.partition, &page.name, &index.to_string()]))
    }

    async fn list(&self, page: &Page, dropped: Tally) -> Result<(), Error> {
        if dropped != Tally::default() {
            self.add_endings(page, dropped).await?;
        }
        self.put(&page.open_key(), page).await?;
        // Its members may have been quicker.
        let tally = self.tally(page).await?;
        if tally.is_whole(page) { self.close(page, tally).await } else { Ok(()) }
    }
}

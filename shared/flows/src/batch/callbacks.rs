//! From members' endings to callbacks.
//!
//! Whoever ends a member, or seals the batch, writes first and reads second. So the last of them sees it all, and any
//! others who do send the same callbacks, under the same ids.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use lambda_jobs::flow::{FollowUp, InFlow};
use lambda_jobs::ports::Record;
use lambda_jobs::{Dispatch, DispatchError, Dispatcher, Error, Time};

use super::head::{BatchKey, Event, Head, SENDING, Seal};
use super::page::{Page, Tally, UNFINISHED};
use super::records::{BatchRecords, all};
use crate::chain::with_id;
use crate::dispatcher::FlowDispatcher;
use crate::part::Part;

/// Far longer than the calls that send one chunk are allowed.
const MAX_TIME_TO_SEND: Duration = Duration::from_mins(10);

/// How a batch's members stand.
#[derive(PartialEq)]
enum Members {
    SomeOpen,
    SomeFailed,
    AllSucceeded,
}

/// The signal that tells a job that its batch has ended.
pub(crate) fn signal_name(batch_id: &str) -> String {
    format!("batch {batch_id}")
}

pub(crate) async fn members_ended(
    dispatcher: &Dispatcher,
    key: BatchKey,
    pages: BTreeMap<Page, Tally>,
) -> Result<(), Error> {
    let batch = BatchRecords::new(dispatcher, key)?;
    let record = async |page: &Page, ended: Tally| {
        batch.add_endings(page, ended).await?;
        let tally = batch.tally(page).await?;
        if ended.has_ever_failed() && tally.failed() > 0 {
            batch.change_head(|head| !std::mem::replace(&mut head.has_failure, true)).await?;
        }
        if tally.is_whole(page) {
            batch.close(page, tally).await?;
        }
        Ok(tally.is_whole(page) || ended.has_ever_failed())
    };
    let may_be_due = all(pages.iter().map(|(page, ended)| record(page, *ended).boxed()).collect()).await?;
    if may_be_due.contains(&true) { batch.fire_what_is_due().await } else { Ok(()) }
}

impl BatchRecords<'_> {
    pub async fn fire_what_is_due(&self) -> Result<(), Error> {
        // The head is read first: once it is sealed, only an open member can add a page.
        let Some(head) = self.head().await?.filter(|head| head.seal.is_some()) else { return Ok(()) };
        if head.has_succeeded() {
            return self.fire(&head, Event::Finally).await;
        }
        let is_given_up = head.seal == Some(Seal::GivenUp);
        let members =
            if is_given_up && self.is_being_sent().await? { Members::SomeOpen } else { self.members().await? };
        let has_ended_badly = members == Members::SomeFailed || (members == Members::AllSucceeded && head.is_cancelled);
        if head.has_failure || is_given_up || has_ended_badly {
            self.fire(&head, Event::Catch).await?;
        }
        if members == Members::AllSucceeded && !is_given_up && !head.is_cancelled {
            self.fire(&head, Event::Then).await?;
        }
        if members != Members::SomeOpen {
            self.fire(&head, Event::Finally).await?;
        }
        Ok(())
    }

    /// Whether members may be in their queues whose pages are not listed yet.
    async fn is_being_sent(&self) -> Result<bool, Error> {
        let marks = self.store.list(&self.partition, SENDING).await?;
        Ok(marks.iter().flat_map(Record::value::<Time>).any(|since| self.store.now().since(since) < MAX_TIME_TO_SEND))
    }

    /// The first unfinished page tells, because the open ones sort first. A crash or a race can leave a page listed
    /// wrongly, so it is checked against its endings.
    async fn members(&self) -> Result<Members, Error> {
        loop {
            let first = self.store.range(&self.partition, UNFINISHED, &format!("{UNFINISHED}~"), 1).await?.pop();
            let Some(listed) = first else { return Ok(Members::AllSucceeded) };
            let page: Page = listed.value()?;
            let tally = self.tally(&page).await?;
            if !tally.is_whole(&page) {
                return Ok(Members::SomeOpen);
            }
            if listed.key == page.failed_key() && tally.failed() > 0 {
                return Ok(Members::SomeFailed);
            }
            self.close(&page, tally).await?;
        }
    }

    async fn fire(&self, head: &Head, event: Event) -> Result<(), Error> {
        if head.fired.contains(&event) {
            return Ok(());
        }
        let BatchKey { id, created } = &self.key;
        if let Some(callback) = self.store.get::<FollowUp>(&self.partition, &event.key()).await? {
            let job = with_id(Dispatch::from(callback), || format!("{id}:{}:{}", event.name(), created.0));
            let job = job.with_role(Part::Callback(self.key.clone()).to_role()?);
            self.dispatcher.dispatch(job).await.map_err(DispatchError::into_error)?;
        }
        if let Some(waiter) = head.wakes.as_ref().filter(|_| event == Event::Finally) {
            self.dispatcher.signal(waiter, &signal_name(id), ()).await?;
        }
        // A callback's id is held for only a week, and an operator's retry may come later.
        let note = |head: &mut Head| {
            if event == Event::Finally {
                head.finished.get_or_insert(self.store.now());
            }
            head.fired.insert(event)
        };
        self.change_head(note).await.map(drop)
    }
}

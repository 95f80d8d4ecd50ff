//! Batches: a set of jobs, and callbacks for when they have ended.

mod callbacks;
mod chunk;
mod head;
mod page;
mod records;
mod send;
mod source;
mod status;
mod sweep;

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, stream};
use lambda_jobs::admin::Admin;
use lambda_jobs::flow::Journal;
use lambda_jobs::{Dispatch, Dispatcher, Error};

pub(crate) use self::callbacks::{members_ended, signal_name};
pub(crate) use self::head::BatchKey;
use self::head::{Event, HEAD, Head, LIST, Seal, head_partition};
pub(crate) use self::page::{Member, Tally};
use self::records::{BatchRecords, store_of};
pub(crate) use self::send::add;
pub(crate) use self::source::Members;
pub(crate) use self::status::list;
pub use self::status::{BatchState, BatchStatus};
use self::sweep::REPORT_AFTER;
pub(crate) use self::sweep::sweep;
use crate::limits;

/// It leaves room for the rest of a callback's id.
const MAX_ID_BYTES: usize = 100;

/// A batch, by its id. Get one from [`FlowDispatcher::batch`](crate::FlowDispatcher::batch).
#[must_use = "nothing is sent until it is given its members"]
pub struct Batch {
    dispatcher: Dispatcher,
    id: String,
    callbacks: Vec<(Event, Dispatch)>,
    /// The id and the journal of the job that sends it as a step.
    waiter: Option<(String, Journal)>,
}

/// What became of sending a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchSent {
    /// Every member has been sent, and the batch is sealed.
    Sealed {
        /// How many members it was given.
        members: usize,
    },
    /// It had been sealed before, so nothing was sent.
    AlreadySealed,
}

impl Batch {
    pub(crate) fn new(dispatcher: Dispatcher, id: String) -> Self {
        Self { dispatcher, id, callbacks: Vec::new(), waiter: None }
    }

    pub(crate) fn waking(self, job_id: &str, journal: Journal) -> Self {
        Self { waiter: Some((job_id.into(), journal)), ..self }
    }

    /// Sets the job that is sent when every member has succeeded, even if that takes an operator's retry.
    pub fn then(self, job: impl Into<Dispatch>) -> Self {
        self.on(Event::Then, job.into())
    }

    /// Sets the job that is sent at the first member that fails for good, expires or is cancelled.
    pub fn catch(self, job: impl Into<Dispatch>) -> Self {
        self.on(Event::Catch, job.into())
    }

    /// Sets the job that is sent when every member has ended, in whatever way.
    pub fn finally(self, job: impl Into<Dispatch>) -> Self {
        self.on(Event::Finally, job.into())
    }

    fn on(mut self, event: Event, job: Dispatch) -> Self {
        self.callbacks.push((event, job));
        self
    }

    /// Sends the members, and then seals the batch. No callback is sent before that.
    ///
    /// After an error, send the same members again, and it goes on where it stopped. The first callbacks stand.
    // Boxed at once, because the compiler cannot prove a future `Send` that holds an iterator with borrowing closures.
    pub fn dispatch<'a, I>(self, members: I) -> BoxFuture<'a, Result<BatchSent, Error>>
    where
        I: IntoIterator<Item: Into<Dispatch> + 'a, IntoIter: Send + 'a>,
    {
        self.dispatch_stream(stream::iter(members))
    }

    /// Like [`Batch::dispatch`], for a stream of any length, in bounded memory. If the stream's own source fails, give
    /// [`Dispatch::unreadable`], so that the batch is not sealed.
    pub fn dispatch_stream<'a, S>(self, members: S) -> BoxFuture<'a, Result<BatchSent, Error>>
    where
        S: Stream<Item: Into<Dispatch> + 'a> + Send + 'a,
    {
        Box::pin(self.send(Box::pin(members.map(Into::into))))
    }

    async fn send(mut self, members: Members<'_>) -> Result<BatchSent, Error> {
        let head = match self.head().await? {
            Some(head) => head,
            None => self.create().await?,
        };
        let batch = BatchRecords::new(&self.dispatcher, head.key)?;
        if head.seal.is_some() {
            batch.open_head().await?;
            return batch.fire_what_is_due().await.map(|()| BatchSent::AlreadySealed);
        }
        let members = batch.send_and_seal(members, self.waiter.as_ref().map(|(_, journal)| journal)).await?;
        Ok(BatchSent::Sealed { members })
    }

    /// The head comes last, so that no batch is without its callbacks, or hidden from the sweep.
    async fn create(&mut self) -> Result<Head, Error> {
        let key = BatchKey { id: self.id.clone(), created: store_of(&self.dispatcher)?.now() };
        let (batch, mut callbacks) = (BatchRecords::new(&self.dispatcher, key.clone())?, Vec::new());
        for (event, job) in self.callbacks.drain(..) {
            let subject = format!("the `{}` callback", event.name());
            let job = self.dispatcher.follow_up(job).map_err(|error| Error::input(format!("{subject}: {error}")))?;
            callbacks.push((event, limits::to_json(&subject, &job)?));
        }
        batch.watch(key.created + REPORT_AFTER).await?;
        batch.store.put(LIST, &key.key_in_list(), &key, key.expires_at()).await?;
        for (event, job) in callbacks {
            batch.put(&event.key(), &job).await?;
        }
        let head = Head::new(key.clone(), self.waiter.as_ref().map(|(id, _)| id.clone()));
        batch.store.put_first(&head_partition(&self.id), HEAD, head, key.expires_at()).await
    }

    async fn head(&self) -> Result<Option<Head>, Error> {
        limits::check_name("a batch's id", &self.id, MAX_ID_BYTES)?;
        store_of(&self.dispatcher)?.get(&head_partition(&self.id), HEAD).await
    }

    /// Its progress. `None` if no batch has this id.
    pub async fn status(&self) -> Result<Option<BatchStatus>, Error> {
        let Some(head) = self.head().await? else { return Ok(None) };
        BatchRecords::new(&self.dispatcher, head.key.clone())?.status(&head).await.map(Some)
    }

    /// Ends, within 5 s, every member that has not started, and keeps `then` from being sent. Gives `false`, and
    /// changes nothing, if no batch has this id or it has succeeded.
    pub async fn cancel(&self) -> Result<bool, Error> {
        self.cancel_as(&self.dispatcher.admin()).await
    }

    /// Like [`Batch::cancel`], with the audit naming this admin's actor.
    pub async fn cancel_as(&self, admin: &Admin) -> Result<bool, Error> {
        let Some(head) = self.head().await?.filter(|head| !head.has_succeeded()) else { return Ok(false) };
        let batch = BatchRecords::new(&self.dispatcher, head.key)?;
        let cancelled = admin.cancel_flow(&batch.partition, &format!("batch `{}`", self.id)).await?;
        let cancel = |head: &mut Head| {
            send::seal(head, Seal::GivenUp);
            head.is_cancelled = !head.has_succeeded();
            head.is_cancelled
        };
        let is_cancelled = batch.change_head(cancel).await?.is_some_and(|head| head.is_cancelled);
        batch.fire_what_is_due().await?;
        cancelled.end_parked().await?;
        Ok(is_cancelled)
    }
}

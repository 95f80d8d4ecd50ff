//! SQS, the store and records at their worst: slow, failing before or after the effect, repeating and reordering.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lambda_jobs::ports::{Backlog, Claim, Leased, Leases, Outgoing, Poll, Queue, QueueAttributes, QueueUrl, Turns};
use lambda_jobs::testing::{MemoryQueue, MemoryRecords, MemoryStore};
use lambda_jobs::{Clock, Error, Message, RETRY_STATE_ATTRIBUTE, Receipt, Time};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::flows::FlowLedger;
use super::ledger::Ledger;
use super::plan::number_in;

const START: Time = Time(1_800_000_000_000);
/// How often a long poll looks for messages.
const POLL_STEP: Duration = Duration::from_secs(5);

type Answers<T> = Vec<Result<T, Error>>;

pub struct Outside {
    pub clock: Clock,
    pub sqs: MemoryQueue,
    pub store: MemoryStore,
    pub records: MemoryRecords,
    pub ledger: Mutex<Ledger>,
    pub flows: Mutex<FlowLedger>,
    /// The chance of each kind of fault.
    pub chance: f64,
    grants_every_lease: bool,
    /// The job behind each receipt handle, and behind each id in the store.
    jobs: Mutex<HashMap<String, usize>>,
    /// When each service's outage ends. One lasts long enough to use up a call's retries.
    outages: Mutex<HashMap<&'static str, Time>>,
    /// No fault strikes before this time.
    calm_until: Mutex<Time>,
}

impl Outside {
    pub fn new(chance: f64, grants_every_lease: bool) -> Arc<Self> {
        let clock = Clock::movable(START);
        let (sqs, store) = (MemoryQueue::new(clock.clone()), MemoryStore::new(clock.clone()));
        Arc::new(Self {
            clock,
            sqs,
            store,
            records: MemoryRecords::default(),
            ledger: Mutex::default(),
            flows: Mutex::default(),
            chance,
            grants_every_lease,
            jobs: Mutex::default(),
            outages: Mutex::default(),
            calm_until: Mutex::default(),
        })
    }

    /// As in template.yaml, or as docs/waiting.md advises for a stack without records.
    fn max_receives(&self, queue: &QueueUrl) -> u32 {
        if queue.is_fifo() || self.ledger.lock().has_records { 1000 } else { 25 }
    }

    pub fn age(&self) -> Duration {
        self.clock.now().since(START)
    }

    pub fn stay_calm_for(&self, time: Duration) {
        *self.calm_until.lock() = self.clock.now() + time;
        self.outages.lock().clear();
    }

    pub fn is_calm(&self) -> bool {
        self.clock.now() < *self.calm_until.lock()
    }

    pub fn strikes(&self, fault: &'static str) -> bool {
        let strikes = fastrand::f64() < self.chance && !self.is_calm();
        if strikes {
            self.ledger.lock().count(fault);
        }
        strikes
    }

    /// A call across the network. `None` if its request or its answer was lost.
    pub async fn call<T>(&self, fault: &'static str, effect: impl Future<Output = T>) -> Option<T> {
        let travel = async || {
            let hangs = fastrand::u8(..20) == 0 && self.strikes("fault: a call hung");
            sleep(Duration::from_millis(if hangs { 9000 } else { fastrand::u64(1..15) })).await;
            let (now, mut outages) = (self.clock.now(), self.outages.lock());
            if fastrand::u8(..10) == 0 && self.strikes("fault: an outage began") {
                outages.insert(fault, now + Duration::from_millis(fastrand::u64(..5000)));
            }
            (outages.get(fault).is_none_or(|end| now >= *end) && !self.strikes(fault)).then_some(())
        };
        travel().await?;
        let answer = effect.await;
        travel().await.map(|()| answer)
    }

    /// A batch call, given each entry's effect, any of which may fail.
    async fn batch<T: Clone>(&self, effects: Vec<impl Future<Output = Answers<T>>>) -> Answers<T> {
        let count = effects.len();
        let answers = self.call("fault: SQS error", async {
            let mut answers = Vec::new();
            for effect in effects {
                answers.extend(if self.strikes("fault: an entry failed") { vec![Err(lost())] } else { effect.await });
            }
            answers
        });
        answers.await.unwrap_or_else(|| vec![Err(lost()); count])
    }

    async fn stored<T>(&self, effect: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.call("fault: store error", effect).await.unwrap_or_else(|| Err(Error::new("injected")))
    }

    fn note_removal(&self, key: &str) {
        if let Some(job) = self.jobs.lock().get(key) {
            self.ledger.lock().removed(*job, self.clock.now());
        }
    }

    pub fn note_dead_letter(&self, body: &str, why: &str) {
        self.flows.lock().dead_lettered(body);
        number_in(body).into_iter().for_each(|job| self.ledger.lock().dead_lettered(job, why));
    }

    async fn long_poll(&self, queue: &QueueUrl, poll: Poll) -> Vec<Message> {
        let give_up = self.clock.now() + poll.wait;
        loop {
            let messages =
                self.sqs.receive(queue, Poll::new(poll.max_messages, Duration::ZERO, poll.visibility)).await.unwrap();
            if !messages.is_empty() || self.clock.now() >= give_up {
                return messages;
            }
            sleep(POLL_STEP).await;
        }
    }

    async fn take(&self, queue: &QueueUrl, poll: Poll) -> Vec<Message> {
        let mut delivered = Vec::new();
        for message in self.long_poll(queue, poll).await {
            let receipt = message.receipt().unwrap();
            if let Some(job) = number_in(&message.body).filter(|_| message.receives > 1) {
                self.ledger.lock().redelivered(job);
            }
            self.jobs.lock().extend(number_in(&message.body).map(|job| (receipt.handle.clone(), job)));
            if message.receives > self.max_receives(queue) {
                self.note_dead_letter(&message.body, "the redrive policy");
                self.sqs.delete(queue, &[receipt]).await;
            } else if queue.is_fifo() {
                delivered.push(message);
            } else if self.strikes("fault: reordered") {
                self.sqs.set_visibility(queue, &[&(receipt, Duration::from_secs(fastrand::u64(..20)))]).await;
            } else {
                if self.strikes("fault: duplicate delivery") {
                    // Another process may now receive it while this one runs it.
                    self.sqs.set_visibility(queue, &[&(receipt, Duration::ZERO)]).await;
                }
                delivered.insert(fastrand::usize(..=delivered.len()), message);
            }
        }
        delivered
    }
}

pub fn lost() -> Error {
    Error::unavailable("injected")
}

#[async_trait]
impl Queue for Outside {
    async fn send(&self, queue: &QueueUrl, batch: &[&Outgoing]) -> Vec<Result<String, Error>> {
        let effects = batch.iter().map(|message| async move {
            if queue.name() == "failed" {
                let state = message.attributes.get(RETRY_STATE_ATTRIBUTE);
                self.note_dead_letter(&message.body, state.map_or("no room for a reason", |state| &state.value));
            }
            self.sqs.send(queue, &[message]).await
        });
        let jobs: Vec<_> = batch.iter().map(|message| number_in(&message.body)).collect();
        jobs.iter().flatten().for_each(|job| self.ledger.lock().sending(*job));
        let answers = self.batch(effects.collect()).await;
        for (job, answer) in jobs.into_iter().zip(&answers) {
            if let (Some(job), Ok(_)) = (job, answer) {
                self.ledger.lock().sent(job);
            }
        }
        answers
    }

    async fn delete(&self, queue: &QueueUrl, batch: &[&Receipt]) -> Vec<Result<(), Error>> {
        let effects = batch.iter().map(|receipt| async move {
            self.note_removal(&receipt.handle);
            self.sqs.delete(queue, &[receipt]).await
        });
        self.batch(effects.collect()).await
    }

    async fn set_visibility(&self, queue: &QueueUrl, batch: &[&(&Receipt, Duration)]) -> Vec<Result<(), Error>> {
        self.batch(batch.chunks(1).map(|entry| self.sqs.set_visibility(queue, entry)).collect()).await
    }

    async fn receive(&self, queue: &QueueUrl, poll: Poll) -> Result<Vec<Message>, Error> {
        self.call("fault: SQS error", self.take(queue, poll)).await.ok_or_else(lost)
    }

    async fn describe(&self, queue: &QueueUrl) -> Result<QueueAttributes, Error> {
        let mut attributes = self.call("fault: SQS error", self.sqs.describe(queue)).await.ok_or_else(lost)??;
        attributes.max_receives = Some(self.max_receives(queue));
        Ok(attributes)
    }
}

#[async_trait]
impl Leases for Outside {
    async fn acquire(&self, key: &str, owner: &str, ttl: Duration, capacity: u32) -> Result<Claim, Error> {
        self.stored(self.store.acquire(key, owner, ttl, if self.grants_every_lease { u32::MAX } else { capacity }))
            .await
    }

    async fn transfer(&self, key: &str, owner: &str, new_owner: &str, ttl: Duration) -> Result<bool, Error> {
        self.stored(self.store.transfer(key, owner, new_owner, ttl)).await
    }

    async fn release(&self, key: &str, owner: &str) -> Result<bool, Error> {
        self.stored(self.store.release(key, owner)).await
    }
}

#[async_trait]
impl Turns for Outside {
    async fn push(&self, line: &str, jobs: &[(String, String)], now: Time) -> Result<(), Error> {
        let numbered: Vec<_> = jobs.iter().filter_map(|(id, text)| Some((id.clone(), number_in(text)?))).collect();
        self.jobs.lock().extend(numbered.clone());
        // It counts as confirmed only if nothing can go wrong, because its signal is yet to be sent.
        for (_, job) in numbered.iter().filter(|_| self.chance > 0.0) {
            self.ledger.lock().sending(*job);
        }
        let pushed = self.stored(self.store.push(line, jobs, now)).await;
        for (_, job) in numbered.iter().filter(|_| pushed.is_err()) {
            self.ledger.lock().refused(*job);
        }
        pushed
    }

    async fn lease(&self, line: &str, count: usize, now: Time, until: Time) -> Result<Leased, Error> {
        let leasing = async {
            let leased = self.store.lease(line, count, now, until).await?;
            for (_, text, _) in leased.jobs.iter().filter(|(_, _, leases)| *leases > 1) {
                number_in(text).inspect(|job| self.ledger.lock().redelivered(*job));
            }
            Ok(leased)
        };
        self.stored(leasing).await
    }

    async fn extend(&self, line: &str, leases: &[(&str, Time)]) -> Result<(), Error> {
        self.stored(self.store.extend(line, leases)).await
    }

    async fn remove(&self, line: &str, ids: &[&str]) -> Result<(), Error> {
        let removing = async {
            ids.iter().for_each(|id| self.note_removal(id));
            self.store.remove(line, ids).await
        };
        self.stored(removing).await
    }

    async fn backlog(&self, line: &str, max_tenants: usize, now: Time) -> Result<Backlog, Error> {
        self.stored(self.store.backlog(line, max_tenants, now)).await
    }
}

//! From messages to deliveries: each is decoded, and joined by its payload and its record if it has them.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::result::RunResult;
use super::tries::TriesRecord;
use crate::client::Resources;
use crate::error::{Error, ErrorKind};
use crate::ports::{RetryBudget, side_by_side};
use crate::wire::{Delivery, MAX_PAYLOAD_BYTES, Message, Pointer};

/// What a function needs beside its payloads.
const BASE_MIB: usize = 16;
/// A payload is held as a body, as JSON data, and as the job's own type.
const COPIES: usize = 3;

pub(super) struct Loaded {
    pub delivery: Delivery,
    pub calls: Option<Box<Calls>>,
}

/// What came of the calls that a delivery needed.
#[derive(Default)]
pub(super) struct Calls {
    /// The result that takes the place of its run, if something that it needs could not be read.
    pub obstacle: Option<RunResult>,
    /// How long its payload took to arrive.
    pub fetch_time: Duration,
    /// The memory that its payload is counted as using.
    _memory: Option<OwnedSemaphorePermit>,
}

pub(super) struct Loader<'a> {
    resources: &'a Resources,
    /// Made for the first payload.
    memory: OnceLock<Memory>,
}

/// Bounds the bytes of the payloads that are held at once. A crash here would come before any start is marked, and
/// would be blamed on nobody.
struct Memory {
    bytes: usize,
    free: Arc<Semaphore>,
}

impl Memory {
    fn of_this_process(resources: &Resources) -> Self {
        let function_mib =
            resources.settings.variable("AWS_LAMBDA_FUNCTION_MEMORY_SIZE").and_then(|mib| mib.parse().ok());
        let room = function_mib.map_or(usize::MAX, |mib: usize| (mib.saturating_sub(BASE_MIB) << 20) / COPIES);
        let bytes = room.min(MAX_PAYLOAD_BYTES);
        Self { bytes, free: Arc::new(Semaphore::new(bytes)) }
    }

    fn reserve(&self, pointer: &Pointer) -> Result<OwnedSemaphorePermit, RunResult> {
        if let Some(bytes) = pointer.bytes.filter(|bytes| (self.bytes + 1..=MAX_PAYLOAD_BYTES).contains(bytes)) {
            return Err(RunResult::Fatal(format!(
                "its payload is {bytes} bytes, and this function has room for {}; raise `Memory` in template.yaml",
                self.bytes
            )));
        }
        let bytes = pointer.bytes.unwrap_or(usize::MAX).min(self.bytes);
        let reserved = self.free.clone().try_acquire_many_owned(bytes as u32);
        reserved.map_err(|_| RunResult::held("other large payloads fill this process's memory"))
    }
}

impl<'a> Loader<'a> {
    pub fn new(resources: &'a Resources) -> Self {
        Self { resources, memory: OnceLock::new() }
    }

    /// Gives the deliveries in the order of their messages. Most need no call, and none goes on past `deadline`.
    pub async fn load(&self, messages: Vec<Message>, deadline: Instant) -> impl Iterator<Item = Loaded> {
        let (has_records, mut loads) = (self.resources.records.is_some(), Vec::new());
        for (place, message) in messages.iter().enumerate() {
            if (has_records && message.receives > 1) || Pointer::may_be_in(&message.body) {
                loads.push(self.load_with_calls(message.clone(), deadline).map(move |loaded| (place, loaded)).boxed());
            }
        }
        let mut loaded = VecDeque::from(side_by_side(loads).await);
        messages.into_iter().enumerate().map(move |(place, message)| {
            if let Some((_, loaded)) = loaded.pop_front_if(|(at, _)| *at == place) {
                return loaded;
            }
            let mut delivery = self.resources.read(message);
            if has_records {
                delivery.use_records(None);
            }
            Loaded { delivery, calls: None }
        })
    }

    async fn load_with_calls(&self, message: Message, deadline: Instant) -> Loaded {
        let (mut delivery, mut calls) = (self.resources.read(message), Calls::default());
        if let Some(pointer) = self.resources.pointer_of(&delivery) {
            let began = Instant::now();
            match self.fetch(&delivery, &pointer, deadline).await {
                Ok((payload, memory)) => {
                    delivery = self.resources.read_whole(delivery, payload);
                    (calls.fetch_time, calls._memory) = (began.elapsed(), Some(memory));
                }
                Err(result) => calls.obstacle = Some(result),
            }
        }
        if let Err(error) = self.read_record(&mut delivery, deadline).await {
            calls.obstacle = Some(error.into());
        }
        Loaded { delivery, calls: Some(Box::new(calls)) }
    }

    async fn fetch(
        &self,
        delivery: &Delivery,
        pointer: &Pointer,
        deadline: Instant,
    ) -> Result<(String, OwnedSemaphorePermit), RunResult> {
        if let Some(due) = delivery.due.filter(|due| *due > self.resources.clock.now()) {
            return Err(RunResult::NotDue(due));
        }
        // This comes before any call, so the head of a FIFO group has room before its followers.
        let memory = self.memory.get_or_init(|| Memory::of_this_process(self.resources)).reserve(pointer)?;
        let fetching = self.resources.get_payload(pointer, RetryBudget::TWICE);
        match within(deadline, "S3", fetching).await {
            Ok(payload) => Ok((payload, memory)),
            Err(error) if error.kind() == ErrorKind::Input => Err(RunResult::Fatal(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    async fn read_record(&self, delivery: &mut Delivery, deadline: Instant) -> Result<(), Error> {
        let saved = match TriesRecord::of(&delivery.message, self.resources) {
            Some(record) if delivery.message.receives > 1 => within(deadline, "records", record.read()).await,
            _ if self.resources.records.is_some() => Ok(None),
            _ => return Ok(()),
        };
        match saved {
            Ok(saved) => delivery.use_records(saved),
            // A copy carries its own tries, so it can do without.
            Err(error) if delivery.return_path.makes_copies() => {
                tracing::warn!(%error, id = delivery.id(), "a job's record could not be read, so its receives are used");
                delivery.has_records = true;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

async fn within<T>(deadline: Instant, service: &str, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = |_| Err(Error::unavailable(format!("{service} did not answer in the time left")));
    timeout_at(deadline, call).await.unwrap_or_else(late)
}

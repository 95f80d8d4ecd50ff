//! Any number of entries, as batch calls made side by side. Only the entries that failed are tried again.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use crate::error::Error;
use crate::ports::{Queue, RetryBudget};
use crate::time::Time;
use crate::wire::{Outgoing, QueueUrl, Receipt, limits};

const CALLS_AT_ONCE: usize = 32;

pub(crate) const HELD_BACK: &str =
    "an earlier message, which may be of its FIFO group, was not sent; send that one first";

type Answers<T> = Vec<Result<T, Error>>;

/// Makes calls side by side, and gives their answers in order.
pub async fn side_by_side<T>(calls: Vec<BoxFuture<'_, T>>) -> Vec<T> {
    futures_util::stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await
}

/// Sends every message, and answers for each.
///
/// SQS may take a later entry of a batch and refuse an earlier one. So a FIFO group has one message under way at a
/// time, and none is sent after one has failed.
pub(crate) async fn send(queue: &dyn Queue, messages: &[Outgoing], retries: RetryBudget) -> Answers<String> {
    let mut answers = vec![Err(Error::refused(HELD_BACK)); messages.len()];
    let mut behind: HashMap<_, VecDeque<usize>> = HashMap::new();
    let mut wave = Vec::new();
    let group = |index: usize| (&messages[index].queue, &messages[index].group);
    for (index, message) in messages.iter().enumerate() {
        match behind.get_mut(&group(index)) {
            Some(followers) => followers.push_back(index),
            None if message.queue.is_fifo() => {
                behind.insert(group(index), VecDeque::new());
                wave.push(index);
            }
            None => wave.push(index),
        }
    }
    while !wave.is_empty() {
        let entries: Vec<&Outgoing> = wave.iter().map(|index| &messages[*index]).collect();
        let place = |message: &Outgoing| (message.queue.clone(), limits::size(&message.body, &message.attributes));
        let sent =
            in_batches(&entries, place, retries, |url, batch| Box::pin(async move { queue.send(&url, &batch).await }))
                .await;
        let mut next = Vec::new();
        for (index, answer) in wave.into_iter().zip(sent) {
            next.extend(behind.get_mut(&group(index)).filter(|_| answer.is_ok()).and_then(VecDeque::pop_front));
            answers[index] = answer;
        }
        wave = next;
    }
    answers
}

pub(crate) async fn delete(queue: &dyn Queue, receipts: &[&Receipt], retries: RetryBudget) -> Answers<()> {
    let place = |receipt: &Receipt| (receipt.queue.clone(), 0);
    in_batches(receipts, place, retries, |url, batch| Box::pin(async move { queue.delete(&url, &batch).await })).await
}

pub(crate) async fn close(queue: &dyn Queue, receipts: &[&Receipt], retries: RetryBudget) -> Answers<()> {
    let place = |receipt: &Receipt| (receipt.queue.clone(), 0);
    in_batches(receipts, place, retries, |url, batch| {
        Box::pin(async move { vec![queue.close(&url, &batch).await; batch.len()] })
    })
    .await
}

/// Hides each message for its wait, or for as much of it as SQS still allows.
pub(crate) async fn set_visibility(
    queue: &dyn Queue,
    waits: &[(&Receipt, Duration)],
    now: Time,
    retries: RetryBudget,
) -> Answers<()> {
    let allowed = |receipt: &Receipt| limits::MAX_VISIBILITY.saturating_sub(now.since(receipt.received_at));
    let waits: Vec<_> = waits.iter().map(|(receipt, wait)| (*receipt, allowed(receipt).min(*wait))).collect();
    let entries: Vec<_> = waits.iter().collect();
    let place = |(receipt, _): &(&Receipt, Duration)| (receipt.queue.clone(), 0);
    in_batches(&entries, place, retries, |url, batch| Box::pin(async move { queue.set_visibility(&url, &batch).await }))
        .await
}

/// `place` gives an entry's queue and size.
async fn in_batches<'a, E: Sync, T: Clone>(
    entries: &[&'a E],
    place: impl Fn(&E) -> (QueueUrl, usize),
    retries: RetryBudget,
    call: impl Fn(QueueUrl, Vec<&'a E>) -> BoxFuture<'a, Answers<T>>,
) -> Answers<T> {
    let mut answers = vec![Err(Error::unavailable("SQS did not answer for this entry")); entries.len()];
    let mut open: Vec<usize> = (0..entries.len()).collect();
    let mut waits = retries.waits();
    loop {
        let mut batches = pack(open.iter().map(|index| (*index, place(entries[*index])))).into_iter();
        let mut calls = FuturesUnordered::new();
        loop {
            for (url, indexes) in batches.by_ref().take(CALLS_AT_ONCE - calls.len()) {
                let answer = call(url, indexes.iter().map(|index| entries[*index]).collect());
                calls.push(async move { (indexes, retries.within_deadline(answer).await) });
            }
            let Some((indexes, answered)) = calls.next().await else { break };
            let answered = answered.unwrap_or_else(|error| vec![Err(error); indexes.len()]);
            indexes.into_iter().zip(answered).for_each(|(index, answer)| answers[index] = answer);
        }
        open.retain(|index| answers[*index].as_ref().is_err_and(|error| error.is_transient()));
        match waits.next() {
            Some(wait) if !open.is_empty() => sleep(wait).await,
            _ => return answers,
        }
    }
}

/// Splits entries by queue, by count and by bytes, keeping their order.
fn pack(entries: impl Iterator<Item = (usize, (QueueUrl, usize))>) -> Vec<(QueueUrl, Vec<usize>)> {
    let mut batches: Vec<(QueueUrl, Vec<usize>)> = Vec::new();
    let mut filling: HashMap<QueueUrl, (usize, usize)> = HashMap::new();
    for (index, (url, size)) in entries {
        match filling.get_mut(&url) {
            Some((batch, bytes))
                if batches[*batch].1.len() < limits::MAX_BATCH_ENTRIES && *bytes + size <= limits::MAX_BYTES =>
            {
                batches[*batch].1.push(index);
                *bytes += size;
            }
            _ => {
                filling.insert(url.clone(), (batches.len(), size));
                batches.push((url, vec![index]));
            }
        }
    }
    batches
}

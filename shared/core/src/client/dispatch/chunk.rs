//! Sends one chunk of encoded requests, and gives the result of each.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::encode::{Encoded, Gap, Refusal, Uniqueness, Written};
use super::payload::Payload;
use super::unique::{self, MAX_WAIT_FOR_OTHER, UniqueLease};
use super::{DispatchError, Dispatched, Dispatcher};
use crate::ports::{Expected, HELD_BACK, batches, side_by_side};
use crate::time::Time;

pub(super) type DispatchResult = Result<Dispatched, DispatchError>;
/// The FIFO groups in which a message has failed.
pub(super) type HaltedGroups = HashSet<Gap>;

/// What its upload and `unique` make of a request.
enum Clearance {
    /// It is not unique, or it has its lease.
    MaySend,
    Decided(DispatchResult),
    /// It is equal to the request at this place in the chunk, and shares what becomes of that.
    SameAs(usize),
}

/// A lease that this chunk holds for the request at `place`.
struct Held {
    place: usize,
    lease: UniqueLease,
    span: Duration,
}

impl Dispatcher {
    pub(super) async fn send_chunk(
        &self,
        chunk: Vec<Result<Encoded, Refusal>>,
        halted: &mut HaltedGroups,
    ) -> Vec<DispatchResult> {
        // These go first, so that no unique lease waits for an upload.
        let stored = self.store_first(&chunk).await;
        let claims = self.claim_unique(&chunk, stored).await;
        let mut results = vec![Err(DispatchError::NotSent(HELD_BACK.into())); chunk.len()];
        let (mut messages, mut senders, mut held, mut repeats) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (place, (entry, claim)) in chunk.into_iter().zip(claims).enumerate() {
            match (entry, claim) {
                (Err(Refusal { reason, gap }), _) => {
                    halted.extend(gap);
                    results[place] = Err(DispatchError::Refused(reason));
                }
                (Ok(Encoded { message, .. }), Clearance::Decided(result)) => {
                    halted.extend(Gap::of(&message).filter(|_| result.is_err()));
                    results[place] = result;
                }
                (Ok(_), Clearance::SameAs(first)) => repeats.push((place, first)),
                (Ok(Encoded { message, written: Written { id, unique, .. } }), Clearance::MaySend) => {
                    held.extend(unique.map(|unique| Held { place, lease: unique.lease, span: unique.span }));
                    if !Gap::of(&message).is_some_and(|gap| halted.contains(&gap) || halted.contains(&Gap::InAnyGroup))
                    {
                        messages.push(message);
                        senders.push((place, id));
                    }
                }
            }
        }
        let answers = batches::send(&*self.resources.queue, &messages, self.retries).await;
        for (((place, id), answer), message) in senders.into_iter().zip(answers).zip(&messages) {
            halted.extend(Gap::of(message).filter(|_| answer.is_err()));
            let sent = answer.map(|message_id| Dispatched::Sent { id: id.unwrap_or(message_id) });
            results[place] = sent.map_err(|error| DispatchError::NotSent(error.to_string()));
        }
        for (place, first) in repeats {
            results[place] = results[first]
                .clone()
                .map(|(Dispatched::Sent { id: of } | Dispatched::Duplicate { of })| Dispatched::Duplicate { of });
        }
        self.confirm_unique(&held, &results).await;
        results
    }

    /// Stores payloads, and the first states of tracked jobs. Decides the requests for which that fails.
    async fn store_first(&self, chunk: &[Result<Encoded, Refusal>]) -> Vec<Clearance> {
        let mut writes = Vec::new();
        for (place, entry) in chunk.iter().enumerate() {
            let Ok(Encoded { written, .. }) = entry else { continue };
            if let Some(Payload { pointer, content }) = &written.payload {
                let upload = self.resources.put_payload(pointer, content.clone(), self.retries);
                writes.push(upload.map(move |stored| (place, stored)).boxed());
            }
            if let Some(status) = &written.status {
                // A second dispatch under one id must not change how the first stands.
                let expected = if written.has_own_id { Expected::Nothing } else { Expected::Anything };
                let save = self.resources.save_status_if(expected, status, self.retries);
                writes.push(save.map(move |stored| (place, stored)).boxed());
            }
        }
        let mut claims: Vec<_> = chunk.iter().map(|_| Clearance::MaySend).collect();
        for (place, stored) in side_by_side(writes).await {
            if let Err(error) = stored {
                claims[place] = Clearance::Decided(Err(DispatchError::NotSent(error.to_string())));
            }
        }
        claims
    }

    async fn claim_unique(&self, chunk: &[Result<Encoded, Refusal>], mut claims: Vec<Clearance>) -> Vec<Clearance> {
        let (wait_until, mut first_with_key) = (Instant::now() + MAX_WAIT_FOR_OTHER, HashMap::new());
        let (began, mut calls) = (self.resources.clock.now(), Vec::new());
        for (place, entry) in chunk.iter().enumerate() {
            let (Ok(Encoded { written, .. }), Clearance::MaySend) = (entry, &claims[place]) else { continue };
            let Some(unique) = &written.unique else { continue };
            match *first_with_key.entry(&unique.lease.key).or_insert(place) {
                first if first < place => claims[place] = Clearance::SameAs(first),
                _ => calls.push(self.claim(unique, began, wait_until).map(move |claim| (place, claim)).boxed()),
            }
        }
        for (place, claim) in side_by_side(calls).await {
            claims[place] = claim;
        }
        claims
    }

    async fn claim(&self, unique: &Uniqueness, began: Time, wait_until: Instant) -> Clearance {
        let Some(store) = &self.resources.leases else {
            return Clearance::Decided(Err(DispatchError::Refused(
                "a unique job needs a store; set JOBS_STORE_URL".into(),
            )));
        };
        let is_cancelled = async |id: String| match &self.resources.rules {
            Some(rules) => unique::is_cancelled(rules, &id, &unique.target, began).await,
            None => Ok(false),
        };
        // A job may follow itself. And a flow that sends a job again must not take it for dropped.
        let no_rivals = [self.parent_id.as_deref(), unique.is_in_flow.then_some(unique.lease.id())];
        match unique.lease.claim(store, no_rivals, |id| is_cancelled(id).boxed(), wait_until).await {
            Ok(None) => Clearance::MaySend,
            Ok(Some(of)) => Clearance::Decided(Ok(Dispatched::Duplicate { of })),
            Err(error) => Clearance::Decided(Err(DispatchError::NotSent(error.to_string()))),
        }
    }

    async fn confirm_unique(&self, held: &[Held], results: &[DispatchResult]) {
        let Some(store) = &self.resources.leases else { return };
        let end = async |Held { place, lease, span }: &Held| match results[*place] {
            Ok(_) if !span.is_zero() => lease.confirm(store, *span).await,
            _ => lease.withdraw(store).await,
        };
        let calls: Vec<_> = held.iter().map(|held| end(held).boxed()).collect();
        side_by_side(calls).await;
    }
}

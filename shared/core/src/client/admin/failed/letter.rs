//! A message in a failed queue, whoever put it there: we, SQS's redrive policy, or Lambda's failure destination.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::client::{Entry, Resources};
use crate::error::Error;
use crate::ports::RetryBudget;
use crate::text;
use crate::time::Time;
use crate::wire::{
    Delivery, FiledAs, JobStatus, Message, Origin, Outgoing, Parked, ParkedMessage, QueueUrl, Receipt, RetryState,
    State, limits,
};

/// A job in a failed queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailedJob {
    /// The job's id, as the logs give it.
    pub id: String,
    /// The job's name, if the body can be decoded.
    pub job: Option<String>,
    /// Why it failed.
    pub reason: String,
    /// How many times it ran, if that is known.
    pub tries: Option<u32>,
    /// Its tenant.
    pub tenant: Option<String>,
    /// When it failed; after SQS's redrive, when it was last sent.
    pub failed_at: Time,
    /// The queue that it came from, if that is known.
    pub source: Option<QueueUrl>,
    /// The message as it reached the failed queue.
    pub message: Message,
    /// Its record, if it has been filed.
    pub(super) entry: Option<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FailedInvocation<'a> {
    request_context: RequestContext,
    #[serde(borrow)]
    request_payload: &'a RawValue,
    response_payload: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct RequestContext {
    condition: String,
}

fn failed_invocation(message: &Message) -> Option<FailedInvocation<'_>> {
    // One that came through a job queue was sent by a producer, whatever it looks like.
    let from_lambda = message.redriven_from.is_none() && message.attributes.is_empty();
    from_lambda.then(|| serde_json::from_str(&message.body).ok()).flatten()
}

impl FailedJob {
    pub(super) fn read(resources: &Resources, message: Message) -> Self {
        // After a redrive the attribute is an earlier one, or the producer's: SQS's own record wins.
        let ours = RetryState::stored(&message.attributes).failed.filter(|_| message.redriven_from.is_none());
        let source = match &message.redriven_from {
            Some(arn) => resources.settings.queue_of_arn(arn),
            None => ours.as_ref().and_then(|failure| failure.queue.as_ref()?.parse().ok()),
        };
        let reason = match (&ours, failed_invocation(&message)) {
            (Some(failure), _) => failure.reason.clone(),
            (None, Some(invocation)) => {
                let said = invocation.response_payload.as_ref().and_then(|payload| payload["errorMessage"].as_str());
                format!(
                    "Lambda gave up on the invocation ({}): {}",
                    invocation.request_context.condition,
                    said.unwrap_or("no error given")
                )
            }
            (None, None) if message.redriven_from.is_some() => {
                "moved by the redrive policy: received too often without an answer, as after crashes or throttling"
                    .into()
            }
            (None, None) => "no reason is attached; search the logs for its id".into(),
        };
        let deliveries = deliveries(resources, &message, source.as_ref()).unwrap_or_default();
        let only = deliveries.first().filter(|_| deliveries.len() == 1 && failed_invocation(&message).is_none());
        let names: Vec<_> = deliveries.iter().filter_map(|delivery| delivery.name()).collect();
        Self {
            id: only.map_or(message.id.as_str(), |delivery| delivery.id()).into(),
            job: ours
                .as_ref()
                .and_then(|failure| failure.job.clone())
                .or((!names.is_empty()).then(|| names.join(", "))),
            tenant: only.and_then(|delivery| delivery.tenant()).map(Into::into),
            tries: ours.as_ref().map(|failure| failure.tries),
            failed_at: ours.map_or(message.sent_at, |failure| failure.at),
            reason,
            source,
            message,
            entry: None,
        }
    }

    pub(super) fn to_parked(&self) -> Parked {
        let (message, shortened) =
            (&self.message, |name: &Option<String>| name.as_deref().map(|name| text::name(name).into()));
        let filed = FiledAs {
            message_id: message.id.clone(),
            sent_at: message.sent_at,
            redriven_from: message.redriven_from.clone(),
            source: self.source.as_ref().map(QueueUrl::to_string),
            tries: self.tries,
        };
        Parked {
            v: 1,
            id: self.id.clone(),
            job: shortened(&self.job),
            tenant: shortened(&self.tenant),
            flow: None,
            reason: text::reason(&self.reason).into(),
            parked_at: self.failed_at,
            due: None,
            queue: message.receipt().expect("it came from a queue").queue.to_string(),
            message: Some(ParkedMessage::as_received(message)),
            chunks: 0,
            claimed_until: None,
            filed: Some(filed),
        }
    }

    /// A body that is in chunks is left empty.
    pub(super) fn of_entry(entry: Entry) -> Option<Self> {
        let Parked { id, job, tenant, reason, parked_at, queue, message: stored, filed, .. } = entry.parked.clone();
        let FiledAs { message_id, sent_at, redriven_from, source, tries } = filed?;
        let origin = Origin::Queue(Receipt::new(queue.parse().ok()?, "", parked_at));
        let mut message = Message { redriven_from, ..Message::new(message_id, "", sent_at, origin) };
        if let Some(stored) = stored {
            stored.put_into(&mut message);
        }
        let source = source.and_then(|url| url.parse().ok());
        Some(Self { id, job, reason, tries, tenant, failed_at: parked_at, source, message, entry: Some(entry) })
    }

    pub(super) fn is_in_chunks(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.parked.chunks > 0)
    }

    pub(in crate::client::admin) fn status(&self, state: State, since: Time) -> JobStatus {
        JobStatus {
            attempt: self.tries.filter(|_| state == State::Failed).unwrap_or_default(),
            reason: (state == State::Failed).then(|| text::reason(&self.reason).into()),
            ..JobStatus::new(&self.id, self.job.as_deref(), self.tenant.as_deref(), state, since)
        }
    }

    /// Saves its state, if it is tracked.
    pub(super) async fn track_as(&self, state: State, resources: &Resources) {
        if self.job.as_deref().is_some_and(|name| resources.registry.policy(name).is_tracked())
            && let Err(error) =
                resources.save_status(&self.status(state, resources.clock.now()), RetryBudget::BRIEF).await
        {
            tracing::warn!(%error, id = self.id, "a tracked job's state could not be saved");
        }
    }

    /// The jobs in it, as an engine with records would see them.
    pub(super) fn deliveries(&self, resources: &Resources) -> Vec<Delivery> {
        let mut deliveries = deliveries(resources, &self.message, self.source.as_ref()).unwrap_or_default();
        deliveries.iter_mut().for_each(|delivery| delivery.use_records(None));
        deliveries
    }

    /// The messages that give it a fresh start. `fallback` is for one whose source is not known.
    pub(super) async fn renewals(
        &self,
        resources: &Resources,
        fallback: Option<&QueueUrl>,
    ) -> Result<Vec<Outgoing>, Error> {
        let is_invocation = failed_invocation(&self.message).is_some();
        let source = self.source.as_ref().or(fallback.filter(|_| !is_invocation));
        if source.is_none() && !is_invocation {
            return Err(Error::input("its source queue is not recorded; name the queue with --to"));
        }
        let renew = |delivery: Delivery| {
            let message = &delivery.message;
            let retry_state = RetryState {
                id: Some(delivery.id().into()),
                firing: is_invocation && delivery.retry_state.firing,
                ..RetryState::clone(&delivery.retry_state).renew()
            };
            let has_room = limits::has_room_for_retry_state(&message.body, &message.attributes);
            let attributes =
                if has_room { retry_state.write_into(&message.attributes) } else { message.attributes.clone() };
            let names_its_job = delivery.job().is_some_and(|job| !job.routed);
            Ok(Outgoing {
                fairness_key: names_its_job.then(|| delivery.tenant().unwrap_or_default().into()),
                ..Outgoing::copy(resources.return_queue(&delivery)?, message, attributes)
            })
        };
        let deliveries = deliveries(resources, &self.message, source)?;
        for delivery in &deliveries {
            resources.renew_payload_of(delivery).await?;
        }
        deliveries.into_iter().map(renew).collect()
    }
}

/// The jobs in a dead letter, as the engine would see them on `source`.
fn deliveries(resources: &Resources, message: &Message, source: Option<&QueueUrl>) -> Result<Vec<Delivery>, Error> {
    let (settings, now) = (&resources.settings, resources.clock.now());
    let messages = match failed_invocation(message) {
        Some(invocation) => {
            let event = invocation.request_payload.get().as_bytes();
            let mut messages = settings
                .record_messages(event, now)
                .or_else(|_| settings.schedule().read_event(event, now).map(|work| work.messages))?;
            // A payload does not get to name a queue.
            messages.iter_mut().for_each(|message| message.origin = Origin::Direct);
            messages
        }
        None => {
            let on = |queue: &QueueUrl| Origin::Queue(Receipt::new(queue.clone(), String::new(), now));
            vec![Message { origin: source.map_or(Origin::Direct, on), ..message.clone() }]
        }
    };
    Ok(messages.into_iter().map(|message| resources.read(message)).collect())
}

//! What the dispatcher, the admin API and the engine of one app share.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::registry::Registry;
use super::rules::Rules;
use super::run_times::RunTimes;
use super::store::Store;
use crate::backends::queue_service;
use crate::config::Settings;
use crate::error::Error;
use crate::ports::{Blobs, Clock, IoRuntime, LeaseClient, Logs, Queue, RecordClient, RetryBudget, Services};
use crate::text;
use crate::time::Time;
use crate::wire::{Delivery, Message, Origin, QueueUrl, json_or_string, without_method};

pub(crate) struct Resources {
    pub settings: Settings,
    pub registry: Registry,
    pub queue: Arc<dyn Queue>,
    pub leases: Option<LeaseClient>,
    pub records: Option<RecordClient>,
    /// `None` without records, and under `control = false`.
    pub rules: Option<Arc<Rules>>,
    pub blobs: Option<Arc<dyn Blobs>>,
    pub logs: Option<Arc<dyn Logs>>,
    pub clock: Clock,
    pub io: IoRuntime,
    pub run_times: RunTimes,
    /// The latest sweep that this process has heard of.
    pub last_sweep: Mutex<Time>,
    /// When this process last dispatched a debounced job, in microseconds.
    pub last_debounced: Mutex<u64>,
}

impl Resources {
    pub fn new(settings: Settings, services: Services, registry: Registry, io: IoRuntime) -> Result<Arc<Self>, Error> {
        let prefix = &settings.config.store_prefix;
        let records = services.records.clone().map(|records| RecordClient::new(records, prefix, io.clone()));
        let for_rules = records.clone().filter(|_| settings.config.control);
        Ok(Arc::new(Self {
            rules: for_rules.map(|records| Arc::new(Rules::new(records, services.clock.clone()))),
            queue: queue_service(&settings, &services)?,
            leases: services.leases.map(|store| LeaseClient::new(store, prefix, io.clone())),
            records,
            blobs: services.blobs,
            logs: services.logs,
            clock: services.clock,
            settings,
            registry,
            io,
            run_times: RunTimes::default(),
            last_sweep: Mutex::default(),
            last_debounced: Mutex::default(),
        }))
    }

    /// `what_is` begins the error for an app that has no records, as in "steps are".
    pub fn store(&self, what_is: &str, retries: RetryBudget) -> Result<Store, Error> {
        Ok(Store::new(self.records(what_is)?.clone(), self.clock.clone(), retries))
    }

    pub fn records(&self, what_is: &str) -> Result<&RecordClient, Error> {
        let missing = || Error::config(format!("{what_is} kept in records, and none are set; set JOBS_RECORDS_URL"));
        self.records.as_ref().ok_or_else(missing)
    }

    pub fn read(&self, message: Message) -> Delivery {
        let (decoded, policy) = self.registry.decode(&message, &self.settings.config.routes);
        Delivery::new(message, decoded, policy)
    }

    /// The delivery of a pointer, with the payload that it points to in its place.
    pub fn read_whole(&self, mut pointer: Delivery, payload: String) -> Delivery {
        if let Ok(job) = &mut pointer.decoded
            && job.routed
        {
            job.data = Ok(json_or_string(&payload));
            return pointer;
        }
        let whole = Message { body: payload, ..pointer.message.clone() };
        let (decoded, policy) = self.registry.decode(&whole, &self.settings.config.routes);
        Delivery { whole: Some(Box::new(whole)), ..Delivery::new(pointer.message, decoded, policy) }
    }

    /// The queue that a job comes back to: the one that it came from, or else its policy's. A task that the schedule
    /// function ran comes back to that function's queue, because it may need that function's timeout.
    pub fn return_queue(&self, delivery: &Delivery) -> Result<QueueUrl, Error> {
        match &delivery.message.origin {
            Origin::Queue(receipt) => Ok(receipt.queue.clone()),
            Origin::Pushed(name) => self.settings.queue(Some(name)),
            Origin::Direct => match (delivery.policy.queue.as_deref(), self.settings.schedule_queue()) {
                (None, Some(queue)) if self.settings.schedule().runs_in_place(delivery) => Ok(queue.clone()),
                (name, _) => self.settings.queue(name),
            },
        }
    }

    /// Fails if this app is sure that it cannot run the job `name` with this data.
    pub fn check_job(&self, name: &str, json: &str) -> Result<(), String> {
        let handled = [name, without_method(name)].into_iter().find(|name| self.registry.has_handler(name));
        match handled {
            Some(name) if self.registry.policy(name).forward == Some(true) => Ok(()),
            Some(name) => self
                .registry
                .read_key(name, json, None)
                .map(drop)
                .map_err(|problem| format!("job `{name}` does not take this {problem}")),
            None if self.may_run_elsewhere(name) => Ok(()),
            None => Err(format!(
                "nothing runs job `{}`; correct the name, or use `jobs send --unchecked` if another app will",
                text::name(name)
            )),
        }
    }

    /// Whether a job with no Rust handler is forwarded, goes to a queue of its own, or is named as Laravel's are.
    pub fn may_run_elsewhere(&self, name: &str) -> bool {
        let has_own_queue = self.settings.config.jobs.get(name).is_some_and(|policy| policy.queue.is_some());
        self.settings.forward().protocol.is_some() || has_own_queue || name.contains('@')
    }

    /// Every queue that the settings or a policy names.
    pub fn known_queues(&self) -> Vec<QueueUrl> {
        let names = self.registry.policies().filter_map(|(_, policy)| policy.queue.as_deref());
        let in_policies = names.filter_map(|name| self.settings.queue(Some(name)).ok());
        let mut seen = HashSet::new();
        self.settings.queues().cloned().chain(in_policies).filter(|queue| seen.insert(queue.clone())).collect()
    }
}

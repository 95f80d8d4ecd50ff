use std::sync::Arc;

use crate::fair::Turns;
use crate::queue::Queue;
use crate::queue::sqs::Sqs;
use crate::store::Store;
use crate::{Aws, Clock, Error, Settings};

/// The outside world, as the engine sees it. Tests swap these parts and run the same engine.
#[derive(Clone)]
pub struct Services {
    /// The queue service.
    pub queue: Arc<dyn Queue>,
    /// Where leases are kept.
    pub store: Option<Arc<dyn Store>>,
    /// Where jobs wait for their tenant's turn, in round-robin mode.
    pub turns: Option<Arc<dyn Turns>>,
    /// The wall clock.
    pub clock: Clock,
}

impl Services {
    /// SQS, and the store that `JOBS_STORE_URL` names. No client is built until it is first needed.
    pub fn aws(settings: &Settings) -> Result<Self, Error> {
        Self::through(Aws::default(), settings)
    }

    pub(crate) fn through(aws: Aws, settings: &Settings) -> Result<Self, Error> {
        let queue = Arc::new(Sqs::new(aws.clone(), None));
        let bare = Self { queue, store: None, turns: None, clock: Clock::default() };
        let Some(url) = settings.variable("JOBS_STORE_URL") else { return Ok(bare) };
        match url.split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest.trim_end_matches('/'))) {
            #[cfg(feature = "dynamodb")]
            Some((scheme, table)) if scheme == "dynamodb" && !table.is_empty() => {
                Ok(Self { store: Some(Arc::new(crate::store::dynamodb::DynamoDb::new(aws, table))), ..bare })
            }
            #[cfg(feature = "redis")]
            Some((scheme, _)) if scheme == "redis" || scheme == "rediss" => {
                let link = Arc::new(crate::redis_link::RedisLink::new(url)?);
                Ok(Self { store: Some(link.clone()), turns: Some(link), ..bare })
            }
            _ => Err(Error::new(
                "JOBS_STORE_URL names no store that this build has; write dynamodb://TABLE, redis://HOST or rediss://HOST",
            )),
        }
    }

    /// Makes SQS calls through a client that you have configured.
    pub fn with_sqs_client(self, client: aws_sdk_sqs::Client) -> Self {
        Self { queue: Arc::new(Sqs::new(Aws::default(), Some(client))), ..self }
    }
}

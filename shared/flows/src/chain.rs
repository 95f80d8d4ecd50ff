//! Chains. Each link's message carries the links that follow it, so a chain needs no records of its own.

use futures_util::future::BoxFuture;
use lambda_jobs::flow::{Ending, FollowUp, InFlow, derived_uuid};
use lambda_jobs::{Dispatch, DispatchError, Dispatched, Dispatcher, Error};

use crate::part::Part;

const MAX_LINKS: usize = 1000;

/// Jobs that run one after another. Await it to send the first.
///
/// A link that does not succeed stops the chain, and a retry of that link resumes it. Give the first link an
/// [id](Dispatch::id), and the chain runs once however often it is sent.
#[must_use = "nothing is sent until it is awaited"]
pub struct Chain {
    dispatcher: Dispatcher,
    first: Dispatch,
    rest: Vec<Dispatch>,
}

impl Chain {
    pub(crate) fn new(dispatcher: Dispatcher, first: Dispatch) -> Self {
        Self { dispatcher, first, rest: Vec::new() }
    }

    /// Adds a link, which is sent when the one before it has succeeded. Its delay counts from then.
    pub fn then(mut self, job: impl Into<Dispatch>) -> Self {
        self.rest.push(job.into());
        self
    }

    async fn send(self) -> Result<Dispatched, DispatchError> {
        let Self { dispatcher, first, rest } = self;
        if rest.len() >= MAX_LINKS {
            return Err(DispatchError::Refused(format!(
                "a chain takes at most {MAX_LINKS} links; use a job with steps"
            )));
        }
        let rest = rest.into_iter().map(|job| dispatcher.follow_up(job)).collect::<Result<_, _>>()?;
        let role = Part::Link(rest).to_role().map_err(|error| DispatchError::Refused(error.to_string()))?;
        dispatcher.dispatch(with_id(first, || uuid::Uuid::new_v4().to_string()).with_role(role)).await
    }
}

impl IntoFuture for Chain {
    type Output = Result<Dispatched, DispatchError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}

pub(crate) async fn send_next(ending: &Ending<'_>, mut rest: Vec<FollowUp>) -> Result<(), Error> {
    if !ending.has_succeeded || rest.is_empty() {
        return Ok(());
    }
    let next = Dispatch::from(rest.remove(0));
    let mut role = Part::Link(rest).to_role()?;
    // An id of the caller's may be held by a job outside this chain, which then stands in for the link.
    role.shares_ending = next.own_id().is_some();
    let next = with_id(next, || derived_uuid(&["link", &ending.cause, ending.role.value.get()]));
    ending.dispatcher.dispatch(next.with_role(role)).await.map(drop).map_err(DispatchError::into_error)
}

/// With an id, a job that is sent twice runs once.
pub(crate) fn with_id(job: Dispatch, id: impl FnOnce() -> String) -> Dispatch {
    if job.own_id().is_some() { job } else { job.id(id()) }
}

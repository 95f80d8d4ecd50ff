//! A stream of members, read and checked a bounded number at a time.

use std::pin::{Pin, pin};
use std::time::Duration;

use futures_util::stream::Fuse;
use futures_util::{Stream, StreamExt};
use lambda_jobs::flow::{InFlow, digest};
use lambda_jobs::{Dispatch, Dispatcher, Error};

const CHUNK_MEMBERS: usize = 1280;
const CHUNK_BYTES: usize = 8 << 20;
/// How long a chunk that is not full waits for a slow stream.
const LINGER: Duration = Duration::from_millis(250);
const MAX_MEMBERS: usize = 100_000_000;

pub(crate) type Members<'a> = Pin<Box<dyn Stream<Item = Dispatch> + Send + 'a>>;

pub(super) struct Source<'a> {
    dispatcher: &'a Dispatcher,
    members: Fuse<Members<'a>>,
    /// Those that have been read, and not yet taken.
    ready: Vec<Dispatch>,
    /// How many have been taken.
    pub position: usize,
    /// Why the member after those that are ready cannot be sent. Nothing more is read.
    problem: Option<Error>,
}

impl<'a> Source<'a> {
    pub fn new(dispatcher: &'a Dispatcher, members: Members<'a>) -> Self {
        Self { dispatcher, members: members.fuse(), ready: Vec::new(), position: 0, problem: None }
    }

    /// Reads a chunk's worth, or less if the stream is slow, and says how many are ready: none at its end.
    pub async fn fill(&mut self) -> Result<usize, Error> {
        if self.fill_to(1).await? == 0 {
            return Ok(0);
        }
        let (mut bytes, mut linger) =
            (self.ready.iter().map(InFlow::bytes).sum::<usize>(), pin!(tokio::time::sleep(LINGER)));
        while self.ready.len() < CHUNK_MEMBERS && bytes < CHUNK_BYTES {
            let read = tokio::select! { biased; read = self.read_one() => read, () = &mut linger => None };
            let Some(read) = read else { break };
            bytes += read;
        }
        Ok(self.ready.len())
    }

    /// Reads until `count` are ready, and says how many of those there are: fewer at the stream's end.
    pub async fn fill_to(&mut self, count: usize) -> Result<usize, Error> {
        while self.ready.len() < count && self.read_one().await.is_some() {}
        match &self.problem {
            Some(problem) if self.ready.len() < count => Err(problem.clone()),
            _ => Ok(self.ready.len().min(count)),
        }
    }

    /// Gives the size of the member that it has added.
    async fn read_one(&mut self) -> Option<usize> {
        if self.problem.is_some() {
            return None;
        }
        let (member, number) = (self.members.next().await?, self.position + self.ready.len() + 1);
        self.problem = Some(Error::input(match self.dispatcher.check_in_flow(&member) {
            Err(error) => format!("member {number}: {error}"),
            Ok(()) if number > MAX_MEMBERS => format!("a batch is sent with at most {MAX_MEMBERS} members"),
            Ok(()) => {
                return Some(self.ready.push_mut(member).bytes());
            }
        }));
        None
    }

    /// Of the next `count` members.
    pub fn digest(&self, count: usize) -> String {
        digest(&[&self.ready[..count].iter().map(InFlow::fingerprint).collect::<String>()])
    }

    pub fn take(&mut self, count: usize) -> Vec<Dispatch> {
        self.position += count;
        self.ready.drain(..count).collect()
    }
}

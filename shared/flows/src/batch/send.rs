//! Sending a batch's members chunk by chunk: those of its sender, and those that a member adds.

use lambda_jobs::flow::{Journal, digest};
use lambda_jobs::{Dispatch, Dispatcher, Error};

use super::head::{Head, SENDING, Seal};
use super::page::{Chunk, Member};
use super::records::BatchRecords;
use super::source::{Members, Source};

impl BatchRecords<'_> {
    /// Sends whatever an earlier sender has not, and seals the batch. Says how many members there are.
    pub async fn send_and_seal(&self, members: Members<'_>, journal: Option<&Journal>) -> Result<usize, Error> {
        let mut source = Source::new(self.dispatcher, members);
        loop {
            let name = source.position.to_string();
            // An earlier sender, or a rival, has chosen where its chunks end.
            let earlier = self.chunk(&name).await?;
            let size = match &earlier {
                Some(earlier) => source.fill_to(earlier.size).await?,
                None => source.fill().await?,
            };
            if size == 0 && earlier.is_none() {
                break;
            }
            let (head, digest) = (self.open_head().await?, source.digest(size));
            let chunk = match earlier {
                Some(earlier) => earlier,
                None if head.seal.is_some() => match self.chunk(&name).await? {
                    Some(_) => continue,
                    None => return Err(self.differs(source.position)),
                },
                None => match self.declare(self.new_chunk(name, 0, size, &digest)).await? {
                    rival if rival.size != size => continue,
                    declared => declared,
                },
            };
            if chunk.digest != digest {
                return Err(self.differs(source.position));
            }
            let members = source.take(size);
            if !chunk.is_sent {
                self.send_unless_closed(chunk, members).await?;
                journal.inspect(|journal| journal.note_progress());
            }
        }
        self.change_head(|head| seal(head, Seal::AllSent)).await?;
        self.open_head().await?;
        self.fire_what_is_due().await?;
        Ok(source.position)
    }

    /// A cancel seals the batch at once. It leaves `finally` to this sender, if a chunk is under way.
    async fn send_unless_closed(&self, chunk: Chunk, members: Vec<Dispatch>) -> Result<(), Error> {
        let mark = format!("{SENDING}{}", chunk.name);
        self.put(&mark, &self.store.now()).await?;
        let sent = match self.open_head().await {
            Ok(_) => self.send_chunk(chunk, members).await,
            Err(closed) => Err(closed),
        };
        self.store.delete(&self.partition, &mark).await?;
        sent.and(self.fire_what_is_due().await)
    }

    /// The head, if the sender may go on.
    pub async fn open_head(&self) -> Result<Head, Error> {
        match self.head().await? {
            Some(head) if head.seal != Some(Seal::GivenUp) => Ok(head),
            Some(head) if head.is_cancelled => Err(self.is_closed("was cancelled")),
            _ => Err(self.is_closed("was given up on, as its sender had been silent for a day")),
        }
    }

    fn is_closed(&self, why: &str) -> Error {
        Error::input(format!("batch `{}` {why}, and takes no more members; send them under a new id", self.key.id))
    }

    fn differs(&self, position: usize) -> Error {
        Error::input(format!(
            "batch `{}` was begun with other members, from number {} on; send the same ones in the same order, or use a new id",
            self.key.id,
            position + 1
        ))
    }

    fn new_chunk(&self, name: String, depth: u32, size: usize, digest: &str) -> Chunk {
        Chunk { name, depth, size, digest: digest.into(), at: self.store.now(), is_sent: false, repeats: 0 }
    }
}

/// Tells whether this was the first seal.
pub(super) fn seal(head: &mut Head, why: Seal) -> bool {
    let is_first = head.seal.is_none();
    head.seal.get_or_insert(why);
    is_first
}

/// The batch cannot end meanwhile, because the member that adds these has not.
pub(crate) async fn add(dispatcher: &Dispatcher, adder: Member, members: Members<'_>) -> Result<(), Error> {
    let (batch, mut source) = (BatchRecords::new(dispatcher, adder.batch)?, Source::new(dispatcher, members));
    while let size @ 1.. = source.fill().await? {
        match batch.head().await? {
            Some(head) if !head.is_cancelled => {}
            Some(_) => return Ok(()),
            None => return Err(batch.is_closed("has expired")),
        }
        // Named for what it holds, so that another run of the adder finds it.
        let (place, members) =
            (format!("{}:{}:{}", adder.page.name, adder.index, source.position), source.digest(size));
        let chunk = batch.new_chunk(digest(&[&place, &members]), adder.depth.saturating_add(1), size, &members);
        batch.send_chunk(batch.declare(chunk).await?, source.take(size)).await?;
    }
    Ok(())
}

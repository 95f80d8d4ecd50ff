//! `jobs send`.

mod batch;
mod line;
mod summary;

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use futures_util::{StreamExt, future, stream};
use lambda_jobs::{Dispatch, Dispatched, Dispatcher, Engine, Error, stop_signal};
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use self::line::Line;
use self::summary::Summary;
use crate::output::Output;
use crate::{args, input, stdout};

/// Twice SQS's limit, which leaves room for the options and for spaces.
const MAX_LINE_MIB: u64 = 2;
/// The same, where a large job can go through S3.
const MAX_LARGE_LINE_MIB: u64 = 65;

/// A line's number and its request, or why it makes none.
type Numbered = (u64, Result<Dispatch, String>);

pub(crate) async fn send(engine: &Engine, mut options: Box<args::Send>, out: Output) -> Result<(), Error> {
    let dispatcher = if options.unchecked { engine.dispatcher() } else { engine.dispatcher().checked() };
    if let Some(path) = options.file.take() {
        let has_bucket = engine.settings().variable("JOBS_PAYLOAD_URL").is_some();
        let max_mib = if has_bucket { MAX_LARGE_LINE_MIB } else { MAX_LINE_MIB };
        return match batch::with_callbacks(&dispatcher, &options)? {
            Some((id, batch)) => batch::send(&id, batch, read_file(&path, options, max_mib)?, out).await,
            None => send_file(dispatcher, read_file(&path, options, max_mib)?, out).await,
        };
    }
    let line = Line::of(options.name.take(), options.data.take(), options.plain.take());
    let request = line.into_request(&options).map_err(Error::new)?;
    match dispatcher.dispatch(request).await.map_err(|error| Error::new(error.to_string()))? {
        Dispatched::Sent { id } => out.result(&format!("Sent {id}"), &json!({ "sent": true, "id": id })),
        Dispatched::Duplicate { of } => out
            .result(&format!("Dropped: the equal job {of} is waiting"), &json!({ "sent": false, "duplicate_of": of })),
    }
    Ok(())
}

/// Reads on a thread of its own, a little ahead of what is sent.
fn read_file(path: &Path, options: Box<args::Send>, max_mib: u64) -> Result<mpsc::Receiver<Numbered>, Error> {
    let (runtime, source, (lines, read)) = (Handle::current(), input::open(path)?, mpsc::channel(32));
    std::thread::spawn(move || read_lines(BufReader::new(source), &options, max_mib, &lines, &runtime));
    Ok(read)
}

async fn send_file(dispatcher: Dispatcher, mut read: mpsc::Receiver<Numbered>, out: Output) -> Result<(), Error> {
    let (summary, under_way) = (Arc::new(Mutex::new(Summary::new(out))), Arc::new(Mutex::new(VecDeque::new())));
    let requests = stream::poll_fn(|cx| {
        let next = read.poll_recv(cx);
        summary.lock().reached_end |= matches!(next, std::task::Poll::Ready(None));
        next
    });
    // On a stop, what is under way is finished, so that the summary stays exact.
    let requests = requests.take_until(stop_signal()).take_while(|_| future::ready(!summary.lock().has_given_up()));
    let requests = requests.map(|(number, request): Numbered| {
        under_way.lock().push_back(number);
        request.unwrap_or_else(Dispatch::unreadable)
    });
    let mut results = pin!(dispatcher.dispatch_stream(requests));
    while let Some(result) = results.next().await {
        let number = under_way.lock().pop_front().expect("results come in the order of their requests");
        summary.lock().record(number, result);
        if !summary.lock().has_given_up() && !stdout::is_being_read().await {
            summary.lock().has_lost_its_reader = true;
        }
    }
    summary.lock().close()
}

fn read_lines(
    mut source: impl BufRead,
    options: &args::Send,
    max_mib: u64,
    lines: &mpsc::Sender<Numbered>,
    runtime: &Handle,
) {
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let request = match source.by_ref().take((max_mib << 20) + 1).read_until(b'\n', &mut bytes) {
            Ok(0) => return,
            Ok(length) if length as u64 > max_mib << 20 && !bytes.ends_with(b"\n") => {
                let _ = source.skip_until(b'\n');
                Err(format!(
                    "the line is over {max_mib} MiB; a job takes at most 1 MiB, or 64 MiB with JOBS_PAYLOAD_URL"
                ))
            }
            Ok(_) if bytes.trim_ascii().is_empty() => continue,
            Ok(_) => Line::parse(&bytes).and_then(|line| line.into_request(options)),
            Err(error) => {
                return drop(lines.blocking_send((number, Err(format!("nothing can be read from here on: {error}")))));
            }
        };
        if bytes.len() as u64 > MAX_LINE_MIB << 20 {
            // Large lines wait for an empty channel, so that few are in memory at once.
            drop(runtime.block_on(lines.reserve_many(lines.max_capacity())));
        }
        if lines.blocking_send((number, request)).is_err() {
            return;
        }
    }
}

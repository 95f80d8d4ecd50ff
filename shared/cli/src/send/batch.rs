//! `jobs send --batch`.

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, stream};
use lambda_jobs::{Dispatch, Dispatcher, Error, ErrorKind, stop_signal};
use lambda_jobs_flows::{Batch, BatchSent, FlowDispatcher};
use serde_json::json;
use tokio::sync::mpsc;

use super::Numbered;
use super::line::Line;
use crate::args;
use crate::output::{self, Output};

/// The batch that the options name, and its id.
pub(super) fn with_callbacks(dispatcher: &Dispatcher, options: &args::Send) -> Result<Option<(String, Batch)>, Error> {
    let Some(id) = options.batch.as_deref().map(str::trim) else { return Ok(None) };
    // A delay or a retention that is meant for the members must not hold up a callback, or drop it.
    let defaults = args::Send {
        tenant: options.tenant.clone(),
        chosen_queue: options.chosen_queue.clone(),
        ..args::Send::default()
    };
    let add = |batch: Batch, flag: &str, line: &Option<String>, set: fn(Batch, Dispatch) -> Batch| {
        let Some(line) = line else { return Ok(batch) };
        match Line::parse(line.as_bytes()).and_then(|line| line.into_request(&defaults)) {
            Ok(job) => Ok(set(batch, job)),
            Err(problem) => Err(Error::input(format!("--{flag}: {problem}"))),
        }
    };
    let batch = add(dispatcher.batch(id), "then", &options.then, Batch::then)?;
    let batch = add(batch, "catch", &options.catch, Batch::catch)?;
    Ok(Some((id.into(), add(batch, "finally", &options.finally, Batch::finally)?)))
}

pub(super) async fn send(id: &str, batch: Batch, mut read: mpsc::Receiver<Numbered>, out: Output) -> Result<(), Error> {
    let (progress, last_line) = (output::progress("members read"), AtomicU64::new(0));
    let members = stream::poll_fn(|cx| read.poll_recv(cx)).map(|(number, request)| {
        progress.inc(1);
        last_line.store(number, Ordering::Relaxed);
        request.unwrap_or_else(Dispatch::unreadable)
    });
    // The stream must not simply end on a stop, because that would seal the batch.
    let sent = tokio::select! {
        sent = batch.dispatch_stream(members) => sent,
        () = stop_signal() => Err(Error::stopped("stopped")),
    };
    progress.finish_and_clear();
    match (sent, last_line.into_inner()) {
        (Ok(BatchSent::Sealed { members }), _) => out.result(
            &format!("Sent batch {id}, with {members} job(s)"),
            &json!({ "batch": id, "sent": true, "members": members }),
        ),
        (Ok(BatchSent::AlreadySealed), _) => {
            out.result(
                &format!("Sent nothing: batch {id} has been sent before"),
                &json!({ "batch": id, "sent": false }),
            );
        }
        (Err(error), line) => {
            if line > 0 || error.kind() == ErrorKind::Stopped {
                output::note(&format!(
                    "reading stopped at line {line}. If batch {id} is unsealed, sending the same members again finishes it"
                ));
            }
            return Err(error);
        }
    }
    Ok(())
}

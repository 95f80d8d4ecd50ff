//! `jobs batch` and `jobs signal`.

use lambda_jobs::admin::Admin;
use lambda_jobs::{Dispatcher, Error};
use lambda_jobs_flows::{BatchState, BatchStatus, FlowDispatcher};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::output::{self, Output};

const COLUMNS: [&str; 8] = ["id", "state", "total", "completed", "failed", "pending", "created", "finished"];

pub(crate) async fn list(dispatcher: &Dispatcher, limit: usize, out: Output) -> Result<(), Error> {
    let rows: Vec<_> = dispatcher.batches(limit).await?.iter().map(row).collect();
    if rows.is_empty() {
        output::note("there are no batches");
    }
    out.rows(&COLUMNS, &rows);
    Ok(())
}

pub(crate) async fn show(dispatcher: &Dispatcher, id: &str, out: Output) -> Result<(), Error> {
    let status = status(dispatcher, id).await?;
    out.record(&COLUMNS, &row(&status));
    if status.state == BatchState::Unsealed && !out.json {
        output::note("its sender has not finished; if that has stopped, send the same members again, or cancel it");
    }
    Ok(())
}

pub(crate) async fn cancel(dispatcher: &Dispatcher, admin: &Admin, id: &str, out: Output) -> Result<(), Error> {
    if !dispatcher.batch(id).cancel_as(admin).await? {
        status(dispatcher, id).await?;
        return Err(Error::input(format!("batch `{id}` has completed, so there is nothing to cancel")));
    }
    let by = admin.actor();
    out.result(
        &format!("Cancelled batch {id}, as {by}. Within 5 s, no more of its members will start"),
        &json!({ "cancelled": id, "by": by }),
    );
    Ok(())
}

pub(crate) async fn signal(
    dispatcher: &Dispatcher,
    id: &str,
    name: &str,
    data: Option<Box<RawValue>>,
    out: Output,
) -> Result<(), Error> {
    let is_kept = dispatcher.signal(id, name, data).await?;
    let sentence =
        if is_kept { format!("Sent the signal {name} to job {id}") } else { format!("Dropped: job {id} has ended") };
    out.result(&sentence, &json!({ "sent": is_kept, "id": id, "signal": name }));
    Ok(())
}

async fn status(dispatcher: &Dispatcher, id: &str) -> Result<BatchStatus, Error> {
    let unknown = || Error::input(format!("no batch has the id `{id}`; `jobs batch list` shows those that there are"));
    dispatcher.batch(id).status().await?.ok_or_else(unknown)
}

fn row(status: &BatchStatus) -> Value {
    let mut row = json!(status);
    (row["created"], row["finished"]) = (json!(output::time(status.created)), json!(status.finished.map(output::time)));
    row
}

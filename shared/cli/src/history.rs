//! `jobs show` and `jobs history`.

use std::time::Duration;

use lambda_jobs::admin::{Event, Story};
use lambda_jobs::ports::QueueUrl;
use lambda_jobs::{Dispatcher, Engine, Error, ErrorKind, State, stop_signal};
use lambda_jobs_flows::{FlowDispatcher, Step};
use serde_json::{Value, json};

use crate::args;
use crate::failed::{Completion, complete_id};
use crate::output::{self, Output};
use crate::stdout;

const USUAL_PERIOD: Duration = Duration::from_hours(1);
const PERIOD_WHEN_FOLLOWING: Duration = Duration::from_mins(1);

pub(crate) async fn show(
    dispatcher: &Dispatcher,
    id: &str,
    newer_than: Option<Duration>,
    out: Output,
) -> Result<(), Error> {
    let admin = &dispatcher.admin();
    // An id that begins several others may still be a job's whole id.
    let Completion { id, hint } = match complete_id(admin, id).await {
        Err(error) if error.kind() == ErrorKind::Input => Completion { id: id.into(), hint: Some(error.to_string()) },
        completion => completion?,
    };
    let searching = output::waiting("searching the log; --newer-than is quicker");
    let (story, steps) = tokio::try_join!(admin.story(&id, newer_than), dispatcher.steps(&id))?;
    let steps: Vec<_> = steps.iter().map(step_row).collect();
    searching.finish_and_clear();
    let Some(Story { status, events, log_error, .. }) = story else {
        let places =
            if admin.has_history() { "the records or the log" } else { "the records, and JOBS_LOG_GROUP is not set" };
        let hint = hint.as_deref().unwrap_or("an untracked job shows only once it has been delivered");
        return Err(Error::new(format!("no job has the id `{id}` in {places}; {hint}")));
    };
    if let Some(error) = log_error {
        output::note(&format!("warning: its tries and waits could not be read: {error}"));
    }
    let rows: Vec<_> = events.iter().map(row).collect();
    let mut record = json!(status);
    (record["since"], record["due"]) = (json!(output::time(status.since)), json!(status.due.map(output::time)));
    (record["attempt"], record["history"]) = (json!((status.attempt > 0).then_some(status.attempt)), json!(rows));
    record["trace_id"] = json!(events.iter().find_map(|event| event.trace_id.as_ref()));
    record["steps"] = json!(steps);
    out.record(
        &["id", "job", "tenant", "state", "since", "attempt", "reason", "due", "progress", "result", "trace_id"],
        &record,
    );
    if !out.json {
        out.rows(&["at", "outcome", "attempt", "waited_ms", "duration_ms", "due", "reason"], &rows);
        out.section("Steps\n", &["name", "state", "since", "until"], &steps);
        if status.state == State::Failed {
            output::note("`jobs failed show ID` prints its payload, unless it has been retried or forgotten");
        }
    }
    Ok(())
}

pub(crate) async fn history(
    engine: &Engine,
    options: args::History,
    queue: Option<QueueUrl>,
    out: Output,
) -> Result<(), Error> {
    let (mut filter, now) = (options.selection.filter(queue), engine.now());
    filter.older_than = filter.older_than.or(options.until.map(|until| now.since(until)));
    filter.newer_than = filter.newer_than.or(options.since.map(|since| now.since(since)));
    let is_unbounded = options.selection.all || !filter.ids.is_empty() || filter.older_than.is_some();
    if filter.newer_than.is_none() && !is_unbounded {
        filter.newer_than = Some(if options.follow { PERIOD_WHEN_FOLLOWING } else { USUAL_PERIOD });
    }
    let since =
        filter.newer_than.map(|age| format!(" since {}; --newer-than looks further back", output::time(now - age)));
    let mut pass = engine.admin().history(filter, options.outcome)?;
    if options.follow {
        pass = pass.follow();
    }
    let (limit, mut printed) = (options.selection.limit.unwrap_or(usize::MAX), 0);
    let printing = async {
        while printed < limit
            && stdout::is_being_read().await
            && let Some(events) = pass.next().await?
        {
            let rows: Vec<_> = events.iter().take(limit - printed).map(row).collect();
            out.more_rows(
                &["at", "id", "job", "tenant", "outcome", "attempt", "duration_ms", "reason"],
                &rows,
                printed == 0,
            );
            printed += rows.len();
        }
        Ok(())
    };
    tokio::select! {
        result = printing => result?,
        () = stop_signal(), if options.follow => return Ok(()),
    }
    if printed == 0 {
        output::note(&format!("no outcome matches{}", since.unwrap_or_default()));
    }
    Ok(())
}

fn step_row(Step { name, state, since, until, .. }: &Step) -> Value {
    json!({ "name": name, "state": state, "since": output::time(*since), "until": until.map(output::time) })
}

fn row(event: &Event) -> Value {
    json!({
        "at": output::time(event.at),
        "id": event.id,
        "job": event.job,
        "tenant": event.tenant,
        "queue": event.queue,
        "outcome": event.outcome,
        "attempt": event.attempt,
        "reason": event.reason,
        "waited_ms": event.waited.map(|time| time.as_millis()),
        "duration_ms": event.ran.map(|time| time.as_millis()),
        "due": event.due.map(output::time),
        "parked": event.is_parked,
        "acknowledged": event.is_acknowledged,
        "trace_id": event.trace_id,
    })
}

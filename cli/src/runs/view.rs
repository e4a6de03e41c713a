//! Runs as people and scripts read them.

use braidway::pipeline::{Backlog, RunInfo, RunState};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::human;
use crate::output::{Table, abridged, indented};

fn error(run: &RunInfo) -> Option<&str> {
    match &run.state {
        RunState::Failed(error) => Some(error),
        _ => None,
    }
}

pub(super) fn record(run: &RunInfo) -> Value {
    let (progress, account) = (run.progress, run.progress.account);
    let edge = |(name, held): &(String, Backlog)| json!({ "name": name, "items": held.items, "chunks": held.chunks, "bytes": held.bytes });
    let parts = run
        .shape
        .iter()
        .map(|part| json!({ "name": part.name, "kind": part.kind }));
    json!({
        "id": run.id.0,
        "pipeline": run.pipeline,
        "input": run.input,
        "state": run.state.to_string(),
        "error": error(run),
        "account": {
            "read": account.read,
            "added": account.added,
            "written": account.written,
            "rejected": account.rejected,
            "filtered": account.filtered,
            "held": account.held,
        },
        "fraction": progress.fraction,
        "rate": progress.rate,
        "seconds_left": progress.time_left.map(|time| time.as_secs_f64()),
        "parts": Value::from_iter(parts),
        "edges": Value::from_iter(run.edges.iter().map(edge)),
        "created_at": run.created_at,
        "finished_at": run.finished_at,
    })
}

pub(super) fn table(runs: &[RunInfo]) -> Table {
    let now = Timestamp::now();
    let mut table = Table::new([
        ">ID",
        "PIPELINE",
        "STATE",
        ">DONE",
        ">READ",
        ">WRITTEN",
        ">REJECTED",
        ">HELD",
        "CREATED",
        "INPUT",
    ]);
    for run in runs {
        let account = run.progress.account;
        table.row([
            run.id.to_string(),
            run.pipeline.clone(),
            run.state.to_string(),
            run.progress.fraction.map_or("-".to_owned(), human::percent),
            human::count(account.read),
            human::count(account.written),
            human::count(account.rejected),
            human::count(account.held),
            human::age(run.created_at, now),
            abridged(&run.input, 100),
        ]);
    }
    table
}

pub(super) fn details(run: &RunInfo) -> String {
    let (progress, now) = (run.progress, Timestamp::now());
    let time = |time| format!("{} ({})", human::time(time), human::age(time, now));
    let parts = Vec::from_iter(run.shape.iter().map(|part| &*part.name));
    let running = run.state == RunState::Running;
    let facts = Table::facts([
        ("Run", Some(run.id.to_string())),
        ("Pipeline", Some(run.pipeline.clone())),
        ("Parts", Some(parts.join(", "))),
        ("Input", Some(run.input.clone())),
        ("State", Some(run.state.to_string())),
        ("Account", Some(progress.account.to_string())),
        ("Done", progress.fraction.map(human::percent)),
        ("Rate", running.then(|| human::rate(progress.rate))),
        ("Time left", progress.time_left.map(human::duration)),
        ("Created", Some(time(run.created_at))),
        ("Ended", run.finished_at.map(time)),
    ]);
    let mut text = format!("{facts}\n");
    if !run.edges.is_empty() {
        let mut edges = Table::new(["DURABLE EDGE", ">ITEMS", ">CHUNKS", ">SIZE"]);
        for (name, held) in &run.edges {
            let (items, chunks) = (human::count(held.items), human::count(held.chunks));
            edges.row([name, &items, &chunks, &human::bytes(held.bytes)]);
        }
        text += &format!("\n{edges}\n");
    }
    if let Some(error) = error(run) {
        text += &format!("\nError\n{}", indented(error));
    }
    text
}

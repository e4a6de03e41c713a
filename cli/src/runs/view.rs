//! Runs as people and scripts read them.

use braidway::pipeline::{Account, Cause, PartInfo, RunInfo, RunState};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::escape::{abridged, indented};
use crate::human;
use crate::output::Table;

fn error(run: &RunInfo) -> Option<&str> {
    match &run.state {
        RunState::Failed(error) => Some(error),
        _ => None,
    }
}

pub(super) fn record(run: &RunInfo) -> Value {
    let progress = run.progress;
    let part = |part: &PartInfo| {
        let held = part.backlog;
        json!({
            "name": part.name,
            "kind": part.kind,
            "fed_by": part.fed_by,
            "passed": part.passed,
            "rejected": part.rejected,
            "backlog": { "items": held.items, "chunks": held.chunks, "bytes": held.bytes },
        })
    };
    json!({
        "id": run.id.0,
        "pipeline": run.pipeline,
        "input": run.input,
        "state": run.state.to_string(),
        "error": error(run),
        "account": account_record(progress.account),
        "fraction": progress.fraction,
        "rate": progress.rate,
        "seconds_left": progress.time_left.map(|time| time.as_secs_f64()),
        "parts": Value::from_iter(run.parts.iter().map(part)),
        "created_at": run.created_at,
        "finished_at": run.finished_at,
    })
}

pub(crate) fn account_record(account: Account) -> Value {
    json!({
        "read": account.read,
        "added": account.added,
        "written": account.written,
        "rejected": account.rejected,
        "filtered": account.filtered,
        "held": account.held,
    })
}

pub(crate) fn cause_record(cause: &Cause) -> Value {
    json!({
        "stage": cause.stage,
        "column": cause.column,
        "fault": cause.fault,
        "rejects": cause.rejects,
    })
}

pub(super) fn table(runs: &[RunInfo]) -> Table {
    let now = Timestamp::now();
    let mut table = Table::new([
        ">ID",
        "PIPELINE",
        "STATE",
        ">PROGRESS",
        ">READ",
        ">WRITTEN",
        ">REJECTED",
        ">HELD",
        "STARTED",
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
    let (progress, time) = (run.progress, human::time_and_age);
    let running = run.state == RunState::Running;
    let facts = Table::facts([
        ("Run", Some(run.id.to_string())),
        ("Pipeline", Some(run.pipeline.clone())),
        ("Input", Some(run.input.clone())),
        ("State", Some(run.state.to_string())),
        ("Account", Some(progress.account.to_string())),
        ("Progress", progress.fraction.map(human::percent)),
        ("Rate", running.then(|| human::rate(progress.rate))),
        ("Time left", progress.time_left.map(human::time_left)),
        ("Started", Some(time(run.created_at))),
        ("Ended", run.finished_at.map(time)),
    ]);
    let mut text = format!("{facts}\n\n{}\n", parts(&run.parts));
    if let Some(error) = error(run) {
        text += &format!("\nError\n{}", indented(error));
    }
    text
}

fn parts(parts: &[PartInfo]) -> Table {
    let mut table = Table::new(["PART", "KIND", "FED BY", ">PASSED", ">REJECTED", ">HELD"]);
    for part in parts {
        let feeder = part.fed_by.and_then(|index| parts.get(index));
        let feeder = feeder.map_or("-", |feeder| &feeder.name);
        let held = match part.backlog.items {
            0 => "0".to_owned(),
            items => format!(
                "{} ({})",
                human::count(items),
                human::bytes(part.backlog.bytes)
            ),
        };
        table.row([
            part.name.as_str(),
            json!(part.kind).as_str().unwrap_or_default(),
            feeder,
            &human::count(part.passed),
            &human::count(part.rejected),
            &held,
        ]);
    }
    table
}

//! Runs as people and scripts read them.

use braidway::pipeline::{Account, Cause, PartInfo, PartKind, RunInfo, RunState};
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
            "joins": part.joins,
            "keeps": part.keeps,
            "watermark_seconds": part.watermark.map(|time| time.as_secs_f64()),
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
        "absorbed": account.absorbed,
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

/// Whether a list of runs needs a column for what they have absorbed.
pub(crate) fn has_absorbed(runs: &[RunInfo]) -> bool {
    runs.iter().any(|run| run.progress.account.absorbed > 0)
}

pub(super) fn table(runs: &[RunInfo]) -> Table {
    let (now, absorbs) = (Timestamp::now(), has_absorbed(runs));
    let first = ">ID PIPELINE STATE >PROGRESS >READ >WRITTEN >REJECTED".split(' ');
    let headings = first.chain(absorbs.then_some(">ABSORBED"));
    let mut table = Table::new(headings.chain([">HELD", "STARTED", "INPUT"]));
    for run in runs {
        let account = run.progress.account;
        let mut row = vec![
            run.id.to_string(),
            run.pipeline.clone(),
            run.state.to_string(),
            run.progress.fraction.map_or("-".to_owned(), human::percent),
            human::count(account.read),
            human::count(account.written),
            human::count(account.rejected),
        ];
        row.extend(absorbs.then(|| human::count(account.absorbed)));
        row.extend([
            human::count(account.held),
            human::age(run.created_at, now),
            abridged(&run.input, 100),
        ]);
        table.row(row);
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
    let is_keyed = parts.iter().any(|part| part.kind == PartKind::Keyed);
    let headings = ["PART", "KIND", "FED BY", ">PASSED", ">REJECTED", ">HELD"].into_iter();
    let mut table = Table::new(headings.chain(is_keyed.then_some("WATERMARK")));
    for part in parts {
        let feeders = [part.fed_by, part.joins].into_iter();
        let feeders = Vec::from_iter(feeders.filter_map(|index| Some(&*parts.get(index?)?.name)));
        let held = match part.backlog.items {
            0 => "0".to_owned(),
            items => format!(
                "{} ({})",
                human::count(items),
                human::bytes(part.backlog.bytes)
            ),
        };
        let row = [
            part.name.clone(),
            (json!(part.kind).as_str().unwrap_or_default()).to_owned(),
            match feeders.is_empty() {
                true => "-".to_owned(),
                false => feeders.join(", "),
            },
            human::count(part.passed),
            human::count(part.rejected),
            held,
        ];
        let watermark = part.watermark.map_or("-".to_owned(), human::event_time);
        table.row(row.into_iter().chain(is_keyed.then_some(watermark)));
    }
    table
}

//! `braidway runs state` and `braidway runs drop-state`.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::pin::pin;
use std::time::Duration;

use braidway::Engine;
use braidway::pipeline::StateEntry;
use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::any_json::AnyJson;
use super::arguments::Run;
use crate::confirm::Confirm;
use crate::escape::{abridged, visible};
use crate::failure::Failure;
use crate::human;
use crate::output::{self, Output, Table};

/// A listing ends with the value that takes it to this many bytes.
const MAX_BYTES: usize = 16 << 20;

/// As it was written, since the order of an object's fields is part of a key.
type Json = Box<RawValue>;

fn key(text: &str) -> Result<Json, &'static str> {
    let problem = r#"write a key as JSON, such as 7, '"JFK"' or '["JFK", 7]'"#;
    serde_json::from_str(text).map_err(|_| problem)
}

#[derive(clap::Args)]
pub(crate) struct List {
    #[command(flatten)]
    run: Run,
    /// The name of the stage
    stage: String,
    /// Only this key
    #[arg(long, value_name = "JSON", value_parser = key, allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["from", "to"])]
    key: Option<Json>,
    /// Only this key and those after it
    #[arg(long, value_name = "JSON", value_parser = key, allow_negative_numbers = true)]
    from: Option<Json>,
    /// Only the keys before this one
    #[arg(long, value_name = "JSON", value_parser = key, allow_negative_numbers = true)]
    to: Option<Json>,
    /// The most entries to list, up to 10,000
    #[arg(long, value_name = "NUMBER", default_value_t = 100, value_parser = output::limit())]
    limit: u16,
}

#[derive(Default, Serialize)]
struct Listing {
    entries: Vec<Entry>,
    more: bool,
}

#[derive(Serialize)]
struct Entry {
    key: Json,
    #[serde(skip)]
    time: Option<Duration>,
    time_seconds: Option<f64>,
    value: Json,
}

impl List {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        let state = engine.state(self.run.id, &self.stage);
        let from = self.from.map_or(Unbounded, Included);
        let state = match &self.key {
            Some(key) => state.key(key),
            None => state.range((from, self.to.map_or(Unbounded, Excluded))),
        };
        let mut entries = pin!(state.entries::<Json, AnyJson>());
        let (mut listing, mut bytes) = (Listing::default(), 0);
        while let Some(entry) = entries.try_next().await? {
            if listing.entries.len() == usize::from(self.limit) || bytes >= MAX_BYTES {
                listing.more = true;
                break;
            }
            let StateEntry {
                key, time, value, ..
            } = entry;
            let value = to_raw_value(&value.0).expect("it is JSON already");
            bytes += value.get().len();
            listing.entries.push(Entry {
                key,
                time,
                time_seconds: time.map(|time| time.as_secs_f64()),
                value,
            });
        }
        output.show(&listing, || match listing.entries.is_empty() {
            true => "No state matches.".to_owned(),
            false => table(&listing.entries).to_string(),
        })?;
        if listing.more {
            output::note(match bytes >= MAX_BYTES {
                true => {
                    "There is more state than one listing holds. Choose keys with --from and --to"
                }
                false => "There is more state. Raise --limit, or choose keys with --from and --to",
            });
        }
        Ok(())
    }
}

fn table(entries: &[Entry]) -> Table {
    let has_time = entries.iter().any(|entry| entry.time.is_some());
    let time = has_time.then_some("TIME").into_iter();
    let mut table = Table::new(time.chain(["KEY", "VALUE"]));
    for entry in entries {
        let time = has_time.then(|| entry.time.map_or("-".to_owned(), human::event_time));
        let rest = [entry.key.get().to_owned(), abridged(entry.value.get(), 200)];
        table.row(time.into_iter().chain(rest));
    }
    table
}

#[derive(clap::Args)]
pub(crate) struct DropState {
    #[command(flatten)]
    run: Run,
    /// The name of the stage
    stage: String,
    #[command(flatten)]
    confirm: Confirm,
}

impl DropState {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        let (id, stage) = (self.run.id, &self.stage);
        let run = engine.run_info(id).await?;
        // An unknown name fails before anybody is asked. An empty range reads no state, which may be damaged.
        let nothing = engine.state(id, stage).range(0..0).entries::<(), ()>();
        pin!(nothing).try_next().await?;
        let part = run.parts.iter().find(|part| part.name == *stage);
        self.confirm.ask(&format!(
            "This removes all the state of `{}` in run {id} of pipeline {}, which is {}.\n\
             Its open windows and timers never fire, and no input is read again.\n\
             It begins afresh, with the {} now waiting for it.",
            visible(stage),
            visible(&run.pipeline),
            run.state,
            human::counted(part.map_or(0, |part| part.backlog.items), "item"),
        ))?;
        engine.drop_state(id, stage).await?;
        output.show(&json!({ "id": id.0, "stage": stage }), || {
            format!("The state of `{}` is dropped.", visible(stage))
        })
    }
}

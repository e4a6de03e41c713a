//! One listing of an input: every file is found unchanged, matched with the ledger, or refused.
//!
//! A content is loaded once by a pipeline, and its row groups are only ever read from a file that has
//! been shown to hold it: one that has its footer, and the rows that have been read so far. A file whose
//! version is its entry's is not opened, and one with a new footer is listed by that alone.

// Each of these uses only those above it.
mod ledger;
mod state;

mod changes;
mod matching;
mod sweep;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use braidway::BoxError;
use braidway::pipeline::{Effect, RunId};
use braidway::storage::{Entry as Found, Metadata};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::ledger::Ledger;
use self::state::{Listing, Outcome, QUIET};
use super::input::Input;
use super::position::Summary;

/// A watched input is listed this often, unless that would take over a quarter of the time.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// The most files that are saved at once, and the size after which no other joins them.
const STEP_FILES: usize = 128;
const STEP_BYTES: u64 = 16 << 20;

/// The last listing of a watched input, which need not be repeated while the files stay the same.
#[derive(Default)]
pub(super) struct LastListing(Mutex<Option<Listed>>);

#[derive(Clone)]
struct Listed {
    /// The run, and the hash of the files' versions.
    input: (Option<RunId>, u64),
    /// Since when the files have been those, and when they were last listed.
    since: Instant,
    at: Instant,
    outcome: Outcome,
}

pub(super) async fn list(
    input: &Input,
    last: &LastListing,
    ledger: &mut Ledger,
) -> Result<(), BoxError> {
    let began = Instant::now();
    let files = input.files.list().await?;
    let may_be_empty =
        input.files.is_glob() && ledger.run().is_some() && ledger.effect() != Effect::Replaces;
    if files.is_empty() && !input.watch && !may_be_empty {
        return Err(input.files.nothing_there());
    }
    let summary = summarize(input, &files);
    let versions = summary.versions;
    let before = last.0.lock().clone();
    let is_first = before.is_none();
    let outcome = match before.filter(|it| it.input == (ledger.run(), versions)) {
        Some(same) if !same.outcome.is_open || same.at.elapsed() < QUIET => same.outcome,
        same => {
            let since = same.map_or(began, |it| it.since);
            let mut listing = Listing {
                input,
                ledger,
                files: &files,
                summary,
                is_patient: input.watch && since.elapsed() < QUIET,
                seen: HashSet::new(),
                deferred: HashSet::new(),
                corrected: HashSet::new(),
                displaced: HashSet::new(),
                has_changes: false,
                is_halted: false,
                outcome: Outcome::default(),
            };
            listing.run().await?;
            if input.watch {
                listing.ledger.save().await?;
                *last.0.lock() = Some(Listed {
                    input: (listing.ledger.run(), versions),
                    since,
                    at: Instant::now(),
                    outcome: listing.outcome.clone(),
                });
            }
            listing.outcome
        }
    };
    for (file, run) in outcome.skipped {
        ledger.skip(file, run);
    }
    for reason in outcome.refusals {
        ledger.refuse(reason);
    }
    if input.watch {
        let work = if is_first {
            Duration::ZERO
        } else {
            began.elapsed()
        };
        ledger.again_after((3 * work).clamp(PAUSE, MAX_PAUSE));
    }
    Ok(())
}

fn summarize(input: &Input, files: &[Found]) -> Summary {
    let (mut places, mut versions) = (u64::from(input.files.is_glob()), 0);
    for found in files {
        let version = found.metadata().map(Metadata::version).unwrap_or_default();
        places = xxh3_64_with_seed(found.full_name().as_bytes(), places);
        versions = xxh3_64_with_seed(version.as_bytes(), versions ^ places);
    }
    Summary {
        places,
        versions,
        ..Summary::default()
    }
}

impl Listing<'_> {
    async fn run(&mut self) -> Result<(), BoxError> {
        self.find_run().await?;
        self.forget_rejected().await?;
        let changed = self.changed().await?;
        let mut rest = &changed[..];
        while !rest.is_empty() && !self.is_halted {
            let (mut count, mut bytes) = (0, 0);
            while count < rest.len().min(STEP_FILES) && bytes < STEP_BYTES {
                bytes += self.files[rest[count].index]
                    .metadata()
                    .map_or(0, Metadata::size);
                count += 1;
            }
            self.list_some(&rest[..count]).await?;
            rest = &rest[count..];
            // The last changes are saved with the end of the listing.
            if !rest.is_empty() {
                self.save().await?;
            }
        }
        self.outcome
            .skipped
            .sort_unstable_by_key(|(file, _)| file.index);
        if !self.is_halted {
            self.sweep().await?;
        }
        self.put_summary().await
    }
}

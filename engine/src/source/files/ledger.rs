//! What the ledger says of a file's text: how far it has been read, and whether a file goes on with it.
//!
//! Nothing here touches a file, so it holds wherever files are kept.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use braidway_store::RunId;

use super::position::{Entry, Part, Sample, Stored, lineage_key};
use super::prefix::{Fit, Prefixes};
use super::{FilePosition, Mark};
use crate::BoxError;
use crate::source::{Known, Splits};

/// An entry, with those of its parts that have text left.
pub(super) struct Listed {
    pub(super) entry: Stored<Entry>,
    /// In the order of the file.
    pub(super) parts: Vec<Stored<Part>>,
}

impl Listed {
    pub(super) async fn complete(
        splits: &Splits<FilePosition>,
        entries: Vec<Stored<Entry>>,
    ) -> Result<Vec<Self>, BoxError> {
        let divided = entries.iter().filter(|entry| entry.value.has_parts);
        let lineage_keys = Vec::from_iter(divided.map(|entry| lineage_key(entry.value.lineage)));
        let mut parts = HashMap::<_, Vec<_>>::new();
        for part in Stored::<Part>::all(splits.holding(&distinct(lineage_keys)).await?) {
            if part.value.range.left() > 0 {
                let entry = (part.known.run, part.value.of.clone());
                parts.entry(entry).or_default().push(part);
            }
        }
        let complete = |entry: Stored<Entry>| {
            let mut parts = parts.remove(&entry.key()).unwrap_or_default();
            parts.sort_unstable_by_key(|part| part.value.range.at.offset);
            Self { entry, parts }
        };
        Ok(entries.into_iter().map(complete).collect())
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &Known<FilePosition>> {
        let parts = self.parts.iter().map(|part| &part.known);
        parts.chain([&self.entry.known])
    }

    /// The start and end of each range that has text left, in the order of the file.
    fn left(&self) -> Vec<(Mark, Mark)> {
        let parts = self.parts.iter().map(|part| &part.value.range);
        let ranges = parts
            .chain([&self.entry.value.range])
            .filter(|range| range.left() > 0);
        let mut left = Vec::from_iter(ranges.map(|range| (range.at, range.end)));
        left.sort_unstable_by_key(|(at, _)| at.offset);
        left
    }

    /// The first position from which there is text left, if there is one.
    pub(super) fn first_left(&self) -> Option<Mark> {
        self.left().first().map(|&(at, _)| at)
    }

    /// The position after which nothing has been read. Ranges commit in any order unless a sink needs
    /// theirs, so there may be gaps before it.
    pub(super) fn read_to(&self) -> Mark {
        let back =
            |to: Mark, (at, end): (Mark, Mark)| if end.offset == to.offset { at } else { to };
        self.left()
            .into_iter()
            .rev()
            .fold(self.entry.value.listed, back)
    }

    /// Whether none of its text has been read, by any run.
    pub(super) fn is_unread(&self) -> bool {
        self.read_to().offset <= self.entry.value.range.body.offset
    }

    /// The offsets at which [`Self::compare`] looks.
    pub(super) fn offsets(&self) -> [u64; 2] {
        [self.entry.value.listed.offset, self.read_to().offset]
    }

    /// How much of this text a file begins with: all that was listed, or else all that was read.
    pub(super) fn compare(&self, file: &Prefixes) -> Option<Shared> {
        let Entry { listed, hash, .. } = self.entry.value;
        let read = self.read_to();
        let (to, fit) = match file.fit(listed, hash) {
            fit @ Fit::GoesOn(_) => (listed, fit),
            fit if read == listed => (listed, fit),
            _ if self.is_unread() => return None,
            _ => (read, file.fit(read, None)),
        };
        match fit {
            Fit::GoesOn(next) => Some(Shared {
                to,
                next: Some(next),
            }),
            Fit::Extended => Some(Shared { to, next: None }),
            Fit::Differs => None,
        }
    }

    pub(super) fn is_at(&self, location: &str) -> bool {
        self.entry.known.location.as_deref() == Some(location)
    }

    /// Sorts first the entry that a file at `location` is likeliest to be.
    pub(super) fn rank(
        &self,
        shared: Shared,
        location: &str,
        run: Option<RunId>,
    ) -> impl Ord + use<> {
        let is_own = Some(self.entry.known.run) == run;
        Reverse((
            shared.to.offset,
            is_own,
            self.is_at(location),
            self.entry.known.run,
        ))
    }
}

/// The text with which both an entry and a file begin.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shared {
    pub(super) to: Mark,
    /// Where the file's further records start. None if it has extended the last shared line.
    pub(super) next: Option<Mark>,
}

/// What has become of the text with which a file begins.
pub(super) enum History {
    New,
    /// An entry of this run has it, up to `to`. Further records start at `next`.
    Own {
        listed: Box<Listed>,
        to: Mark,
        next: Mark,
    },
    /// It has been loaded, by another run if one is named, and this run has no entry for it.
    Loaded {
        loaded_by: Option<RunId>,
        lineage: Option<u64>,
        next: Mark,
    },
}

impl History {
    pub(super) fn next(&self) -> Option<Mark> {
        match *self {
            Self::New => None,
            Self::Own { next, .. } | Self::Loaded { next, .. } => Some(next),
        }
    }

    pub(super) fn lineage(&self) -> Option<u64> {
        match self {
            Self::New => None,
            Self::Own { listed, .. } => Some(listed.entry.value.lineage),
            Self::Loaded { lineage, .. } => *lineage,
        }
    }
}

/// Whether a name has had this lineage, and then another. `samples` are in the order of their coming.
pub(super) fn was_replaced(samples: &[Stored<Sample>], lineage: u64) -> bool {
    let is_it = |sample: &Stored<Sample>| sample.value.lineage == lineage;
    samples.iter().any(is_it) && !samples.last().is_some_and(is_it)
}

/// Takes entries out of the ledger, with their parts and samples.
pub(super) async fn forget(
    splits: &mut Splits<FilePosition>,
    entries: &[Stored<Entry>],
) -> Result<(), BoxError> {
    let keys: HashSet<_> = entries.iter().map(Stored::key).collect();
    let lineage_keys = distinct(entries.iter().map(|entry| lineage_key(entry.value.lineage)));
    for row in splits.holding(&lineage_keys).await? {
        let entry = row.position.as_ref().and_then(FilePosition::entry_id);
        if entry.is_some_and(|id| keys.contains(&(row.run, id.to_owned()))) {
            splits.remove(&row);
        }
    }
    entries.iter().for_each(|entry| splits.remove(&entry.known));
    Ok(())
}

/// Ends the splits of an entry whose file has gone, and keeps their positions in case it returns.
pub(super) fn park(splits: &mut Splits<FilePosition>, Listed { entry, parts }: &Listed) {
    let parked = Entry {
        parked: true,
        ..entry.value.clone()
    };
    splits.update(&entry.known, entry.with(&parked));
    for Stored { known, value } in parts {
        splits.update(known, value.split(&known.id, parked.lineage, true));
    }
}

pub(super) fn distinct(keys: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut keys = Vec::from_iter(keys);
    keys.sort_unstable();
    keys.dedup();
    keys
}

//! What the file sources keep in the ledger. Each kind of row is a split with a [`FilePosition`].
//!
//! | Row | Id | Location | Fingerprint |
//! | --- | --- | --- | --- |
//! | [`Entry`] | The file's name, and its lineage if that is taken | Its real path | Of its first records |
//! | [`Part`] | Its entry's, its offset and a random number | | [`lineage_key`] |
//! | [`Sample`] | [`sample_id`] | [`sample_location`] | [`lineage_key`] |
//! | [`Summary`] | [`SUMMARY`] | | Of all the input's text |
//! | [`Unreported`] | [`UNREPORTED`] | | |
//! | [`Tag`] | [`tag_id`] | | [`ENCODING`], [`EXTENSION`] or [`SHEET`] |
//!
//! No name of a file starts with a slash, so the ids that do are free.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use braidway_store::RunId;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::Mark;
use crate::source::{Known, Split};
use crate::storage::Metadata;

pub(super) const SUMMARY: &str = "/input";
pub(super) const UNREPORTED: &str = "/unreported";
pub(super) const ENCODING: &str = "encoding";
pub(super) const EXTENSION: &str = "extension";
pub(super) const SHEET: &str = "sheet";

/// What a file source stores of a file, or of a range of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FilePosition(pub(super) Row);

impl FilePosition {
    /// The id of the entry that it belongs to, if that is another row.
    pub(super) fn entry_id(&self) -> Option<&str> {
        match &self.0 {
            Row::Part(Part { of, .. }) | Row::Sample(Sample { of, .. }) => Some(of),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Row {
    Entry(Entry),
    Part(Part),
    #[serde(rename = "held")]
    Sample(Sample),
    Summary(Summary),
    Unreported(Unreported),
    Tag(Tag),
    #[serde(untagged)]
    Format1(Format1Position),
}

/// Text that a listing has scanned and a reader is to read. Its marks have the checksums to verify it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TextRange {
    /// The name of its file.
    pub(super) name: String,
    /// That file's stamp when it was listed.
    pub(super) stamp: u64,
    /// The version that had that stamp, if the file is an object. A reader asks for it first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) object: Option<Metadata>,
    /// Where the file's header ends.
    pub(super) body: Mark,
    /// How far it has been read.
    pub(super) at: Mark,
    pub(super) end: Mark,
    /// What its format has [concluded](super::Grammar::conclude) of the file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) findings: String,
}

impl TextRange {
    /// The bytes of text that are left.
    pub(super) fn left(&self) -> u64 {
        self.end.offset.saturating_sub(self.at.offset)
    }

    fn split(&self, id: &str, row: Row, parked: bool) -> Split<FilePosition> {
        Split::new(id, FilePosition(row))
            .in_sequence()
            .file(&self.name)
            .size(if parked { 0 } else { self.left() })
            .ended(parked || self.left() == 0)
    }
}

/// One file's text, under whatever name it has now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    /// What its own split reads: all of a small file, or what was last added to one.
    pub(super) range: TextRange,
    /// All the text before this has been loaded, or is in a range.
    pub(super) listed: Mark,
    /// The XXH3 of that text, if it is known.
    pub(super) hash: Option<u64>,
    /// What it shares with its other rows, and with entries of other runs that go on with its text.
    pub(super) lineage: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) rest: Rest,
    /// Whether it has ever had a [`Part`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) has_parts: bool,
    /// Whether its file vanished half read. Its splits then count as ended, until it returns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) parked: bool,
    /// The run that had loaded all of the text, so that this one skips it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) loaded_by: Option<i64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What followed the listed text when the file had its entry's stamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Rest {
    #[default]
    Nothing,
    /// A last line with no line ending.
    Line,
    Unknown,
}

impl Entry {
    pub(super) fn split(
        &self,
        id: &str,
        location: &str,
        fingerprint: Option<&str>,
    ) -> Split<FilePosition> {
        let TextRange { body, at, end, .. } = self.range;
        let is_whole = (at.offset, end.offset) == (body.offset, self.listed.offset);
        let split = self.range.split(id, Row::Entry(self.clone()), self.parked);
        let split = split.whole_file(is_whole && self.range.left() > 0 && !self.parked);
        match fingerprint {
            Some(fingerprint) => split.location(location).fingerprint(fingerprint),
            None => split.location(location),
        }
    }
}

/// A range of a file that is a split of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Part {
    /// The id of its entry.
    pub(super) of: String,
    pub(super) range: TextRange,
}

impl Part {
    pub(super) fn split(&self, id: &str, lineage: u64, parked: bool) -> Split<FilePosition> {
        let split = self.range.split(id, Row::Part(self.clone()), parked);
        split.part_of(&self.of).fingerprint(lineage_key(lineage))
    }
}

/// A sample of the records that a name has had. It stays with the name when the file moves on.
///
/// It is apart from its entry because it is large, and needed only when the name changes hands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Sample {
    /// The id of its entry.
    pub(super) of: String,
    pub(super) lineage: u64,
    /// From [`Sampler::encode`](super::sample::Sampler::encode).
    pub(super) sample: String,
    /// When its file had last been written.
    pub(super) modified: Duration,
}

impl Sample {
    pub(super) fn split(self, location: &str) -> Split<FilePosition> {
        let (id, lineage_key) = (sample_id(&self.of, location), lineage_key(self.lineage));
        Split::new(id, FilePosition(Row::Sample(self)))
            .location(sample_location(location))
            .fingerprint(lineage_key)
            .ended(true)
    }
}

/// All of a run's files, as they were last listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Summary {
    /// A hash of their names and stamps.
    pub(super) stamps: u64,
    /// The sum of their sizes.
    pub(super) bytes: u64,
    /// A hash of their texts, in order, once all have been listed.
    pub(super) texts: Option<u64>,
}

impl Summary {
    /// A file's share of [`Self::texts`], which is their sum.
    pub(super) fn share(index: usize, hash: u64) -> u64 {
        xxh3_64_with_seed(&hash.to_le_bytes(), index as u64)
    }
}

/// The refusals of vanished files, by the ids of their entries, until a call has failed with them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Unreported(pub(super) BTreeMap<String, String>);

/// An encoding or an extension that a file of the run has had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tag(pub(super) String);

pub(super) fn tag_id(kind: &str, value: &str) -> String {
    format!("/{kind}:{value}")
}

/// Format 1's position in one of an input's files, which were in the order of their paths.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Format1Position {
    pub(super) file: String,
    /// How many files come before it.
    pub(super) index: usize,
    /// The [`chain`](super::format1::chain) of those files.
    pub(super) earlier: u64,
    #[serde(flatten)]
    pub(super) mark: Mark,
}

/// Where the ledger has the file with this real path.
pub(super) fn location(path: &Path) -> String {
    let path = path.to_string_lossy();
    match path.len() {
        ..2000 => path.into(),
        _ => format!("{:032x}", xxh3_128(path.as_bytes())),
    }
}

pub(super) fn sample_location(location: &str) -> String {
    format!("held:{:032x}", xxh3_128(location.as_bytes()))
}

pub(super) fn sample_id(entry: &str, location: &str) -> String {
    format!("/{}/{entry}", sample_location(location))
}

/// Finds the parts and samples of a lineage.
pub(super) fn lineage_key(lineage: u64) -> String {
    format!("of:{lineage:016x}")
}

/// A row of the ledger, as it was looked up.
#[derive(Clone, Debug)]
pub(super) struct Stored<T> {
    /// Without its position.
    pub(super) known: Known<FilePosition>,
    pub(super) value: T,
}

impl<T: Kind> Stored<T> {
    /// Those of `rows` that are of this kind.
    pub(super) fn all(rows: Vec<Known<FilePosition>>) -> impl Iterator<Item = Self> {
        rows.into_iter().filter_map(|mut known| {
            let value = T::of(known.position.take()?.0)?;
            Some(Self { known, value })
        })
    }

    pub(super) fn key(&self) -> (RunId, String) {
        (self.known.run, self.known.id.clone())
    }
}

impl Stored<Entry> {
    /// Its split, with `entry` for its position.
    pub(super) fn with(&self, entry: &Entry) -> Split<FilePosition> {
        let location = self.known.location.as_deref().unwrap_or_default();
        entry.split(&self.known.id, location, self.known.fingerprint.as_deref())
    }

    /// Whether its file had no record. Such files look alike, so it stands for no text.
    pub(super) fn is_blank(&self) -> bool {
        self.known.fingerprint.is_none()
    }
}

pub(super) trait Kind: Sized {
    fn of(row: Row) -> Option<Self>;
}

macro_rules! kinds {
    ($($variant:ident: $kind:ty),*) => {$(
        impl Kind for $kind {
            fn of(row: Row) -> Option<Self> {
                match row {
                    Row::$variant(value) => Some(value),
                    _ => None,
                }
            }
        }
    )*};
}
kinds!(Entry: Entry, Part: Part, Sample: Sample, Summary: Summary, Unreported: Unreported, Format1: Format1Position);

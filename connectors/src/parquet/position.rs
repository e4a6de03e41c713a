//! What the ledger has of Parquet files, as JSON in the positions of splits.
//!
//! A *content* is one file's rows, wherever the file has been since. Its row groups are splits of the
//! run that reads it. Each place where it has been seen is an *entry*, a split with nothing to read.

use std::collections::BTreeMap;

use braidway::source::Split;
use braidway::storage::Metadata;
use serde::{Deserialize, Serialize};

use super::digest::Digests;
use super::sample::Sample;

/// The id of a run's [`Summary`].
pub(super) const SUMMARY: &str = "#parquet";

/// How far a row group has been read, or another part of the ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position(pub(super) Stored);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Stored {
    #[serde(rename = "parquet_file")]
    Entry(Entry),
    #[serde(rename = "parquet_group")]
    Group(Group),
    #[serde(rename = "parquet_input")]
    Summary(Summary),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Content {
    /// It is random, since two files side by side are two contents even if they are equal.
    pub(super) id: u64,
    /// The hash of its footer.
    pub(super) footer: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) content: Content,
    pub(super) name: String,
    /// The file's version, for as long as nothing needs to be done for a file that has it.
    pub(super) version: Option<String>,
    /// The run that has read it, if that is another.
    pub(super) loaded_by: Option<i64>,
    /// What that run has read, since it may be deleted.
    pub(super) digests: Digests,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Group {
    /// The id and the footer of its content.
    pub(super) content: u64,
    pub(super) footer: u64,
    /// The file to read it from.
    pub(super) name: String,
    pub(super) version: Metadata,
    pub(super) index: usize,
    /// Its size in the file.
    pub(super) size: u64,
    /// How many of the file's rows come before it, how many it has, and how many have been read.
    pub(super) before: u64,
    pub(super) rows: u64,
    pub(super) read: u64,
    pub(super) digests: Digests,
    pub(super) sample: Sample,
}

/// A run's input as a whole, when it was last listed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Summary {
    /// The hashes of its files' places, without and with their versions.
    pub(super) places: u64,
    pub(super) versions: u64,
    /// The refusals of half-read contents that have gone, until a call has failed with them.
    pub(super) unreported: BTreeMap<u64, String>,
}

/// The fingerprint of the entries whose contents have this footer.
pub(super) fn footer_key(footer: u64) -> String {
    format!("parquet-footer:{footer:016x}")
}

/// The fingerprint of a content's row groups.
pub(super) fn content_key(id: u64) -> String {
    format!("parquet-content:{id:016x}")
}

impl Entry {
    pub(super) fn split(self, id: &str, place: &str) -> Split<Position> {
        let key = footer_key(self.content.footer);
        let split = Split::new(id, Position(Stored::Entry(self)));
        split.location(place).fingerprint(key).ended(true)
    }
}

impl Group {
    pub(super) fn is_finished(&self) -> bool {
        self.read >= self.rows
    }

    /// How much of its size is yet to be read.
    pub(super) fn size_left(&self) -> u64 {
        let left = u128::from(self.size) * u128::from(self.rows.saturating_sub(self.read));
        (left / u128::from(self.rows.max(1))) as u64
    }

    pub(super) fn split(self) -> Split<Position> {
        let (file, key) = (format!("{:016x}", self.content), content_key(self.content));
        let (id, name, size) = (
            format!("{file}#{}", self.index),
            self.name.clone(),
            self.size_left(),
        );
        Split::new(id, Position(Stored::Group(self)))
            .in_sequence()
            .part_of(file)
            .file(name)
            .size(size)
            .fingerprint(key)
            .whole_file(true)
    }
}

impl Summary {
    /// The fingerprint of the runs that last had these same files.
    pub(super) fn key(&self) -> String {
        format!("parquet-input:{:016x}", self.versions)
    }

    pub(super) fn split(self) -> Split<Position> {
        let key = self.key();
        let split = Split::new(SUMMARY, Position(Stored::Summary(self)));
        split.fingerprint(key).ended(true)
    }
}

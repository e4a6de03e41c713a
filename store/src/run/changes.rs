//! What a listing has found: a run, and changes to its splits.

use crate::Terms;

/// What a run begins with.
#[derive(Clone, Debug)]
pub struct NewRun {
    /// The pipeline's name.
    pub pipeline: String,
    /// What a call finds it by.
    pub key: String,
    /// Whether the user chose that.
    pub is_named: bool,
    /// See [`RunRow::input_name`](crate::RunRow::input_name).
    pub input_name: String,
    /// Its edges and its shape.
    pub terms: Terms,
}

/// A split as a source lists it.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the columns are described in their migration")]
pub struct NewSplit {
    pub source: u32,
    pub name: String,
    pub part_of: Option<String>,
    pub file: Option<String>,
    pub location: Option<String>,
    pub fingerprint: Option<String>,
    pub position: String,
    pub remaining: Option<u64>,
    pub in_sequence: bool,
    pub whole_file: bool,
    pub endless: bool,
    pub ended: bool,
}

impl NewSplit {
    pub(super) fn values(&self, index: i64, id: i64, version: i64) -> Values<'_> {
        let [file, location, fingerprint] =
            [&self.file, &self.location, &self.fingerprint].map(Option::as_deref);
        let [in_sequence, whole_file, ended] =
            [self.in_sequence, self.whole_file, self.ended].map(u8::from);
        (
            &self.name,
            file,
            location,
            fingerprint,
            &self.position,
            self.remaining,
            in_sequence,
            whole_file,
            ended,
            index,
            id,
            version,
            self.part_of.as_deref(),
            self.source,
            u8::from(self.endless),
        )
    }
}

/// A change to one split. A stored one is known by its row and its version.
#[derive(Clone, Debug)]
pub enum Change {
    /// Adds it, unless the run has one of that name.
    Add(NewSplit),
    /// Replaces it.
    Update(i64, i64, NewSplit),
    /// Deletes it.
    Remove(i64, i64),
}

/// What a listing saves at once.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// In the order of the listing.
    pub splits: Vec<Change>,
    /// Whether the run takes the key from whichever has it.
    pub takes_key: bool,
    /// Whether that one is cancelled.
    pub cancels: bool,
    /// Whether all the run's splits are then known.
    pub listed: bool,
}

type Text<'a> = Option<&'a str>;

/// A split's columns, its index in the listing, the row and version that it replaces, what it is part
/// of, its source, and whether it is endless.
pub(super) type Values<'a> = (
    &'a str,
    Text<'a>,
    Text<'a>,
    Text<'a>,
    &'a str,
    Option<u64>,
    u8,
    u8,
    u8,
    i64,
    i64,
    i64,
    Text<'a>,
    u32,
    u8,
);

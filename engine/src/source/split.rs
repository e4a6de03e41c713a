//! A split, as a source describes it and as the ledger has it.

use braidway_store::RunId;

/// A part of an input that one reader at a time works, from a position.
///
/// Splits are read side by side, up to 1,024 in a process, and beyond that they take turns. Each
/// one's items keep their order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Split<P> {
    pub(super) id: String,
    pub(super) position: P,
    pub(super) part_of: Option<String>,
    pub(super) file: Option<String>,
    pub(super) location: Option<String>,
    pub(super) fingerprint: Option<String>,
    pub(super) size: Option<u64>,
    pub(super) in_sequence: bool,
    pub(super) whole_file: bool,
    pub(super) endless: bool,
    pub(super) ended: bool,
}

impl<P> Split<P> {
    /// A split that begins at `position`. Its id tells it from its source's others in the run, and goes
    /// into its items' idempotency keys, so it must never stand for other records.
    pub fn new(id: impl Into<String>, position: P) -> Self {
        Self {
            id: id.into(),
            position,
            part_of: None,
            file: None,
            location: None,
            fingerprint: None,
            size: None,
            in_sequence: false,
            whole_file: false,
            endless: false,
            ended: false,
        }
    }

    /// Makes its items follow those of the splits in sequence that were listed before it, as a file
    /// follows another. Such a split must end, unless it is the last.
    pub fn in_sequence(self) -> Self {
        Self {
            in_sequence: true,
            ..self
        }
    }

    /// Says that it has no end, as a topic's partition has none, so that its events move the watermark
    /// from the start. Any other split may have its events in any order, and holds event time still
    /// until it ends or first gives [`Batch::idle`](super::Batch::idle).
    pub fn endless(self) -> Self {
        Self {
            endless: true,
            ..self
        }
    }

    /// Gives its items the idempotency keys that they would have in the split `id`, as the ranges of
    /// one file need. No two records of that split and its parts may have one line.
    pub fn part_of(self, id: impl Into<String>) -> Self {
        let part_of = Some(id.into());
        Self { part_of, ..self }
    }

    /// Says how many bytes are left to read. Progress is reckoned from that, and small splits in
    /// sequence are claimed together.
    pub fn size(self, bytes: u64) -> Self {
        let size = Some(bytes);
        Self { size, ..self }
    }

    /// Names the file that its rejects show.
    pub fn file(self, name: impl Into<String>) -> Self {
        let file = Some(name.into());
        Self { file, ..self }
    }

    /// Says whether it is all of a file, with any other splits that are [part](Self::part_of) of the
    /// same. If every record of such a file is rejected, the call fails, and each of its splits is then
    /// [`Known::all_rejected`].
    pub fn whole_file(self, whole_file: bool) -> Self {
        Self { whole_file, ..self }
    }

    /// Says where it is, in up to 2,000 bytes, for [`Splits::at`](super::Splits::at).
    pub fn location(self, location: impl Into<String>) -> Self {
        let location = Some(location.into());
        Self { location, ..self }
    }

    /// Says what it holds, in up to 2,000 bytes, for [`Splits::holding`](super::Splits::holding).
    pub fn fingerprint(self, fingerprint: impl Into<String>) -> Self {
        let fingerprint = Some(fingerprint.into());
        Self {
            fingerprint,
            ..self
        }
    }

    /// Says whether it has nothing to read, and is only an entry in the ledger.
    pub fn ended(self, ended: bool) -> Self {
        Self { ended, ..self }
    }
}

/// A split of any run of the pipeline, as it was stored when it was looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Known<P> {
    /// Its id in its run.
    pub id: String,
    /// Its run.
    pub run: RunId,
    /// The position that has committed, unless it is not one of this source's.
    pub position: Option<P>,
    /// See [`Split::file`].
    pub file: Option<String>,
    /// See [`Split::location`].
    pub location: Option<String>,
    /// See [`Split::fingerprint`].
    pub fingerprint: Option<String>,
    /// The records that have been read from it.
    pub read: u64,
    /// Whether it has been read to its end.
    pub ended: bool,
    /// Whether its run has been cancelled, and so may have lost items that it had read.
    pub cancelled: bool,
    /// Whether a call has failed because all its records were rejected. To read it again,
    /// [remove](super::Splits::remove) it and add it anew.
    pub all_rejected: bool,
    pub(super) row: i64,
    pub(super) version: i64,
}

//! The files that a listing leaves out, as a report shows them.

use braidway_store::RunId;

/// One of the files of an input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputFile {
    /// How many of the input's files come before it.
    pub index: usize,
    /// What reports and rejects call it.
    pub name: String,
    /// What identifies its text.
    pub hash: String,
}

/// A file that a run leaves out, because another run of its pipeline had loaded the same text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The file, in the input of the run that leaves it out.
    pub file: InputFile,
    /// The run that loaded it, and has its rejects.
    pub loaded_by: RunId,
}

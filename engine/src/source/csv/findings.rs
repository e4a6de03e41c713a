//! What has been decided about one file, as it is stored with its ranges and its rejects.
//!
//! A reject keeps it after its header, behind a line ending and a NUL. A file that needs no decision
//! has no findings, so its header is stored as it is written.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::source::notation::{Kind, Reading};

const AFTER_HEADER: &[u8] = b"\n\0";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Findings {
    /// The delimiter, if there is no header to show it, or one of a single column that is not read with commas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) delimiter: Option<u8>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) backslash: bool,
    /// Whether it is a workbook's sheet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) sheet: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) trailing: Option<Trailing>,
    /// By the folded name of the column.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) readings: BTreeMap<String, Reading>,
    /// The columns that were surveyed as numbers, if the delimiter is no comma, so that the point of
    /// any other may group thousands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) surveyed: Option<BTreeSet<String>>,
}

/// Which lines end in a delimiter that the others lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Trailing {
    Header,
    Rows,
}

impl Trailing {
    /// The cells of a row under a header that has this many.
    pub(super) fn cells(self, columns: usize) -> usize {
        match self {
            Self::Header => columns - 1,
            Self::Rows => columns + 1,
        }
    }
}

impl Findings {
    /// What still holds if this delimiter is set. Cells that another made prove nothing.
    pub(super) fn under(&self, delimiter: Option<u8>) -> Self {
        match (self.delimiter, delimiter) {
            (Some(found), Some(set)) if found != set => Self {
                delimiter,
                backslash: self.backslash,
                surveyed: Some(BTreeSet::new()),
                ..Self::default()
            },
            _ => self.clone(),
        }
    }

    /// How a field of this kind reads the column with this folded name.
    pub(super) fn reading(&self, name: &str, kind: Kind) -> Option<Reading> {
        let found = self.readings.get(name).copied();
        let is_missed = self.surveyed.as_ref().is_some_and(|it| !it.contains(name));
        found
            .filter(|found| kind.readings().contains(found))
            .or((is_missed && kind.is_number()).then_some(Reading::Unsurveyed))
    }

    pub(super) fn encode(&self) -> String {
        match *self == Self::default() {
            true => String::new(),
            false => serde_json::to_string(self).expect("its keys are strings"),
        }
    }

    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        match text {
            "" => Ok(Self::default()),
            text => serde_json::from_str(text),
        }
    }

    /// What a reject stores of its header and these.
    pub(super) fn attach(&self, header: &[u8]) -> Vec<u8> {
        match self.encode().as_bytes() {
            [] => header.to_vec(),
            findings => [header, AFTER_HEADER, findings].concat(),
        }
    }

    /// The reverse of [`Self::attach`].
    pub(super) fn detach(stored: &[u8]) -> (&[u8], Self) {
        let split = memchr::memmem::rfind(stored, AFTER_HEADER).and_then(|at| {
            let findings = serde_json::from_slice(&stored[at + AFTER_HEADER.len()..]);
            Some((&stored[..at], findings.ok()?))
        });
        split.unwrap_or((stored, Self::default()))
    }
}

/// A reject's header as its file had it.
pub(crate) fn written_header(stored: &[u8]) -> &[u8] {
    Findings::detach(stored).0
}

/// The header of a mended file, for a record whose reject had the header `stored`.
///
/// The rejects of one export may be of several files, so each keeps its own readings.
pub(crate) fn mended_header(mended: &[u8], stored: &[u8]) -> Vec<u8> {
    let (header, mut findings) = Findings::detach(mended);
    let (_, own) = Findings::detach(stored);
    (findings.readings, findings.surveyed) = (own.readings, own.surveyed);
    findings.attach(header)
}

//! What the values of one column prove about its numbers or dates.

use std::fmt;

use super::cell::excerpt;
use super::dates::has_plain_order;
use super::reading::{Kind, Reading};

/// A value, and where it is.
#[derive(Clone, Debug)]
pub(super) struct Example {
    line: u64,
    text: String,
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on line {}", excerpt(&self.text), self.line)
    }
}

/// Why a column has no reading.
#[derive(Debug, thiserror::Error)]
pub(super) enum Doubt {
    #[error("has {0}, which can be read in two ways, and no value that proves which")]
    Unproven(Example),
    #[error("has {0}, which can be read in two ways, and both are in use: {1} and {2}")]
    Mixed(Example, Example, Example),
    #[error("has {0}, whose point may mark decimals or, to judge by {1}, thousands")]
    Grouped(Example, Example),
    #[error("was loaded with {}, and now has {}", .0.describe(), .1)]
    Changed(Reading, Example),
}

/// The first value of each sort that a column has had.
pub(super) struct Evidence {
    kind: Kind,
    /// Whether it has had a date such as `2024-03-21` or `21 Mar 2024`.
    has_plain_date: bool,
    /// Those that fit only the first of [`Kind::readings`], and only the second.
    proofs: [Option<Example>; 2],
    /// One with two readings, as `1,234` or `03/04/2024`.
    ambiguous: Option<Example>,
    /// One like `1.234`, whose point marks decimals unless there is proof that it does not.
    pointed: Option<Example>,
    /// One with points between its thousands, as `1.234,5`.
    grouped: Option<Example>,
}

impl Evidence {
    pub(super) fn new(kind: Kind) -> Self {
        Self {
            kind,
            has_plain_date: false,
            proofs: [None, None],
            ambiguous: None,
            pointed: None,
            grouped: None,
        }
    }

    /// Whether a cell may add anything. This spares reading most of them.
    #[inline]
    pub(super) fn may_learn_from(&self, cell: &[u8]) -> bool {
        if self.kind.is_date() {
            return !self.has_plain_date || !matches!(cell, [_, _, _, b'0'..=b'9', b'-', ..]);
        }
        let is_new =
            || self.proofs[0].is_none() || matches!(cell, [.., b'.', _, _, _] | [.., b'"']);
        cell.contains(&b',') || (cell.contains(&b'.') && is_new())
    }

    pub(super) fn add(&mut self, text: &str, line: u64) {
        self.has_plain_date |= self.kind.is_date() && has_plain_order(text);
        let example = || Example {
            line,
            text: text.to_owned(),
        };
        let has_point = !self.kind.is_date() && text.contains('.');
        let first = match self.kind.spellings(text) {
            [Some(_), None] => &mut self.proofs[0],
            [None, Some(_)] => {
                if has_point {
                    self.grouped.get_or_insert_with(example);
                }
                &mut self.proofs[1]
            }
            [one, other] if one == other => return,
            _ if has_point => &mut self.pointed,
            _ => &mut self.ambiguous,
        };
        first.get_or_insert_with(example);
    }

    /// Whether any later value may bear on the column.
    pub(super) fn is_open(&self) -> bool {
        let is_unusual = self.proofs[1].is_some() || self.ambiguous.is_some();
        is_unusual || (self.kind.is_date() && (!self.has_plain_date || self.proofs[0].is_some()))
    }

    /// Whether a number with a point would be news.
    pub(super) fn awaits_point(&self, delimiter: u8) -> bool {
        // Semicolons are what spreadsheets write where points group thousands.
        let may_have_one = match self.kind {
            Kind::Integer => delimiter == b';' || self.pointed.is_some(),
            kind => !kind.is_date(),
        };
        may_have_one && self.proofs[0].is_none()
    }

    /// Whether a later value could change the meaning of an earlier one.
    pub(super) fn is_in_doubt(&self, delimiter: u8) -> bool {
        let may_group = delimiter != b',' && self.proofs[0].is_none();
        self.ambiguous.is_some() || (self.pointed.is_some() && may_group)
    }

    /// A number that has only a decimal comma for its reading.
    pub(super) fn decimal_comma(&self) -> Option<&Example> {
        self.proofs[1].as_ref().filter(|_| !self.kind.is_date())
    }

    /// The column's reading, if it needs one. `earlier` is what its file has been loaded with, and
    /// `elsewhere` a decimal comma in any column.
    pub(super) fn decide(
        &self,
        delimiter: u8,
        earlier: Option<Reading>,
        elsewhere: Option<&Example>,
    ) -> Result<Option<Reading>, Doubt> {
        let [first, second] = self.kind.readings();
        let earlier = earlier.filter(|earlier| [first, second].contains(earlier));
        let unclear = self.ambiguous.as_ref().or(self.pointed.as_ref());
        let (reading, proof) = match (&self.proofs, unclear) {
            ([Some(_), Some(_)], None) => return Ok(None),
            ([None, None], None) => return Ok(earlier),
            ([Some(_), None], None) if !self.kind.is_date() => return Ok(None),
            ([Some(proof), None], _) => (first, proof),
            ([None, Some(proof)], _) if delimiter != b',' || self.pointed.is_none() => {
                (second, proof)
            }
            ([None, Some(proof)], None) => (second, proof),
            ([point, Some(comma)], Some(unclear)) => {
                // A stray decimal comma is its own row's fault.
                let is_stray =
                    delimiter == b',' || point.as_ref().is_some_and(|it| it.line < comma.line);
                let (unclear_value, comma) = (unclear.clone(), comma.clone());
                match (point, &self.grouped) {
                    (_, None) if is_stray && self.ambiguous.is_none() => (first, unclear),
                    (Some(point), _) => {
                        return Err(Doubt::Mixed(unclear_value, point.clone(), comma));
                    }
                    (None, grouped) => {
                        let pointed = self.pointed.clone().unwrap_or(unclear_value);
                        return Err(Doubt::Grouped(pointed, grouped.clone().unwrap_or(comma)));
                    }
                }
            }
            ([None, None], Some(_)) if earlier.is_some() => return Ok(earlier),
            ([None, None], Some(unclear)) => match elsewhere {
                _ if self.ambiguous.is_some() => return Err(Doubt::Unproven(unclear.clone())),
                _ if delimiter == b',' => (first, unclear),
                Some(comma) => return Err(Doubt::Grouped(unclear.clone(), comma.clone())),
                None if self.kind == Kind::Integer => return Err(Doubt::Unproven(unclear.clone())),
                None => (first, unclear),
            },
        };
        match earlier {
            Some(earlier) if earlier != reading => Err(Doubt::Changed(earlier, proof.clone())),
            _ => Ok(Some(reading)),
        }
    }
}

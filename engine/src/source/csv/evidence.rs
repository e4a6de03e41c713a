//! What the values of one column prove about its numbers or dates.

use crate::source::notation::{Example, Fit, Kind, Reading, may_need_order};

/// Decimal commas are strays if their column has this many values with a point for each.
const POINTS_PER_STRAY: u64 = 10;

/// Why a column has no reading.
#[derive(Debug, thiserror::Error)]
pub(super) enum Doubt {
    #[error("has {0}, which can be read in two ways, and no value that proves which")]
    Unproven(Example),
    #[error("has {0}, which can be read in two ways, and both are in use: {1} and {2}")]
    Mixed(Example, Example, Example),
    #[error("has {0}, whose point may mark decimals or, to judge by {1}, thousands")]
    Grouped(Example, Example),
    #[error("has both a decimal point and a decimal comma: {0} and {1}")]
    Marks(Example, Example),
    #[error("was loaded with {}, and now has {}", .0.describe(), .1)]
    Changed(Reading, Example),
}

/// The first value of each sort that a column has had.
pub(super) struct Evidence {
    kind: Kind,
    /// Whether it is of untyped rows, whose type says less of its values than a field's does.
    is_untyped: bool,
    /// Whether it has had a number with a comma, of whatever meaning.
    has_comma: bool,
    /// How many of the numbers that were looked at have a point, and how many need a decimal comma.
    points: u64,
    commas: u64,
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
    pub(super) fn new(kind: Kind, is_untyped: bool) -> Self {
        Self {
            kind,
            is_untyped,
            has_comma: false,
            points: 0,
            commas: 0,
            proofs: [None, None],
            ambiguous: None,
            pointed: None,
            grouped: None,
        }
    }

    /// Counts a cell, and says whether it may [add](Self::add) more. This spares reading most of them.
    #[inline]
    pub(super) fn glance(&mut self, cell: &[u8]) -> bool {
        if self.kind.is_date() {
            return may_need_order(cell);
        }
        let has_point = cell.contains(&b'.');
        self.points += u64::from(has_point);
        let is_new =
            || self.proofs[0].is_none() || matches!(cell, [.., b'.', _, _, _] | [.., b'"']);
        cell.contains(&b',') || (has_point && is_new())
    }

    pub(super) fn add(&mut self, text: &str, line: u64) {
        let example = || Example::new(text, line);
        let has_point = self.kind.is_number() && text.contains('.');
        let first = match self.kind.fit(text) {
            Fit::First => &mut self.proofs[0],
            Fit::Second => {
                self.commas += 1;
                if has_point {
                    self.grouped.get_or_insert_with(example);
                }
                &mut self.proofs[1]
            }
            Fit::Indifferent => return,
            Fit::Both if has_point => &mut self.pointed,
            Fit::Both => &mut self.ambiguous,
        };
        first.get_or_insert_with(example);
        self.has_comma |= text.contains(',');
    }

    /// Counts a number that is written like one that has been added.
    #[inline]
    pub(super) fn add_alike(&mut self, has_point: bool, needs_comma: bool) {
        self.points += u64::from(has_point);
        self.commas += u64::from(needs_comma);
    }

    /// Takes up what other rows of the column have shown, earlier or later.
    pub(super) fn join(&mut self, other: Self) {
        let keep_first = |own: &mut Option<Example>, other: Option<Example>| {
            *own = own.take().into_iter().chain(other).min_by_key(|it| it.line);
        };
        self.has_comma |= other.has_comma;
        self.points += other.points;
        self.commas += other.commas;
        for (own, other) in self.proofs.iter_mut().zip(other.proofs) {
            keep_first(own, other);
        }
        keep_first(&mut self.ambiguous, other.ambiguous);
        keep_first(&mut self.pointed, other.pointed);
        keep_first(&mut self.grouped, other.grouped);
    }

    /// Whether any later number may bear on the column.
    pub(super) fn is_open(&self) -> bool {
        self.proofs[1].is_some() || self.ambiguous.is_some()
    }

    /// Whether a value has shown that its points mark decimals.
    pub(super) fn has_point_proof(&self) -> bool {
        self.proofs[0].is_some()
    }

    /// Whether a number with a point would be news.
    pub(super) fn awaits_point(&self, delimiter: u8) -> bool {
        // Semicolons are what spreadsheets write where points group thousands.
        let may_have_one =
            self.kind != Kind::Integer || delimiter == b';' || self.pointed.is_some();
        may_have_one && self.proofs[0].is_none()
    }

    /// Whether a later value could change the meaning of an earlier one.
    pub(super) fn is_in_doubt(&self, delimiter: u8) -> bool {
        let may_group = delimiter != b',' && self.proofs[0].is_none();
        self.ambiguous.is_some() || (self.pointed.is_some() && may_group)
    }

    /// A number that has only a decimal comma for its reading.
    pub(super) fn decimal_comma(&self) -> Option<&Example> {
        self.proofs[1].as_ref()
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
        // A stray decimal comma is its own row's fault.
        let are_strays = self.points >= POINTS_PER_STRAY * self.commas;
        let (reading, proof) = match (&self.proofs, unclear) {
            ([Some(_), Some(_)], None) if self.kind.is_date() => return Ok(None),
            ([Some(point), Some(_)], None) if are_strays => (first, point),
            ([Some(point), Some(comma)], None) => {
                return Err(Doubt::Marks(point.clone(), comma.clone()));
            }
            ([None, None], None) => return Ok(earlier),
            ([Some(_), None], None) if self.kind.is_number() && !self.has_comma => return Ok(None),
            ([Some(proof), None], _) => (first, proof),
            ([None, Some(proof)], _) if delimiter != b',' || self.pointed.is_none() => {
                (second, proof)
            }
            ([None, Some(proof)], None) => (second, proof),
            ([point, Some(comma)], Some(unclear)) => {
                let (unclear_value, comma) = (unclear.clone(), comma.clone());
                match (point, &self.grouped) {
                    (_, None) if are_strays && self.ambiguous.is_none() => (first, unclear),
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
                None if self.kind == Kind::Integer || (self.is_untyped && delimiter == b';') => {
                    return Err(Doubt::Unproven(unclear.clone()));
                }
                None => (first, unclear),
            },
        };
        match earlier {
            Some(earlier) if earlier != reading => Err(Doubt::Changed(earlier, proof.clone())),
            _ => Ok(Some(reading)),
        }
    }
}

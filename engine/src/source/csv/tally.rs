//! What the cells of one column are, under each reading that the column may turn out to have.

use super::evidence::{Doubt, Evidence};
use super::layout::Dialect;
use crate::source::infer::Classes;
use crate::source::notation::{
    DateForm, Example, Kind, Reading, is_null_word, is_uuid, iso_time, moment, number,
    plain_integer, plain_moment, truth,
};
use crate::source::row::Value;

const DATES: Kind = Kind::Date(DateForm::Relaxed);
/// The most patterns of numbers that are remembered.
const MAX_PATTERNS: usize = 64;

pub(super) struct Tally {
    /// Of the cells that are the same under any reading.
    plain: Classes,
    /// Of the others, under the first of [`Kind::readings`], the second, and whichever fits.
    read: [Classes; 3],
    numbers: Evidence,
    dates: Evidence,
    /// The [`pattern`]s of numbers that have been added, and whether each needs a decimal comma.
    patterns: Vec<(u64, bool)>,
}

impl Tally {
    pub(super) fn new() -> Self {
        Self {
            plain: Classes::NONE,
            read: [Classes::NONE; 3],
            numbers: Evidence::new(Kind::Decimal, true),
            dates: Evidence::new(DATES, true),
            patterns: Vec::new(),
        }
    }

    /// Whether no reading can make it anything but text.
    pub(super) fn is_text(&self) -> bool {
        self.classes().is_text()
    }

    fn classes(&self) -> Classes {
        self.plain | self.read[2]
    }

    /// Adds a cell if it is written in one of the commonest ways, and says whether it is.
    #[inline(always)]
    pub(super) fn add_plain(&mut self, cell: &[u8]) -> bool {
        if let Some(number) = plain_integer(cell) {
            self.plain |= Classes::of_integer(number);
        } else if let Some(value) = plain_moment(cell) {
            self.plain |= Classes::of(&value);
        } else {
            let (pattern, has_point) = pattern(cell).unwrap_or_default();
            let Some(&(_, needs_comma)) = self.patterns.iter().find(|it| it.0 == pattern) else {
                return false;
            };
            self.numbers.add_alike(has_point, needs_comma);
        }
        true
    }

    /// Adds the text of a cell that is not empty.
    pub(super) fn add(&mut self, written: &str, line: u64, dialect: &Dialect) {
        if is_null_word(written) || dialect.is_null(written) {
            self.plain |= Classes::NULL;
            return;
        }
        let text = written.trim();
        if self.add_plain(text.as_bytes()) {
            return;
        } else if let Some(value) = truth(text).or_else(|| iso_time(text)) {
            self.plain |= Classes::of(&value);
            return;
        } else if is_uuid(text) {
            self.plain |= Classes::UUID;
            return;
        }
        let as_number = |reading| {
            Some(match number(text, dialect.numbers.or(Some(reading)))? {
                Value::Integer(whole)
                    if whole.unsigned_abs() < 10_u64.pow(15) && may_be_code(text) =>
                {
                    Classes::GROUPS
                }
                value => Classes::of(&value),
            })
        };
        let as_date = |reading| {
            let value = moment(text, dialect.dates.or(Some(reading))).ok()??;
            Some(Classes::of(&value))
        };
        let mut classes = Kind::Decimal.readings().map(as_number);
        if classes == [None; 2] {
            classes = DATES.readings().map(as_date);
        } else if let Some((pattern, _)) = pattern(text.as_bytes())
            && self.patterns.len() < MAX_PATTERNS
        {
            self.patterns.push((pattern, classes[0].is_none()));
        }
        let [first, second] = classes;
        for (all, own) in self.read.iter_mut().zip([first, second, first.or(second)]) {
            *all |= own.unwrap_or(Classes::TEXT);
        }
        self.witness(text, line, dialect);
    }

    /// Adds a cell that its sheet has as a number or a date. It is that under any reading, and proves none.
    pub(super) fn add_typed(&mut self, text: &str) {
        let mut own = Self::new();
        own.add(text, 0, &Dialect::default());
        self.plain |= own.classes();
    }

    /// Notes what a cell proves. A listing does so even if its row is rejected.
    pub(super) fn witness(&mut self, text: &str, line: u64, dialect: &Dialect) {
        let sorts = [
            (&mut self.numbers, dialect.numbers),
            (&mut self.dates, dialect.dates),
        ];
        for (evidence, set) in sorts {
            if set.is_none() && evidence.glance(text.as_bytes()) {
                evidence.add(text, line);
            }
        }
    }

    pub(super) fn join(&mut self, other: Self) {
        self.plain |= other.plain;
        for (own, other) in self.read.iter_mut().zip(other.read) {
            *own |= other;
        }
        self.numbers.join(other.numbers);
        self.dates.join(other.dates);
    }

    /// A number that has only a decimal comma for its reading, if the column is of numbers.
    pub(super) fn decimal_comma(&self) -> Option<&Example> {
        (self.numbers.decimal_comma()).filter(|_| self.classes().is_number())
    }

    /// What its cells are under the reading that a listing will give it, or else why it will give none.
    /// `elsewhere` is a decimal comma in any column.
    pub(super) fn conclude(
        &self,
        delimiter: u8,
        elsewhere: Option<&Example>,
    ) -> (Classes, Option<(Kind, Doubt)>) {
        let (kind, evidence) = match self.classes() {
            classes if classes.is_number() => (Kind::Decimal, &self.numbers),
            classes if classes.is_date() => (DATES, &self.dates),
            classes => return (classes, None),
        };
        match evidence.decide(delimiter, None, elsewhere) {
            Ok(Some(Reading::DecimalPoint | Reading::DayFirst)) => {
                (self.plain | self.read[0], None)
            }
            Ok(Some(_)) => (self.plain | self.read[1], None),
            Ok(None) => (self.classes(), None),
            Err(doubt) => (self.classes(), Some((kind, doubt))),
        }
    }
}

/// How a short number is written, and whether it has a point. All that differ only in their digits have the
/// same type and prove the same, unless a zero leads. It is never 0.
#[inline]
fn pattern(text: &[u8]) -> Option<(u64, bool)> {
    let (mut pattern, mut has_point, mut leads) = (1, false, true);
    for &byte in Some(text).filter(|text| text.len() <= 15)? {
        let code = match byte {
            b'0' if leads => 0,
            b'0'..=b'9' => 1,
            b'.' => 2,
            b',' => 3,
            b'-' => 4,
            b' ' => 5,
            _ => return None,
        };
        (pattern, leads) = (pattern << 4 | code, byte == b'-');
        has_point |= byte == b'.';
    }
    Some((pattern, has_point))
}

/// Whether a whole number is grouped as a telephone number or an IP address is.
fn may_be_code(text: &str) -> bool {
    text.contains(' ') || text.matches('.').count() == 3
}

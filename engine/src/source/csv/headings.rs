//! Knowing a header again among the rows, as where files have been joined.

use std::collections::HashMap;

use super::names::{fold, named_width};
use super::split::{Syntax, cell_texts};

/// A record that is a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Heading {
    /// It puts every field where the first header does.
    Same,
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Headings {
    /// The column of the first header that each folded name means.
    columns: HashMap<String, usize>,
    /// The columns that fields read, with their folded names.
    used: Vec<(usize, String)>,
    /// The columns up to the last that has a name.
    width: usize,
    /// How many fields a header names, which is most of them.
    needed: usize,
    /// A bit for the first and last letters of each name, which rules out most rows at little cost.
    outlines: [u32; 32],
    /// Whether a cell that starts with a digit shows that its record is no header.
    digit_is_data: bool,
}

impl Headings {
    /// `used` has the column of each field that has one, and the field's names.
    pub(super) fn new(columns: &[String], used: &[(usize, &[String])]) -> Self {
        let aliases = used
            .iter()
            .flat_map(|&(column, names)| names.iter().map(move |name| (name.as_str(), column)));
        let names = columns.iter().map(String::as_str).zip(0..).chain(aliases);
        let (mut outlines, mut digit_is_data, mut known) = ([0; 32], true, HashMap::new());
        for (name, column) in names {
            if let Some((first, last)) = outline(name.as_bytes()) {
                outlines[letter(first)] |= 1 << letter(last);
                digit_is_data &= !first.is_ascii_digit();
                known.insert(fold(name), column);
            }
        }
        let folded = |&(column, _): &(usize, _)| (column, fold(&columns[column]));
        Self {
            columns: known,
            used: used.iter().map(folded).collect(),
            width: named_width(columns),
            needed: used.len() / 2 + 1,
            outlines,
            digit_is_data,
        }
    }

    /// What kind of header a record is, if it is one. It takes two names, since one may be a value.
    #[inline]
    pub(super) fn recognise(&self, record: &[u8], syntax: Syntax) -> Option<Heading> {
        match record {
            [b'0'..=b'9', ..] | [b'"', b'0'..=b'9', ..] if self.digit_is_data => None,
            _ => self.look_into(record, syntax),
        }
    }

    fn look_into(&self, record: &[u8], syntax: Syntax) -> Option<Heading> {
        let record = record.strip_prefix("\u{feff}".as_bytes()).unwrap_or(record);
        let mut alike = 0;
        for (first, last) in record
            .split(|&it| it == syntax.delimiter)
            .filter_map(outline)
        {
            if self.digit_is_data && first.is_ascii_digit() {
                return None;
            }
            alike += (self.outlines[letter(first)] >> letter(last)) as usize & 1;
        }
        (alike >= self.needed.max(2)).then(|| self.compare(&cell_texts(record, syntax)))?
    }

    #[cold]
    fn compare(&self, cells: &[String]) -> Option<Heading> {
        let names = Vec::from_iter(cells.iter().map(|cell| fold(cell)));
        let means = |name: &String, (column, own): &(usize, String)| {
            name == own || self.columns.get(name) == Some(column)
        };
        let mut known = Vec::from_iter(names.iter().filter(|it| self.columns.contains_key(*it)));
        known.sort_unstable();
        known.dedup();
        let is_named = |used: &&(usize, String)| known.iter().any(|name| means(name, used));
        if known.len() < 2 || self.used.iter().filter(is_named).count() < self.needed {
            return None;
        }
        let stays = |used: &(usize, String)| names.get(used.0).is_some_and(|it| means(it, used));
        match named_width(cells) == self.width && self.used.iter().all(stays) {
            true => Some(Heading::Same),
            false => Some(Heading::Other),
        }
    }
}

/// The first and last bytes of a name, without what [`fold`] or unquoting would drop.
#[inline]
fn outline(name: &[u8]) -> Option<(u8, u8)> {
    let counts = |byte: &&u8| **byte > b'"' && !matches!(byte, b'_' | b'-');
    Some((*name.iter().find(counts)?, *name.iter().rfind(counts)?))
}

/// A number below 32 that does not depend on a letter's case.
#[inline]
fn letter(byte: u8) -> usize {
    usize::from(if byte.is_ascii() { byte & 31 } else { 0 })
}

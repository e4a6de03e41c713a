//! What a listing learns from the first records of a file of untyped rows: whether each column can be read.

use std::sync::Arc;

use super::members::Members;
use super::rows::RowReader;
use crate::source::notation::{Illegible, Kind, Legibility, excerpt};
use crate::source::row::Value;

/// The records that are looked into.
const FIRST_RECORDS: usize = 1000;

pub(super) struct Survey {
    reader: Arc<RowReader>,
    /// The index of each column that may reject a value, until it has had one that can be read.
    unread: Vec<(usize, Legibility)>,
    records: usize,
}

impl Survey {
    pub(super) fn new(reader: Arc<RowReader>) -> Self {
        let columns = reader.schema.columns().iter().enumerate();
        let strict = columns.filter(|(_, it)| !it.takes_any_text());
        let unread = Vec::from_iter(strict.map(|(at, _)| (at, Legibility::new(Kind::Text))));
        Self {
            reader,
            unread,
            records: 0,
        }
    }

    #[inline]
    fn is_open(&self) -> bool {
        !self.unread.is_empty() && self.records < FIRST_RECORDS
    }

    #[inline]
    pub(super) fn add(&mut self, record: &[u8], line: u64) {
        if self.is_open() {
            self.records += 1;
            self.look_into(record, line);
        }
    }

    fn look_into(&mut self, record: &[u8], line: u64) -> Option<()> {
        let members = Members::parse(str::from_utf8(record).ok()?).ok()?;
        for &(member, column) in &self.reader.shape(&members).ok()?.sources {
            let place = |index| self.unread.binary_search_by_key(&index, |it| it.0).ok();
            let Some(place) = column.and_then(place) else {
                continue;
            };
            let json = members.0[member].1;
            match self.reader.value(json, column) {
                Ok(Value::Null) => {}
                Ok(_) => drop(self.unread.remove(place)),
                Err(problem) => self.unread[place].1.add(json, line, Err(problem)),
            }
        }
        Some(())
    }

    /// Why the records so far cannot be read.
    pub(super) fn fault(&self) -> Option<Illegible> {
        let name = |index: usize| excerpt(self.reader.schema.columns()[index].name());
        let faulty = self.unread.iter().find(|(_, it)| it.has_fault());
        faulty.and_then(|(index, it)| it.fault(name(*index)))
    }

    /// Whether a later record could lift that.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_open() && self.fault().is_some()
    }
}

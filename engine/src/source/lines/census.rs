//! Inferring the columns of one JSON file, from blocks of its records in any order.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::members::{Json, Members, number};
use crate::BoxError;
use crate::source::RawRecords;
use crate::source::files::Tally;
use crate::source::infer::{self, Classes, Found, MAX_COLUMNS, TooManyColumns};
use crate::source::names::fold;
use crate::source::notation::iso_time;
use crate::source::row::Value;

#[derive(Default)]
pub(super) struct Census(Mutex<Seen>);

/// The members of some records. It takes no more once it has too many.
#[derive(Default)]
struct Seen {
    members: Vec<Member>,
    places: HashMap<String, usize>,
}

struct Member {
    found: Found,
    folded: String,
    /// The line on which it first was, and its place there.
    first: (u64, usize),
}

impl Tally for Census {
    fn add(&self, records: &RawRecords, _: &str) {
        let (mut seen, mut places) = (Seen::default(), Vec::new());
        for index in 0..records.count() {
            let record = str::from_utf8(records.bytes(index)).ok();
            let Some(members) = record.and_then(|it| Members::parse(it).ok()) else {
                continue;
            };
            let names = places
                .iter()
                .map(|&at: &usize| &*seen.members[at].found.name);
            if !members.names().eq(names) {
                places = seen
                    .place(&members, records.line(index))
                    .unwrap_or_default();
            }
            for (&at, (_, json)) in places.iter().zip(&members.0) {
                let classes = &mut seen.members[at].found.classes;
                *classes |= classes_of(json, classes.is_text());
            }
            if seen.is_full() {
                break;
            }
        }
        self.0.lock().join(seen);
    }
}

impl infer::Census for Census {
    fn columns(&self) -> Result<Vec<Found>, BoxError> {
        let seen = self.0.lock();
        if seen.is_full() {
            return Err(TooManyColumns.into());
        }
        let mut members = Vec::from_iter(&seen.members);
        members.sort_unstable_by_key(|it| it.first);
        Ok(members.into_iter().map(|it| it.found.clone()).collect())
    }
}

impl Seen {
    fn is_full(&self) -> bool {
        self.members.len() > MAX_COLUMNS
    }

    /// The place of each of a record's members, unless it has one twice and so is rejected.
    fn place(&mut self, members: &Members<'_>, line: u64) -> Option<Vec<usize>> {
        let mut names = Vec::from_iter(members.names());
        names.sort_unstable();
        if names.array_windows().any(|[one, other]| one == other) {
            return None;
        }
        let places = members.names().enumerate();
        let places = Vec::from_iter(places.map(|(at, name)| self.find(name, (line, at))));
        let mut alike = Vec::from_iter(places.iter().map(|&at| (&self.members[at].folded, at)));
        alike.sort_unstable();
        let twins = alike
            .array_windows()
            .filter(|[one, other]| one.0 == other.0);
        for at in Vec::from_iter(twins.map(|[one, _]| one.1)) {
            self.members[at].found.has_twin = true;
        }
        Some(places)
    }

    fn find(&mut self, name: &str, first: (u64, usize)) -> usize {
        if let Some(&place) = self.places.get(name) {
            return place;
        }
        self.places.insert(name.to_owned(), self.members.len());
        let found = Found {
            name: name.to_owned(),
            ..Found::default()
        };
        let folded = fold(name);
        self.members.push(Member {
            found,
            folded,
            first,
        });
        self.members.len() - 1
    }

    fn join(&mut self, other: Self) {
        for other in other.members {
            if self.is_full() {
                return;
            }
            let place = self.find(&other.found.name, other.first);
            let own = &mut self.members[place];
            own.first = own.first.min(other.first);
            own.found.join(other.found);
        }
    }
}

/// If its column `is_text` already, only an object or a list is news.
#[inline]
fn classes_of(json: &str, is_text: bool) -> Classes {
    if is_text && !json.starts_with(['{', '[']) {
        return Classes::NONE;
    }
    match Json::of(json) {
        Ok(Json::Null) | Err(_) => Classes::NONE,
        Ok(Json::Nested) => Classes::JSON,
        Ok(Json::Bool(truth)) => Classes::of(&Value::Bool(truth)),
        Ok(Json::Number) => Classes::of(&number(json)).as_number(),
        Ok(Json::String(text)) => iso_time(&text).map_or(Classes::TEXT, |it| Classes::of(&it)),
    }
}

//! Choosing jobs to list, count or delete.

use std::time::Duration;

use braidway_store::Selection;
use serde_json::Value;

use super::{Cursor, Order};
use crate::json::object;
use crate::{Error, JobId, JobRow, JobState};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 10_000;
const MAX_LIST: usize = 100_000;
const MAX_METADATA_VALUES: usize = 1_000;
const MAX_METADATA_DEPTH: usize = 10;

/// Which jobs to list, count or delete, and in what order.
///
/// A job must meet every condition. It meets a list, of up to 100,000 values, by having one of
/// them, so an empty list matches no job. Setting a condition again replaces it.
///
/// ```
/// use braidway::job::{Filter, Order};
/// use braidway::{Engine, JobState};
///
/// async fn print_failures(engine: &Engine) -> Result<(), braidway::Error> {
///     let mut filter = Filter::new()
///         .states([JobState::Discarded])
///         .metadata(serde_json::json!({ "tenant": "acme" }))
///         .order(Order::FinalizedAt)
///         .descending();
///     loop {
///         let page = engine.jobs(filter.clone()).await?;
///         page.jobs.iter().for_each(|job| println!("{}: {:?}", job.id, job.errors.last()));
///         let Some(cursor) = page.cursor else { return Ok(()) };
///         filter = filter.after(cursor);
///     }
/// }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Filter {
    selection: Selection,
    metadata: Option<Value>,
    limit: Option<u32>,
    all: bool,
    pub(super) timeout: Option<Duration>,
}

/// Some of the jobs that a [`Filter`] matches.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The jobs, in order. Fewer than the limit means that there were no more.
    pub jobs: Vec<JobRow>,
    /// The position of the last one, for [`Filter::after`]. An empty page has none.
    pub cursor: Option<Cursor>,
}

fn texts(values: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    values.into_iter().map(Into::into).collect()
}

impl Filter {
    /// No conditions yet: the first 100 jobs, by ascending id.
    pub fn new() -> Self {
        Self::default()
    }

    /// Like [`Self::new`], but says that every job is meant, so that
    /// [`delete_jobs`](crate::Engine::delete_jobs) accepts it without a condition.
    pub fn all() -> Self {
        Self {
            all: true,
            ..Self::default()
        }
    }

    /// Only jobs with one of these ids.
    pub fn ids(mut self, ids: impl IntoIterator<Item = JobId>) -> Self {
        self.selection.ids = Some(Vec::from_iter(ids));
        self
    }

    /// Only jobs of one of these kinds.
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selection.kinds = Some(texts(kinds));
        self
    }

    /// Only jobs in one of these queues.
    pub fn queues(mut self, queues: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selection.queues = Some(texts(queues));
        self
    }

    /// Only jobs in one of these states.
    pub fn states(mut self, states: impl IntoIterator<Item = JobState>) -> Self {
        let kept = self.selection.states.insert(Vec::new());
        for state in states {
            if !kept.contains(&state) {
                kept.push(state);
            }
        }
        self
    }

    /// Only jobs with one of these priorities.
    pub fn priorities(mut self, priorities: impl IntoIterator<Item = u8>) -> Self {
        self.selection.priorities = Some(Vec::from_iter(priorities));
        self
    }

    /// Only jobs with at least one of these tags.
    pub fn any_tag(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selection.any_tag = Some(texts(tags));
        self
    }

    /// Only jobs with every one of these tags. An empty list is no condition.
    pub fn all_tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selection.all_tags = texts(tags);
        self
    }

    /// Only jobs whose metadata contains this JSON object, of up to 1,000 values and 10 levels.
    ///
    /// An object contains another if it has each of its members, with a value that contains that
    /// member's. An array contains another if each of the other's items is contained in one of its
    /// own. Any other value contains only its equal. This is PostgreSQL's `@>`, on both databases.
    pub fn metadata(mut self, object: impl Into<Value>) -> Self {
        self.metadata = Some(object.into());
        self
    }

    /// Sets what to sort by, the id by default.
    pub fn order(mut self, order: Order) -> Self {
        self.selection.order = order;
        self
    }

    /// Puts the greatest first.
    pub fn descending(mut self) -> Self {
        self.selection.descending = true;
        self
    }

    /// Only jobs that come after a [`Page`] in the same order.
    pub fn after(mut self, cursor: Cursor) -> Self {
        self.selection.after = Some(cursor);
        self
    }

    /// Sets the most jobs to list or delete, from 1 to 10,000. The default is 100.
    pub fn limit(mut self, jobs: u32) -> Self {
        self.limit = Some(jobs);
        self
    }

    /// Reads only what a line of a listing needs, so that a page is small whatever its jobs hold.
    ///
    /// Each row then has the first 256 characters of its `args`, which need not be valid JSON, and
    /// empty `metadata`. Of its `errors` it has the last, cut likewise and without a trace.
    pub fn abridged(mut self) -> Self {
        self.selection.abridged = true;
        self
    }

    /// Gives up a list after this long, in the database too, with
    /// [`DatabaseError::TimedOut`](crate::DatabaseError::TimedOut). By default there is no limit,
    /// and there is none in the caller's transaction, which an interruption could end.
    ///
    /// Set it if people choose the conditions. Tags have no index, nor has metadata on SQLite, so
    /// a search for a rare one reads every job that meets the other conditions.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Whether it has a condition, or was meant to have none.
    pub(super) fn is_deliberate(&self) -> bool {
        let bare = Selection {
            order: self.selection.order,
            descending: self.selection.descending,
            after: self.selection.after.clone(),
            abridged: self.selection.abridged,
            ..Selection::default()
        };
        let metadata = self.metadata.as_ref();
        let by_metadata =
            metadata.is_some_and(|json| json.as_object().is_none_or(|o| !o.is_empty()));
        self.all || by_metadata || self.selection != bare
    }

    /// The selection and its limit, if they are allowed.
    pub(super) fn check(self) -> Result<(Selection, u32), Error> {
        let mut selection = self.selection;
        let limit = check_limit(self.limit.unwrap_or(DEFAULT_LIMIT))?;
        check_lists(&selection)?;
        if let Some(json) = self.metadata {
            let what = "the metadata to filter by";
            if !fits(&json, MAX_METADATA_DEPTH, &mut (MAX_METADATA_VALUES + 1)) {
                return Err(Error::invalid(
                    what,
                    "must be within 1,000 values and 10 levels",
                ));
            }
            selection.metadata = object(what, json)?;
        }
        let order = selection.order;
        if order == Order::FinalizedAt && !selection.is_of_final_states() {
            let problem = "needs a filter of final states: cancelled, completed or discarded";
            return Err(Error::invalid("the order FinalizedAt", problem));
        }
        if let Some(other) = selection
            .after
            .as_ref()
            .map(Cursor::order)
            .filter(|&o| o != order)
        {
            let problem = format!(
                "is of a list in the order {other:?}, not {order:?}; start again without it"
            );
            return Err(Error::invalid("the cursor", problem));
        }
        Ok((selection, limit))
    }
}

pub(crate) fn check_limit(limit: u32) -> Result<u32, Error> {
    match limit {
        1..=MAX_LIMIT => Ok(limit),
        _ => Err(Error::invalid(
            format!("the limit of {limit} rows"),
            "must be from 1 to 10,000",
        )),
    }
}

fn check_lists(selection: &Selection) -> Result<(), Error> {
    let texts = [&selection.kinds, &selection.queues, &selection.any_tag];
    let texts = texts.into_iter().flatten().chain([&selection.all_tags]);
    if let Some(text) = texts.clone().flatten().find(|text| text.contains('\0')) {
        let problem = "has a NUL character, which no kind, queue or tag can have";
        return Err(Error::invalid(
            format!("the filter's value {text:?}"),
            problem,
        ));
    }
    let mut lengths = texts
        .map(Vec::len)
        .chain(selection.ids.as_ref().map(Vec::len))
        .chain(selection.priorities.as_ref().map(Vec::len));
    match lengths.find(|&length| length > MAX_LIST) {
        Some(length) => Err(Error::invalid(
            format!("the filter's list of {length} values"),
            "is over the limit of 100,000; split it",
        )),
        None => Ok(()),
    }
}

/// Whether `json` nests at most `depth` levels, and has no more values than `room`, which they use.
fn fits(json: &Value, depth: usize, room: &mut usize) -> bool {
    let Some(left) = room.checked_sub(1) else {
        return false;
    };
    *room = left;
    match json {
        Value::Array(items) => depth > 0 && items.iter().all(|item| fits(item, depth - 1, room)),
        Value::Object(map) => depth > 0 && map.values().all(|item| fits(item, depth - 1, room)),
        _ => true,
    }
}

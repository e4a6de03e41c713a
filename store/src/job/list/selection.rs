//! Which jobs a statement is about, and in what order.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::arguments::{Argument, Arguments};
use crate::dialect::Dialect;
use crate::json::from_stored_json;
use crate::{Cursor, JobId, JobRow, JobState, Order};

/// Conditions on jobs, all of which must hold, and an order. A job must have one of a list's
/// values, so an empty list selects nothing, while `None` is no condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The ids.
    pub ids: Option<Vec<JobId>>,
    /// The kinds.
    pub kinds: Option<Vec<String>>,
    /// The queues.
    pub queues: Option<Vec<String>>,
    /// The states.
    pub states: Option<Vec<JobState>>,
    /// The priorities.
    pub priorities: Option<Vec<u8>>,
    /// Tags of which a job must have one.
    pub any_tag: Option<Vec<String>>,
    /// Tags that a job must all have.
    pub all_tags: Vec<String>,
    /// What a job's metadata must contain, as PostgreSQL's `@>` defines it.
    pub metadata: Map<String, Value>,
    /// What to sort by.
    pub order: Order,
    /// Whether the greatest comes first.
    pub descending: bool,
    /// The cursor, in this order, that jobs must come after.
    pub after: Option<Cursor>,
    /// Whether to read no metadata, and only 256 characters of the arguments and of the last error.
    pub abridged: bool,
}

#[derive(Clone, Copy)]
enum TimeColumn {
    Attempted,
    Finalized,
    Scheduled,
}

impl TimeColumn {
    fn name(self) -> &'static str {
        match self {
            Self::Attempted => "job.attempted_at",
            Self::Finalized => "job.finalized_at",
            Self::Scheduled => "job.scheduled_at",
        }
    }
}

impl Selection {
    /// Whether only jobs in a final state can be selected.
    pub fn is_of_final_states(&self) -> bool {
        let states = self.states.as_ref();
        states.is_some_and(|states| states.iter().all(|state| state.is_final()))
    }

    /// The cursor of `job` in this order.
    pub fn cursor(&self, job: &JobRow) -> Cursor {
        Cursor::new(job, self.order, self.time_of(job))
    }

    fn column(&self) -> Option<TimeColumn> {
        let first_state = self.states.as_ref().and_then(|states| states.first());
        Some(match (self.order, first_state) {
            (Order::Id, _) => return None,
            (Order::FinalizedAt, _) => TimeColumn::Finalized,
            (Order::Time, Some(JobState::Running)) => TimeColumn::Attempted,
            (Order::Time, Some(state)) if state.is_final() => TimeColumn::Finalized,
            (Order::Time | Order::ScheduledAt, _) => TimeColumn::Scheduled,
        })
    }

    fn time_of(&self, job: &JobRow) -> Option<Timestamp> {
        match self.column()? {
            TimeColumn::Attempted => job.attempted_at,
            TimeColumn::Finalized => job.finalized_at,
            TimeColumn::Scheduled => Some(job.scheduled_at),
        }
    }

    /// Allowing for nulls where there can be none would keep the statement off its index.
    fn nullable(&self, column: TimeColumn) -> bool {
        match column {
            TimeColumn::Attempted => true,
            TimeColumn::Finalized => !self.is_of_final_states(),
            TimeColumn::Scheduled => false,
        }
    }

    /// A wider selection that an index gives in this order, if there is one.
    pub(super) fn path(&self) -> Option<Self> {
        let states = match (self.column(), self.states.as_deref()) {
            (None, _) => None,
            (Some(TimeColumn::Finalized), Some(&[state])) => Some(vec![state]),
            _ => return None,
        };
        Some(Self {
            states,
            order: self.order,
            descending: self.descending,
            after: self.after.clone(),
            ..Self::default()
        })
    }

    /// Puts rows in the order that [`Self::order_by`] gives.
    pub(super) fn sort(&self, jobs: &mut [JobRow]) {
        jobs.sort_unstable_by_key(|job| (self.time_of(job).is_none(), self.time_of(job), job.id));
        if self.descending {
            jobs.reverse();
        }
    }

    pub(super) fn order_by(&self, dialect: &Dialect) -> String {
        let (way, nulls) = match self.descending {
            false => ("ASC", "NULLS LAST"),
            true => ("DESC", "NULLS FIRST"),
        };
        let time = match self.column() {
            None => String::new(),
            Some(TimeColumn::Scheduled) => format!("{} {way},", dialect.schedule_order()),
            Some(column) if self.nullable(column) => format!("{} {way} {nulls},", column.name()),
            Some(column) => format!("{} {way},", column.name()),
        };
        format!("ORDER BY {time} job.id {way}")
    }

    /// What a statement selects, for [`Self::finish`].
    pub(super) fn columns(&self, dialect: &Dialect) -> &'static str {
        match self.abridged {
            true => dialect.abridged_job_columns(),
            false => dialect.job_columns(),
        }
    }

    /// Makes rows that were read with [`Self::columns`] into the result.
    pub(super) fn finish(&self, mut jobs: Vec<JobRow>) -> Vec<JobRow> {
        for job in jobs.iter_mut().filter(|_| self.abridged) {
            job.args = from_stored_json(Some(&job.args));
        }
        jobs
    }

    /// What a statement selects from.
    pub(super) fn table(&self, dialect: &Dialect) -> String {
        let schema = &dialect.schema;
        let way = self.ids.as_ref().map_or("", |_| dialect.by_id());
        format!("{schema}.river_job AS job {way}")
    }

    pub(super) fn condition(&self, dialect: &Dialect, arguments: &mut Arguments) -> String {
        let texts = |list: &Option<Vec<String>>| list.clone().map(Argument::Texts);
        let ids = self.ids.as_ref().map(|ids| ids.iter().map(|id| id.0));
        let priorities = self.priorities.as_ref();
        let priorities = priorities.map(|list| list.iter().copied().map(i64::from));
        let lists = [
            ("id", ids.map(Vec::from_iter).map(Argument::Integers)),
            ("kind", texts(&self.kinds)),
            ("queue", texts(&self.queues)),
            (
                "priority",
                priorities.map(Vec::from_iter).map(Argument::Integers),
            ),
        ];

        let mut terms = vec!["TRUE".to_owned()];
        for (column, list) in lists {
            let test = list.map(|list| dialect.in_list(&arguments.add(list)));
            terms.extend(test.map(|test| format!("job.{column} {test}")));
        }
        if let Some(states) = &self.states {
            // Literals, so that a generic plan can use the indexes.
            let labels = Vec::from_iter(states.iter().map(|state| format!("'{state}'")));
            terms.push(match labels.is_empty() {
                true => "FALSE".to_owned(),
                false => format!("job.state IN ({})", labels.join(", ")),
            });
        }
        if self.is_of_final_states() && matches!(self.column(), Some(TimeColumn::Finalized)) {
            // True of every such job, but the partial index applies only if it is said.
            terms.push("job.finalized_at IS NOT NULL".to_owned());
        }
        terms.extend(texts(&self.any_tag).map(|tags| dialect.has_any_tag(&arguments.add(tags))));
        if !self.all_tags.is_empty() {
            let tags = Argument::Texts(self.all_tags.clone());
            terms.push(dialect.has_all_tags(&arguments.add(tags)));
        }
        if !self.metadata.is_empty() {
            terms.push(dialect.contains(&self.metadata, arguments));
        }
        if let Some(cursor) = &self.after {
            terms.push(self.comes_after(cursor, arguments));
        }
        terms.join(" AND ")
    }

    fn comes_after(&self, cursor: &Cursor, arguments: &mut Arguments) -> String {
        let beyond = if self.descending { "<" } else { ">" };
        let id = arguments.add(Argument::Integer(cursor.id()));
        let by_id = format!("job.id {beyond} {id}");
        let Some(column) = self.column() else {
            return by_id;
        };
        let (nullable, column) = (self.nullable(column), column.name());
        let Some(time) = cursor.time(nullable) else {
            return match self.descending {
                false => format!("({column} IS NULL AND {by_id})"),
                true => format!("({column} IS NOT NULL OR {by_id})"),
            };
        };
        let [least, greatest] =
            [Argument::LeastTime(time), Argument::Time(time)].map(|time| arguments.add(time));
        let (near, far) = match self.descending {
            false => (least, greatest),
            true => (greatest, least),
        };
        let by_time = format!("{column} {beyond}= {near} AND ({column} {beyond} {far} OR {by_id})");
        match nullable && !self.descending {
            true => format!("({column} IS NULL OR {by_time})"),
            false => by_time,
        }
    }
}

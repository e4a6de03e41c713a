//! The rows and SQL of Braidway, on PostgreSQL and SQLite.
//!
//! A [`Store`] lends [`Session`]s, and a session gives a view of each subject, whose methods are
//! the domain's verbs: `session.jobs().insert(..)`, `session.attempts().claim(..)`. A verb means
//! the same on both databases. Each subject has a folder with its rows, its verbs and its
//! statements, above `connection` and `dialect`, which know no subject.
//!
//! From the lowest, the subjects are `notification`, `process`, `job`, `queue`, `table`, `inbox`, `run`,
//! `layout`, `keyset`, `workflow`, `limit`, `attempt`, `maintenance` and `inspect`. Each calls only those before it.
//!
//! This crate is the storage layer of `braidway`, which re-exports what applications need.

#[cfg(not(any(feature = "postgres", feature = "sqlite")))]
compile_error!("enable the feature `postgres`, `sqlite` or both");

/// Declares an enum of the types of the same name in the modules `postgres` and `sqlite`.
macro_rules! per_database {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident $(<$lifetime:lifetime>)?) => {
        $(#[$attribute])*
        $visibility enum $name $(<$lifetime>)? {
            #[cfg(feature = "postgres")]
            Postgres(postgres::$name $(<$lifetime>)?),
            #[cfg(feature = "sqlite")]
            Sqlite(sqlite::$name $(<$lifetime>)?),
        }

        #[cfg(feature = "postgres")]
        impl $(<$lifetime>)? From<postgres::$name $(<$lifetime>)?> for $name $(<$lifetime>)? {
            fn from(inner: postgres::$name $(<$lifetime>)?) -> Self {
                Self::Postgres(inner)
            }
        }

        #[cfg(feature = "sqlite")]
        impl $(<$lifetime>)? From<sqlite::$name $(<$lifetime>)?> for $name $(<$lifetime>)? {
            fn from(inner: sqlite::$name $(<$lifetime>)?) -> Self {
                Self::Sqlite(inner)
            }
        }
    };
}

/// Evaluates `$body` with the contents of whichever database's variant `$value` holds.
macro_rules! on_database {
    ($value:expr, $enum:ident($($inner:pat),+) => $body:expr) => {
        match $value {
            #[cfg(feature = "postgres")]
            $enum::Postgres($($inner),+) => $body,
            #[cfg(feature = "sqlite")]
            $enum::Sqlite($($inner),+) => $body,
        }
    };
}

/// Calls `$function` of the module `postgres` or `sqlite`, with the connection of `$session` first.
macro_rules! by_database {
    ($session:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match &mut $session.conn {
            #[cfg(feature = "postgres")]
            crate::connection::Conn::Postgres(conn) => {
                postgres::$function(conn, $($argument),*).await.map_err(crate::Error::from)
            }
            #[cfg(feature = "sqlite")]
            crate::connection::Conn::Sqlite(conn) => {
                sqlite::$function(conn, $($argument),*).await.map_err(crate::Error::from)
            }
        }
    };
}

/// Declares the view that has one subject's verbs, and the method by which a session gives it.
///
/// A verb takes its view by value, so that its future borrows only the session.
macro_rules! view {
    ($(#[$doc:meta])+ $name:ident, $method:ident) => {
        $(#[$doc])+
        #[derive(Debug)]
        pub struct $name<'s, 'c> {
            pub(crate) session: &'s mut crate::Session<'c>,
        }

        impl $name<'_, '_> {
            pub(crate) fn dialect(&self) -> crate::dialect::Dialect {
                self.session.dialect()
            }

            pub(crate) fn query(&mut self, sql: &str) -> crate::Query<'_> {
                self.session.query(sql)
            }
        }

        impl<'c> crate::Session<'c> {
            $(#[$doc])+
            pub fn $method(&mut self) -> $name<'_, 'c> {
                $name { session: self }
            }
        }
    };
}

mod attempt;
mod connection;
mod diagnostic;
mod dialect;
mod error;
mod id;
mod inbox;
mod inspect;
mod job;
mod json;
mod keyset;
mod layout;
mod limit;
mod maintenance;
mod notification;
mod process;
mod queue;
mod random;
mod run;
mod scratch;
mod table;
mod walk;
mod workflow;

pub use braidway_migrations as migrations;

pub use self::connection::{
    Connection, Database, Outstanding, OutstandingWork, Parameter, Query, Row, Transaction,
};
pub use self::error::Error;
pub use self::id::{JobId, RunId};
pub use self::inspect::{
    Bucket, Count, Leader, Liveness, ProcessInfo, QueueStats, Throughput, Unserved,
};
pub use self::job::{
    AttemptError, Cursor, CursorError, Due, Inserted, JobCount, JobRow, JobState, JobStates,
    NewJob, Order,
};
pub use self::limit::Limit;
pub use self::queue::QueueRow;
pub use self::run::{Account, Backlog, PartKind, Reject, RejectPage, RunState};
pub use self::scratch::Scratch;
pub use self::workflow::{Awaited, Record, RecordKind, Wait};

// What only the crates above this one use.
#[doc(hidden)]
pub use self::{
    attempt::{
        Attempts, Bookmark, Fence, Pick, Rank, Recovery, Removal, Settlement, Supply, Taken,
        Taking, Transition, UNBEGUN,
    },
    connection::{Access, Session, Store},
    diagnostic::explain,
    id::WorkerId,
    inbox::Inboxes,
    inspect::{Inspection, Snapshot, SnapshotHolder, Stuck},
    job::{Jobs, MAX_DELAY, SCHEDULE_AHEAD, Selection},
    keyset::{Horizon, Key, Keyed, NamedValues, PageRow, Pager, Shape, Value as ColumnValue},
    layout::{Layout, TableColumn},
    limit::{Limits, QueueLimits},
    maintenance::{
        Cleanable, IndexChange, Maintenance, PeriodicCursor, Rescue, Term, UNIQUE_UNTIL,
    },
    notification::{Listener, MAX_NOTIFICATION_AGE, Notification},
    process::{Death, LockFile, LockState, Locks, Process, ProcessRow, Processes, new_engine_id},
    queue::Queues,
    run::{
        CellBytes, CellKind, CellRow, CellWrites, Change, Changes, Chunks, Claim, ClaimedChunk,
        ClaimedGroup, ClockRow, Counts, Extent, GroupStatus, KEY_GROUPS, KeyGroup, ListedCell,
        Lookup, Marking, Misfit, Move, NewRun, NewSplit, OpenSplit, Outlook, Part, RejectCursor,
        Rejects, Replacing, RunRow, RunStatus, Runs, ShuffleRow, Sinks, SplitRow, Splits, StageRow,
        StageStatus, Stages, StoredReject, Tally, Terms,
    },
    table::{Blame, DataType, Rows, Tables, UnfitRow, Upsert},
    walk::count_some_none,
    workflow::{
        COMPENSATED, ChildOutcomes, ChildRow, NewWait, RecordOwner, StepOrder, WaitProgress,
        WaitStatus, Workflows,
    },
};

//! The rows and SQL of Braidway, on PostgreSQL and SQLite.
//!
//! A [`Store`] hands out [`Session`]s, and a session's methods are the domain's verbs: insert,
//! claim, settle, recover, record. A verb means the same on both databases. Statements that differ
//! live in the module of their database; those that do not are written once.
//!
//! This crate is the storage layer of `braidway`, which re-exports what applications need.

#[cfg(not(any(feature = "postgres", feature = "sqlite")))]
compile_error!("enable the feature `postgres`, `sqlite` or both");

/// Declares an enum of the types of the same name in `postgres` and `sqlite`.
macro_rules! per_database {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident $(<$lifetime:lifetime>)?) => {
        $(#[$attribute])*
        $visibility enum $name $(<$lifetime>)? {
            #[cfg(feature = "postgres")]
            Postgres(crate::postgres::$name $(<$lifetime>)?),
            #[cfg(feature = "sqlite")]
            Sqlite(crate::sqlite::$name $(<$lifetime>)?),
        }

        #[cfg(feature = "postgres")]
        impl $(<$lifetime>)? From<crate::postgres::$name $(<$lifetime>)?> for $name $(<$lifetime>)? {
            fn from(inner: crate::postgres::$name $(<$lifetime>)?) -> Self {
                Self::Postgres(inner)
            }
        }

        #[cfg(feature = "sqlite")]
        impl $(<$lifetime>)? From<crate::sqlite::$name $(<$lifetime>)?> for $name $(<$lifetime>)? {
            fn from(inner: crate::sqlite::$name $(<$lifetime>)?) -> Self {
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

mod account;
mod aftermath;
mod aggregate;
mod batch;
mod child;
mod claim;
mod class;
mod compensation;
mod database;
mod diagnostic;
mod error;
mod file;
mod generation;
mod guards;
mod inbox;
mod insert;
mod inspect;
mod job;
mod keyset;
mod limit;
mod listener;
mod lock_file;
mod maintenance;
mod manage;
mod notification;
mod outstanding;
mod parameter;
#[cfg(feature = "postgres")]
mod postgres;
mod process;
mod query;
mod queue;
mod record;
mod rehearsal;
mod run;
mod savepoint;
mod scratch;
mod session;
mod signal;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod table;
mod transaction;
mod unbegun;
mod wait;
mod watch;

pub use account::Account;
pub use aggregate::States;
pub use batch::{Pick, Rank, Supply, Taken, Taking};
pub use braidway_migrations as migrations;
pub use child::{Brood, ChildRow};
pub use claim::Bookmark;
pub use compensation::{COMPENSATED, Place};
pub use database::Database;
pub use diagnostic::explain;
pub use error::Error;
pub use file::Extent;
pub use insert::{Due, Inserted, NewJob};
pub use inspect::{
    Bucket, Count, Leader, Liveness, ProcessInfo, QueueStats, Snapshot, SnapshotHolder, Stuck,
    Throughput,
};
pub use job::{AttemptError, JobId, JobRow, JobState, JobStates};
pub use keyset::{Key, Keyed};
pub use limit::{Limit, LimitedClaim, QueueLimits};
pub use listener::Listener;
pub use lock_file::{LockFile, LockState, Locks};
pub use maintenance::{
    IndexChange, Litter, MAX_NOTIFICATION_AGE, PeriodicCursor, Rescue, Term, UNIQUE_UNTIL,
};
pub use manage::{Cursor, CursorError, JobCount, Order, QueueRow, Selection, Unserved};
pub use notification::Notification;
pub use outstanding::{Outstanding, OutstandingWork};
pub use parameter::Parameter;
pub use process::{Death, Process, ProcessRow, Recovery, new_engine_id};
pub use query::{Query, Row};
pub use queue::{Fence, MAX_DELAY, Removal, SCHEDULE_AHEAD, Settlement, Transition};
pub use record::{Holder, Record, RecordKind};
pub use run::{
    Backlog, Change, Changes, Claim, ClaimedChunk, Counts, EdgeStanding, Lookup, Marking, Move,
    NewRun, NewSplit, Part, PartCounts, PartKind, Reject, RejectCursor, RejectPage, RunId, RunRow,
    RunState, SplitRow, Standing as RunStanding, StoredReject, Tally, Terms, WorkerId,
};
pub use scratch::Scratch;
pub use session::Session;
pub use store::{Access, Store};
pub use table::{Blame, RefusedRow, Replacing, Rows, Staging, UnfitRow, Upsert};
pub use transaction::{Connection, Transaction};
pub use unbegun::UNBEGUN;
pub use wait::{Awaited, NewWait, Prospect, Standing, Wait};
pub use watch::Outlook;

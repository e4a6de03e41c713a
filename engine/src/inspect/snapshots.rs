//! When a snapshot is old, and how to be rid of it.

use std::time::Duration;

use braidway_store::{Snapshot, SnapshotHolder};

use super::Severity;
use super::finding::{Fault, roughly};

/// Where a snapshot's time is unknown, this many transactions count as a second.
const TRANSACTIONS_PER_SECOND: u64 = 100;

/// Eight times the size at which SQLite folds its log into the file.
const LOG_BYTES: u64 = 32 << 20;

pub(super) fn fault(snapshot: &Snapshot, patience: Duration) -> Option<Fault> {
    let (by, name, details, age, transactions) = match snapshot {
        Snapshot::Log(bytes) => return (*bytes >= LOG_BYTES).then(|| growing_log(*bytes)),
        Snapshot::Open {
            by,
            name,
            details,
            age,
            transactions,
        } => (by, name, details, *age, transactions),
    };
    if age.unwrap_or(Duration::from_secs(transactions / TRANSACTIONS_PER_SECOND)) < patience {
        return None;
    }
    let literal = format!("'{}'", name.replace('\'', "''"));
    let (holder, mut remedy) = match by {
        SnapshotHolder::Session => (
            format!("server process {name}"),
            format!("end its transaction, or else `SELECT pg_terminate_backend({name})`"),
        ),
        SnapshotHolder::Prepared => (
            format!("prepared transaction {name:?}"),
            format!(
                "in its database, `COMMIT PREPARED {literal}` or `ROLLBACK PREPARED {literal}`"
            ),
        ),
        SnapshotHolder::Slot => (
            format!("replication slot {name:?}"),
            format!(
                "end the long query on its standby, or if the standby is gone for good, \
                 `SELECT pg_drop_replication_slot({literal})`"
            ),
        ),
    };
    if *by == SnapshotHolder::Session && age.is_none() {
        remedy += "; a role sees when another's transaction began only with `pg_read_all_stats`";
    }
    let time = age.map(|age| format!("{} and ", roughly(age)));
    let seen = format!(
        "{holder} ({details}) has held back vacuum for {}{transactions} transactions, \
         so dead rows pile up and slow the queues",
        time.unwrap_or_default()
    );
    Some((Severity::Problem, seen, remedy))
}

fn growing_log(bytes: u64) -> Fault {
    let seen = format!(
        "a reader has kept {} MiB of the write-ahead log from being folded into the database, \
         and the log grows for as long as it stays",
        bytes >> 20
    );
    let remedy = "find the programs that have the database's file open, with `lsof` or `fuser`, \
                  and end the open read transaction; the next write then folds the log";
    (Severity::Problem, seen, remedy.to_owned())
}

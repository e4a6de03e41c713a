//! What keeps a database from forgetting old versions of rows.

use std::time::Duration;

use super::Inspection;
use crate::Error;
use crate::dialect::Vendor;

/// Sessions of this database, standbys, and writers anywhere: a transaction that has written holds
/// back every snapshot in the cluster. Any role sees their process and transaction ids, but only
/// some see when they began.
const HOLDERS: &str = "
    SELECT 'session', pid::text,
           concat_ws(', ', 'role ' || usename, 'database ' || datname,
                     'application ' || nullif(application_name, ''), state),
           extract(epoch FROM clock_timestamp() - xact_start)::float8,
           greatest(age(backend_xid), age(backend_xmin))::int8
    FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
      AND backend_type IS DISTINCT FROM 'autovacuum worker'
      AND (backend_xid IS NOT NULL
           OR backend_xmin IS NOT NULL AND coalesce(datname = current_database(), true))
    UNION ALL
    SELECT 'prepared', gid, concat('role ', owner, ', database ', database),
           extract(epoch FROM clock_timestamp() - prepared)::float8, age(transaction)
    FROM pg_prepared_xacts
    UNION ALL
    SELECT 'slot', slot_name::text, CASE WHEN active THEN 'in use' ELSE 'not in use' END,
           NULL, age(xmin)
    FROM pg_replication_slots WHERE xmin IS NOT NULL
    ORDER BY 5 DESC, 4 DESC NULLS LAST";

/// Something that holds an old snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Snapshot {
    /// On PostgreSQL, it holds back vacuum.
    Open {
        /// What it is.
        by: SnapshotHolder,
        /// Its process id, or its name.
        name: String,
        /// What else is known of it.
        details: String,
        /// How long it has been open, if that is recorded and this role may see it.
        age: Option<Duration>,
        /// How many transactions have begun writing since its snapshot.
        transactions: u64,
    },
    /// On SQLite, a reader has kept this many bytes of the write-ahead log out of the file.
    Log(u64),
}

/// What can hold back PostgreSQL's vacuum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotHolder {
    /// A connection, which may be a standby's.
    Session,
    /// A prepared transaction.
    Prepared,
    /// A replication slot.
    Slot,
}

impl Inspection<'_, '_> {
    /// Whatever holds a snapshot, oldest first. On SQLite, call it outside any transaction.
    pub async fn snapshots(mut self) -> Result<Vec<Snapshot>, Error> {
        match self.session.vendor() {
            Vendor::Postgres => self.snapshot_holders().await,
            Vendor::Sqlite => Ok(vec![Snapshot::Log(self.unfolded_log().await?)]),
        }
    }

    async fn snapshot_holders(&mut self) -> Result<Vec<Snapshot>, Error> {
        let open = |(by, name, details, age, transactions): (String, _, _, Option<f64>, i64)| {
            Snapshot::Open {
                by: match &*by {
                    "session" => SnapshotHolder::Session,
                    "prepared" => SnapshotHolder::Prepared,
                    _ => SnapshotHolder::Slot,
                },
                name,
                details,
                age: age.map(|age| Duration::try_from_secs_f64(age).unwrap_or_default()),
                transactions: transactions.max(0) as u64,
            }
        };
        let rows = self.query(HOLDERS).fetch().await?;
        Ok(rows.into_iter().map(open).collect())
    }

    /// The log's size would not do: it stays large after the reader has gone. An SQLite before 3.51
    /// takes `NOOP` for a passive checkpoint, which changes no data and waits for nobody.
    async fn unfolded_log(&mut self) -> Result<u64, Error> {
        let log = self.query("PRAGMA wal_checkpoint(NOOP)").fetch().await?;
        let (_, pages, folded): (i64, i64, i64) = log[0];
        let size: Vec<(i64,)> = self.query("PRAGMA page_size").fetch().await?;
        Ok(((pages - folded) * size[0].0).max(0) as u64)
    }
}

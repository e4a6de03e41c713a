//! Trying part of a transaction, to learn whether the database takes it.
//!
//! These savepoints are statements and not guards, so that the transaction can be lent out whole
//! while one is open.

use crate::dialect::Vendor;
use crate::{Error, Session};

pub(crate) const MARK: &str = "SAVEPOINT braidway_mark";
pub(crate) const KEEP: &str = "RELEASE braidway_mark";

impl Session<'_> {
    /// Opens a savepoint, which [`Self::keep_marked`] or [`Self::undo_marked`] must end.
    pub async fn mark(&mut self) -> Result<(), Error> {
        self.query(MARK).execute().await.map(drop)
    }

    /// Keeps what was written since [`Self::mark`].
    pub async fn keep_marked(&mut self) -> Result<(), Error> {
        self.query(KEEP).execute().await.map(drop)
    }

    /// Undoes what was written since [`Self::mark`], and any error in it.
    ///
    /// Returns `false` if SQLite has undone the whole transaction, as it does for `RAISE(ROLLBACK)`.
    /// Nothing more may then be written in it.
    pub async fn undo_marked(&mut self) -> Result<bool, Error> {
        match self.query("ROLLBACK TO braidway_mark").execute().await {
            Err(error) if error.to_string().starts_with("no such savepoint") => Ok(false),
            Err(error) => Err(error),
            Ok(_) => self.keep_marked().await.map(|()| true),
        }
    }

    /// The rows that break a foreign key, in tables that have a deferred one. On SQLite this reads
    /// those tables whole. PostgreSQL tracks them itself, and gives 0.
    pub async fn dangling_references(&mut self) -> Result<u64, Error> {
        if self.vendor() == Vendor::Postgres {
            return Ok(0);
        }
        let sql = "SELECT coalesce(sum((SELECT count(*) FROM pragma_foreign_key_check(t.name))), 0)
                           FROM sqlite_schema AS t WHERE t.type = 'table' AND t.sql LIKE '%deferred%'";
        let rows: Vec<(i64,)> = self.query(sql).fetch().await?;
        Ok(rows[0].0 as u64)
    }

    /// Fails if a deferred constraint would fail the commit, given the number of
    /// [`Self::dangling_references`] before the transaction wrote anything.
    pub async fn check_deferred(&mut self, dangling: u64) -> Result<(), Error> {
        if self.vendor() == Vendor::Postgres {
            self.query("SET CONSTRAINTS ALL IMMEDIATE")
                .execute()
                .await?;
            self.query("SET CONSTRAINTS ALL DEFERRED").execute().await?;
        }
        if self.dangling_references().await? > dangling {
            return Err(Error::DanglingReference);
        }
        Ok(())
    }
}

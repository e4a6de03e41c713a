//! Rebuilding indexes on PostgreSQL, without blocking writers.

use super::Maintenance;
use crate::Error;
use crate::dialect::Vendor;

/// A statement that may wait long for other transactions, and that another session can interrupt.
#[derive(Clone, Debug)]
pub struct IndexChange {
    /// Opens the statement, so that it can be found among the server's. A process id would not do
    /// behind a pooler.
    tag: String,
    statement: String,
}

impl IndexChange {
    fn new(verb: &str, quoted_index: &str) -> Self {
        Self {
            tag: format!("/* braidway {:016x} */", fastrand::u64(..)),
            statement: format!("{verb} {quoted_index}"),
        }
    }
}

impl Maintenance<'_, '_> {
    /// The change that rebuilds `index`. There is none if the index is missing, or on SQLite.
    pub async fn rebuilding(mut self, index: &str) -> Result<Option<IndexChange>, Error> {
        let mut found = self.indexes("relname = $1", index).await?;
        let rebuild = |index: String| IndexChange::new("REINDEX INDEX CONCURRENTLY", &index);
        Ok(found.pop().map(rebuild))
    }

    /// The changes that drop what unfinished rebuilds of `index` have left.
    pub async fn leftovers(mut self, index: &str) -> Result<Vec<IndexChange>, Error> {
        // The server cuts a long name short to make room for the suffix.
        let condition =
            "relname ~ '_cc(new|old)[0-9]*$' AND regexp_replace(relname, '_cc(new|old)[0-9]*$', '')
            = left($1, 63 - length(substring(relname FROM '_cc[a-z]{3}[0-9]*$')))";
        let found = self.indexes(condition, index).await?;
        let remove = |index: &String| IndexChange::new("DROP INDEX CONCURRENTLY IF EXISTS", index);
        Ok(found.iter().map(remove).collect())
    }

    /// Makes a change. Call it outside any transaction.
    pub async fn change_index(mut self, change: &IndexChange) -> Result<(), Error> {
        let sql = format!("{} {}", change.tag, change.statement);
        self.query(&sql).execute().await.map(drop)
    }

    /// Makes `change` fail, if the server is working on it.
    pub async fn interrupt(mut self, change: &IndexChange) -> Result<(), Error> {
        let sql = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity
                   WHERE state = 'active' AND starts_with(query, $1)";
        self.query(sql).bind(&*change.tag).execute().await.map(drop)
    }

    /// The quoted names of the indexes in our schema that meet `condition`.
    async fn indexes(&mut self, condition: &str, index: &str) -> Result<Vec<String>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        if dialect.vendor == Vendor::Sqlite {
            return Ok(Vec::new());
        }
        let jobs = format!("{schema}.river_job");
        let sql = format!(
            "SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class
             WHERE relkind = 'i' AND {condition}
               AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass($2))"
        );
        let rows = self.query(&sql).bind(index).bind(jobs).fetch().await?;
        Ok(rows.into_iter().map(|(name,)| name).collect())
    }
}

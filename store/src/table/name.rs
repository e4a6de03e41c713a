//! The table that a name stands for.

use super::Tables;
use crate::Error;
use crate::dialect::{Vendor, quote};

/// The table `$1`, or else `$2`, spelt as foreign keys are reported: with a schema only if it needs one.
const ON_POSTGRES: &str = r#"
    SELECT CASE WHEN to_regclass($1) IS NOT NULL THEN $1 ELSE coalesce((
        SELECT CASE WHEN pg_table_is_visible(oid) THEN '"' || replace(relname, '"', '""') || '"'
                    ELSE oid::regclass::text END
        FROM pg_class WHERE oid = to_regclass($2)), $2) END"#;

const ON_SQLITE: &str = "SELECT name FROM pragma_table_list($1)";

/// One of the application's tables.
pub(crate) struct TableName<'a> {
    /// As SQL.
    pub(crate) sql: String,
    /// Its own name, without the schema.
    pub(crate) bare: &'a str,
}

impl Tables<'_, '_> {
    /// The shortest name of this table, or of the one that would be made under it.
    pub async fn shortest_name(mut self, name: &str) -> Result<String, Error> {
        let TableName { sql, bare } = self.session.tables().resolve(name).await?;
        if self.session.vendor() == Vendor::Sqlite {
            return Ok(bare.to_ascii_lowercase());
        }
        let current = self.query("SELECT current_schema()::text");
        let (schema,): (Option<String>,) = current.fetch().await?.remove(0);
        let is_here = schema.is_some_and(|it| sql == format!("{}.{}", quote(&it), quote(bare)));
        Ok(if is_here || sql == quote(bare) {
            bare
        } else {
            name
        }
        .to_owned())
    }

    /// The table of exactly this name. If there is none, what is before the first dot is a schema.
    pub(crate) async fn resolve(mut self, name: &str) -> Result<TableName<'_>, Error> {
        let plain = |bare| TableName {
            sql: quote(bare),
            bare,
        };
        let Some((schema, bare)) = name.split_once('.') else {
            return Ok(plain(name));
        };
        if self.session.vendor() == Vendor::Postgres {
            let (whole, parted) = (quote(name), format!("{}.{}", quote(schema), quote(bare)));
            let query = self.query(ON_POSTGRES).bind(&*whole).bind(parted);
            let (sql,): (String,) = query.fetch().await?.remove(0);
            let bare = if sql == whole { name } else { bare };
            return Ok(TableName { sql, bare });
        }
        let exact: Vec<(String,)> = self.query(ON_SQLITE).bind(name).fetch().await?;
        match exact.is_empty() {
            false => Ok(plain(name)),
            true => bare_on_sqlite(name).map(plain),
        }
    }
}

/// A name without its schema, where no table has the whole for its name.
pub(crate) fn bare_on_sqlite(name: &str) -> Result<&str, Error> {
    match name.split_once('.') {
        None => Ok(name),
        Some((schema, bare)) if schema.eq_ignore_ascii_case("main") => Ok(bare),
        // An attached file would not commit together with the run's progress.
        Some((schema, _)) => Err(Error::NoSchemas {
            schema: schema.to_owned(),
        }),
    }
}

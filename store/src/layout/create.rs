//! Making a table.

use super::column::{Layout, TableColumn};
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::dialect::Vendor;
use crate::table::bare_on_sqlite;
use crate::{Access, Database, Error, Store};

/// What PostgreSQL keeps of a name.
const NAME_BYTES: usize = 63;

/// Every table of PostgreSQL's has these.
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

impl Store {
    /// Makes the table `name` or `schema.name` with this primary key, unless it exists.
    pub async fn create_table(
        &self,
        name: &str,
        columns: &[TableColumn],
        key: &[String],
    ) -> Result<(), Error> {
        let create = || self.watched(self.try_to_create(name, columns, key));
        match create().await {
            // Whoever made it meanwhile takes no turns with us, as an engine in another schema does not.
            Err(error) if is_taken(&error) => create().await,
            created => created,
        }
    }

    async fn try_to_create(
        &self,
        name: &str,
        columns: &[TableColumn],
        key: &[String],
    ) -> Result<(), Error> {
        let mut tx = self.atomic(None, Access::Write).await?;
        tx.take_turn("define").await?;
        let table = tx.tables().resolve(name).await?;
        if tx.layout(&table).await?.is_none() {
            check(self.vendor(), table.bare, columns, key).map_err(not_created(name))?;
            by_database!(tx, create(&table.sql, columns, key))?;
        }
        tx.commit().await
    }
}

impl Layout {
    /// Fails for the names that [`Store::create_table`] would refuse. It makes and changes nothing.
    pub async fn check_new(
        database: Database,
        name: &str,
        columns: &[TableColumn],
        key: &[String],
    ) -> Result<(), Error> {
        let (vendor, bare) = match Store::open_to_look(database).await? {
            None => (Vendor::Sqlite, bare_on_sqlite(name)?),
            Some(store) => {
                let resolve = store.watched(async {
                    let mut session = store.session(Access::Read).await?;
                    session.tables().resolve(name).await
                });
                let (table, vendor) = (resolve.await, store.vendor());
                store.close().await;
                (vendor, table?.bare)
            }
        };
        check(vendor, bare, columns, key).map_err(not_created(name))
    }
}

fn not_created(name: &str) -> impl FnOnce(String) -> Error {
    let table = name.to_owned();
    |problem| Error::NotCreated { table, problem }
}

fn is_taken(error: &Error) -> bool {
    let answer = error.driver_error().and_then(|it| it.as_database_error());
    let code = answer.and_then(|answer| answer.code());
    matches!(code.as_deref(), Some("23505" | "42P07" | "42710"))
}

/// Fails if the database would refuse a name, or not keep it as it is.
fn check(
    vendor: Vendor,
    table: &str,
    columns: &[TableColumn],
    key: &[String],
) -> Result<(), String> {
    let is_postgres = vendor == Vendor::Postgres;
    let fault = |name: &str| match () {
        () if name.is_empty() || name.contains('\0') => Some("is empty or has a NUL"),
        () if is_postgres && name.len() > NAME_BYTES => {
            Some("is longer than PostgreSQL's 63 bytes")
        }
        () => None,
    };
    let (count, most) = (columns.len(), if is_postgres { 1600 } else { 2000 });
    if let Some(fault) = fault(table) {
        return Err(format!("its name {fault}; choose another"));
    } else if count == 0 {
        return Err("it would have no columns; give it an input that has some".to_owned());
    } else if count > most {
        return Err(format!(
            "it would have {count} columns, and this database allows {most}; `ignore` some"
        ));
    }
    let is_same =
        |one: &str, other: &str| one == other || !is_postgres && one.eq_ignore_ascii_case(other);
    for (index, TableColumn { name, .. }) in columns.iter().enumerate() {
        let is_system = is_postgres && SYSTEM_COLUMNS.contains(&&**name);
        if let Some(fault) = fault(name).or(is_system.then_some("is one of PostgreSQL's own")) {
            return Err(format!(
                "the name of column {name:?} {fault}; `rename` or `ignore` it"
            ));
        }
        if let Some(other) = columns[..index].iter().find(|it| is_same(&it.name, name)) {
            return Err(format!(
                "columns {:?} and {name:?} have one name in this database; `rename` or `ignore` one",
                other.name
            ));
        }
    }
    match (key.iter()).find(|name| !columns.iter().any(|it| it.name == **name)) {
        Some(name) => Err(format!(
            "the key's column {name:?} is not among its columns; give `upsert` one of those"
        )),
        None => Ok(()),
    }
}

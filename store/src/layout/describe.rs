//! Reading a table's layout.

use super::column::Layout;
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::table::TableName;
use crate::{Access, Database, Error, Session, Store};

impl Layout {
    /// That of the table `name` or `schema.name`, if there is one. It makes and changes nothing.
    pub async fn read(database: Database, name: &str) -> Result<Option<Self>, Error> {
        let Some(store) = Store::open_to_look(database).await? else {
            return Ok(None);
        };
        let read = store.watched(async {
            let mut session = store.begin(Access::Read).await?.session;
            let table = session.tables().resolve(name).await?;
            let layout = session.layout(&table).await?;
            session.commit().await.map(|()| layout)
        });
        let layout = read.await;
        store.close().await;
        layout
    }
}

impl Session<'_> {
    pub(crate) async fn layout(&mut self, table: &TableName<'_>) -> Result<Option<Layout>, Error> {
        by_database!(self, layout(table))
    }
}

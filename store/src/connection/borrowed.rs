//! A caller's connection, whose transaction a call can join.

/// A connection with a transaction open on it, which a call can join.
///
/// Made from a `&mut` to a [`Transaction`](crate::Transaction), an sqlx transaction, the connection of one, or another
/// of these.
#[derive(Debug)]
pub struct Connection<'a>(pub(crate) Raw<'a>);

#[derive(Debug)]
pub(crate) enum Raw<'a> {
    #[cfg(feature = "postgres")]
    Postgres(&'a mut sqlx::PgConnection),
    #[cfg(feature = "sqlite")]
    Sqlite(&'a mut sqlx::SqliteConnection),
}

impl<'a> Connection<'a> {
    /// The sqlx connection, if the database is PostgreSQL.
    #[cfg(feature = "postgres")]
    pub fn postgres(&mut self) -> Option<&mut sqlx::PgConnection> {
        Connection::from(self).into_postgres()
    }

    /// The sqlx connection, if the database is SQLite.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(&mut self) -> Option<&mut sqlx::SqliteConnection> {
        Connection::from(self).into_sqlite()
    }

    #[cfg(feature = "postgres")]
    pub(super) fn into_postgres(self) -> Option<&'a mut sqlx::PgConnection> {
        match self.0 {
            Raw::Postgres(connection) => Some(connection),
            #[cfg(feature = "sqlite")]
            Raw::Sqlite(_) => None,
        }
    }

    #[cfg(feature = "sqlite")]
    pub(super) fn into_sqlite(self) -> Option<&'a mut sqlx::SqliteConnection> {
        match self.0 {
            Raw::Sqlite(connection) => Some(connection),
            #[cfg(feature = "postgres")]
            Raw::Postgres(_) => None,
        }
    }
}

impl<'a> From<&'a mut Connection<'_>> for Connection<'a> {
    fn from(connection: &'a mut Connection<'_>) -> Self {
        on_database!(&mut connection.0, Raw(raw) => Self::from(&mut **raw))
    }
}

#[cfg(feature = "postgres")]
impl<'a> From<&'a mut sqlx::PgConnection> for Connection<'a> {
    fn from(connection: &'a mut sqlx::PgConnection) -> Self {
        Self(Raw::Postgres(connection))
    }
}

#[cfg(feature = "postgres")]
impl<'a> From<&'a mut sqlx::Transaction<'_, sqlx::Postgres>> for Connection<'a> {
    fn from(transaction: &'a mut sqlx::Transaction<'_, sqlx::Postgres>) -> Self {
        Self(Raw::Postgres(transaction))
    }
}

#[cfg(feature = "sqlite")]
impl<'a> From<&'a mut sqlx::SqliteConnection> for Connection<'a> {
    fn from(connection: &'a mut sqlx::SqliteConnection) -> Self {
        Self(Raw::Sqlite(connection))
    }
}

#[cfg(feature = "sqlite")]
impl<'a> From<&'a mut sqlx::Transaction<'_, sqlx::Sqlite>> for Connection<'a> {
    fn from(transaction: &'a mut sqlx::Transaction<'_, sqlx::Sqlite>) -> Self {
        Self(Raw::Sqlite(transaction))
    }
}

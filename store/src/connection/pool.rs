//! The pool of either database, and opening one.

#[cfg(feature = "sqlite")]
use sqlx::sqlite::SqliteConnectOptions;

use super::conn::Conn;
use super::database::Given;
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::{Access, Purpose};
use crate::dialect::Vendor;
use crate::error::URL_FORMS;
#[cfg(feature = "sqlite")]
use crate::error::malformed_url;
use crate::{Database, Error};

per_database! {
    /// The connections to one database, and what opening it has found out.
    #[derive(Clone)]
    pub(crate) enum Pool
}

impl Pool {
    pub(crate) fn dedicated(&self, connections: u32) -> Self {
        on_database!(self, Pool(pool) => pool.dedicated(connections).into())
    }

    pub(crate) async fn acquire(&self, access: Access) -> Result<Conn<'static>, Error> {
        Ok(on_database!(self, Pool(pool) => pool.acquire(access).await?.into()))
    }

    pub(crate) async fn close(&self) {
        on_database!(self, Pool(pool) => pool.close().await);
    }

    pub(crate) async fn open(database: Database, purpose: Purpose) -> Result<Self, Error> {
        let Database { given, schema } = database;
        // A reader uses none of our tables, and its role need have no schema on its search path.
        let schema = schema.filter(|_| purpose != Purpose::Reading);
        #[cfg(feature = "postgres")]
        let unused =
            matches!(purpose, Purpose::Reading | Purpose::Looking).then(|| "public".to_owned());
        Ok(match given {
            #[cfg(feature = "postgres")]
            Given::Postgres(pool) => {
                Pool::Postgres(postgres::Pool::adopt(pool, schema.or(unused)).await?)
            }
            #[cfg(feature = "sqlite")]
            Given::Sqlite(options) => {
                Pool::Sqlite(sqlite::Pool::open(&options, schema, purpose).await?)
            }
            Given::Url(url) => match url.split_once(':').map(|(scheme, _)| scheme) {
                #[cfg(feature = "postgres")]
                Some("postgres" | "postgresql") => {
                    let options = postgres::url::options(&url)?;
                    Pool::Postgres(postgres::Pool::open(options, schema.or(unused)).await?)
                }
                #[cfg(feature = "sqlite")]
                Some("sqlite") => {
                    let options: SqliteConnectOptions = url.parse().map_err(malformed_url)?;
                    let options = options.create_if_missing(true);
                    Pool::Sqlite(sqlite::Pool::open(&options, schema, purpose).await?)
                }
                _ => {
                    let problem =
                        format!("names no database that this build supports; {URL_FORMS}");
                    return Err(Error::Url { problem });
                }
            },
        })
    }

    pub(crate) fn vendor(&self) -> Vendor {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Vendor::Postgres,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => Vendor::Sqlite,
        }
    }
}

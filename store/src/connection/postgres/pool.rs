//! Opening a pool, or adopting the application's.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use braidway_migrations::Schema;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{Connection, PgConnection, PgPool};

use super::conn::Conn;
use super::identity::Identity;
use super::pooler::Route;
use super::{pooler, url};
use crate::Error;
use crate::connection::Access;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a pooled connection has to show that it still works.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// sqlx's own ping would let each connection that has died in silence take a caller's whole wait.
fn pool_options() -> PgPoolOptions {
    let options = PgPoolOptions::new().test_before_acquire(false);
    options.before_acquire(|connection, _| {
        Box::pin(async {
            let pinged = tokio::time::timeout(PING_TIMEOUT, connection.ping()).await;
            pinged.map_err(io::Error::from)?.map(|()| true)
        })
    })
}

/// Makes the server end a statement whose caller has given up. It would otherwise run on beside the
/// next try, and slow statements would pile up.
async fn watch_for_hang_up(connection: &mut PgConnection) -> sqlx::Result<()> {
    let set = sqlx::Executor::execute(connection, "SET client_connection_check_interval = 1000");
    match set.await {
        // Servers before version 14, and those on Windows, cannot.
        Ok(_) | Err(sqlx::Error::Database(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

#[derive(Clone)]
pub(crate) struct Pool {
    pub(crate) pool: PgPool,
    /// Whether the pool is ours to close, and not the application's.
    owned: bool,
    pub(crate) schema: Arc<Schema>,
    /// Whether the schema was named, and not found on the search path.
    named: bool,
    identity: Identity,
    route: Route,
}

impl Pool {
    pub(crate) async fn open(
        options: PgConnectOptions,
        schema: Option<String>,
    ) -> Result<Self, Error> {
        let open = |options| Self::adopt(pool_options().connect_lazy_with(options), schema.clone());
        let open = async |options: PgConnectOptions| match open(options.clone()).await {
            Err(error) if pooler::refused_float_digits(&error) => {
                open(options.extra_float_digits(None)).await
            }
            pool => pool,
        };
        let pool = match open(options.clone()).await {
            Err(error) if url::may_go_plain(&options, &error) => {
                let plain = options.ssl_mode(PgSslMode::Disable);
                open(plain).await.map_err(|_| error)?
            }
            pool => pool?,
        };
        Ok(Self {
            owned: true,
            ..pool
        })
    }

    pub(crate) async fn adopt(pool: PgPool, schema: Option<String>) -> Result<Self, Error> {
        let (options, named) = (pool.connect_options(), schema.is_some());
        let first_contact = async {
            let route = Route::of(&pool).await?;
            if route == Route::Unprepared {
                return Ok(None);
            }
            let current = sqlx::query_scalar("SELECT current_schema()::text");
            let schema: Option<String> = schema.or(current.fetch_one(&pool).await?);
            let unset = "no schema on its search path exists";
            let schema = schema.ok_or_else(|| io::Error::other(unset))?;
            let identity = Identity::of(&pool, &schema).await?;
            Ok(Some((schema, identity, route)))
        };
        let no_answer = || io::Error::new(io::ErrorKind::TimedOut, "no answer within 10 s").into();
        let schema = tokio::time::timeout(OPEN_TIMEOUT, first_contact).await;
        let schema = schema.unwrap_or_else(|_| Err(no_answer()));
        let found = schema.map_err(|cause| Error::Open {
            database: format!(
                "PostgreSQL at {}:{}",
                options.get_host(),
                options.get_port()
            ),
            cause,
        })?;
        let (schema, identity, route) = found.ok_or(Error::PoolerCannotPrepare)?;
        let schema = Arc::new(Schema::new(&schema)?);
        Ok(Self {
            pool,
            owned: false,
            schema,
            named,
            identity,
            route,
        })
    }

    pub(crate) fn is_behind_pooler(&self) -> bool {
        self.route != Route::Direct
    }

    /// What a server shares with its standbys, if the role may read it.
    pub(crate) fn cluster(&self) -> Option<i64> {
        self.identity.cluster
    }

    pub(crate) fn named_schema(&self) -> Option<String> {
        self.named.then(|| self.schema.name().to_owned())
    }

    /// Nothing passes from one pool to the next.
    pub(crate) fn take_over(&self) {}

    pub(crate) fn dedicated(&self, connections: u32) -> Self {
        // Its users try again after a failure, so a ping before each call would buy nothing.
        let mut pool = PgPoolOptions::new()
            .max_connections(connections)
            .test_before_acquire(false);
        if !self.is_behind_pooler() {
            pool = pool.after_connect(|connection, _| Box::pin(watch_for_hang_up(connection)));
        }
        let pool = pool.connect_lazy_with((*self.pool.connect_options()).clone());
        Self {
            pool,
            owned: true,
            ..self.clone()
        }
    }

    pub(crate) async fn close(&self) {
        if self.owned {
            self.pool.close().await;
        }
    }

    pub(crate) async fn retire(&self) {
        self.close().await;
    }

    pub(crate) async fn acquire(&self, _: Access) -> Result<Conn<'static>, Error> {
        Ok(Conn::acquire(&self.pool, &self.schema, self.route).await?)
    }

    pub(crate) async fn begin(&self, access: Access) -> Result<Conn<'static>, Error> {
        Ok(Conn::begin_on(&self.pool, &self.schema, self.route, access).await?)
    }

    pub(crate) fn join<'a>(&self, connection: &'a mut PgConnection) -> Conn<'a> {
        Conn::borrowed(connection, &self.schema, self.route)
    }

    /// Fails with how these differ from `open`, if they lead elsewhere.
    pub(crate) fn in_place_of(self, open: &Self) -> Result<Self, String> {
        let (new, old) = (&self.identity, &open.identity);
        let (schema, expected) = (self.schema.name(), open.schema.name());
        if new
            .cluster
            .zip(old.cluster)
            .is_some_and(|(new, old)| new != old)
        {
            Err("on another PostgreSQL cluster".to_owned())
        } else if new.database != old.database {
            Err(format!(
                "the database `{}`, not `{}`",
                new.database, old.database
            ))
        } else if schema != expected {
            Err(format!("in the schema `{schema}`, not `{expected}`"))
        } else if old.writable && !new.writable {
            Err("read-only: a standby, or a role that may not update jobs".to_owned())
        } else {
            Ok(self)
        }
    }
}

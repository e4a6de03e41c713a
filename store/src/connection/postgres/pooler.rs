//! Finding a transaction pooler in the path, and whether statements can be prepared through it.

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection, PgPool, Row};

const BACKEND: &str = "SELECT pg_backend_pid()";

/// The order in which two clients ask. No pooler that hands out its server connections by recency
/// or in rotation gives each client its own throughout.
const TURNS: [usize; 5] = [0, 1, 1, 0, 0];

/// What lies between a client and the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// A connection has a server process to itself.
    Direct,
    /// Each transaction may get another server process.
    Pooled,
    /// So may a statement, between being prepared and being run.
    Unprepared,
}

impl Route {
    pub(super) async fn of(pool: &PgPool) -> sqlx::Result<Self> {
        let options = pool.connect_options();
        // A pool hides a refused connection behind retries and a timeout, so go around it.
        let mut fresh = match PgConnection::connect_with(&options).await {
            Ok(fresh) => fresh,
            // The application's pool works, and may hold every connection that it is allowed.
            // Only the server itself refuses with this code.
            Err(sqlx::Error::Database(refusal))
                if pool.size() > 0 && refusal.code().as_deref() == Some("53300") =>
            {
                return Ok(Self::Direct);
            }
            Err(error) => return Err(error),
        };
        let shared = share_backends([&mut fresh, &mut *pool.acquire().await?]).await?;
        let route = if shared {
            Self::through_pooler(&mut fresh, &options).await?
        } else {
            Self::Direct
        };
        fresh.close().await?;
        Ok(route)
    }

    /// Two new connections give their first statements the same name. Unless the pooler keeps track,
    /// that name is soon taken or unknown.
    async fn through_pooler(
        fresh: &mut PgConnection,
        options: &PgConnectOptions,
    ) -> sqlx::Result<Self> {
        let mut other = PgConnection::connect_with(options).await?;
        let clients = [fresh, &mut other];
        for turn in TURNS {
            match sqlx::query(BACKEND).execute(&mut *clients[turn]).await {
                Err(sqlx::Error::Database(refusal))
                    if matches!(refusal.code().as_deref(), Some("42P05" | "26000")) =>
                {
                    return Ok(Self::Unprepared);
                }
                answer => answer?,
            };
        }
        // Without its cache, sqlx uses the unnamed statement, which no pooler keeps track of.
        let named = other.cached_statements_size() > 0;
        other.close().await?;
        Ok(if named {
            Self::Pooled
        } else {
            Self::Unprepared
        })
    }
}

/// Whether a client changes its server process, or meets the other's. It prepares nothing.
async fn share_backends(clients: [&mut PgConnection; 2]) -> sqlx::Result<bool> {
    let mut last = [None; 2];
    for turn in TURNS {
        let row = sqlx::raw_sql(BACKEND)
            .fetch_one(&mut *clients[turn])
            .await?;
        let backend: i32 = row.try_get(0)?;
        let earlier = last[turn].replace(backend);
        if earlier.is_some_and(|earlier| earlier != backend) || last[0] == last[1] {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a pooler turned down `extra_float_digits`, which sqlx sends unasked. The server's own
/// default prints floats exactly too.
pub(super) fn refused_float_digits(error: &crate::Error) -> bool {
    let refusal = error
        .driver_error()
        .and_then(sqlx::Error::as_database_error);
    refusal.is_some_and(|refusal| refusal.message().contains("extra_float_digits"))
}

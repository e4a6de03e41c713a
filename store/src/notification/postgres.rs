//! `NOTIFY` and `LISTEN`, on channels named `<schema>.<topic>`.

use std::io;
use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::PgListener;
use tokio::time::timeout;

use crate::Notification;
use crate::connection::postgres::{Conn, Pool};

/// How long a listener may be silent before it is pinged, and how long it then has to answer.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn notify(
    conn: &mut Conn<'_>,
    notifications: &[Notification],
) -> sqlx::Result<()> {
    let sql = "SELECT pg_notify($1 || '.' || topic, payload)
               FROM unnest($2::text[], $3::text[]) AS sent (topic, payload)";
    let each = notifications.iter();
    sqlx::query(sql)
        .bind(conn.schema.name())
        .bind(Vec::from_iter(each.clone().map(Notification::topic)))
        .bind(Vec::from_iter(each.map(Notification::payload)))
        .execute(conn.raw())
        .await
        .map(drop)
}

pub(crate) struct Feed {
    /// Of one connection, which the listener holds.
    pool: PgPool,
    listener: PgListener,
}

impl Pool {
    pub(crate) async fn listen(&self) -> sqlx::Result<Feed> {
        let pool = self.dedicated(1).pool;
        let channels = Notification::TOPICS.map(|topic| format!("{}.{topic}", self.schema.name()));
        let listen = async {
            let mut listener = PgListener::connect_with(&pool).await?;
            // A reconnection must not hide the gap before it.
            listener.eager_reconnect(false);
            let channels = channels.iter().map(String::as_str);
            listener.listen_all(channels).await?;
            Ok(listener)
        };
        let listener = promptly(listen).await?;
        Ok(Feed { pool, listener })
    }
}

impl Feed {
    pub(crate) async fn next(&mut self) -> sqlx::Result<Vec<Notification>> {
        let Ok(received) = timeout(PATIENCE, self.listener.try_recv()).await else {
            // Only a write shows that a connection has died without a word.
            promptly(sqlx::raw_sql("SELECT 1").execute(&mut self.listener)).await?;
            return Ok(Vec::new());
        };
        let closed = || io::Error::new(io::ErrorKind::ConnectionReset, "the connection was lost");
        let received = received?.ok_or_else(closed)?;
        let topic = received.channel().rsplit('.').next().unwrap_or_default();
        let notification = Notification::parse(topic, received.payload());
        Ok(Vec::from_iter(notification))
    }

    pub(crate) async fn close(self) {
        drop(self.listener);
        self.pool.close().await;
    }
}

async fn promptly<T>(call: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let silence = || format!("no answer within {PATIENCE:?}");
    let answer = timeout(PATIENCE, call).await;
    answer.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, silence()))?
}

//! Notifications as rows of `river_notification`, which listeners read in the order of their ids.

use std::time::Duration;

use sqlx::SqlitePool;

use crate::connection::sqlite::{Conn, Pool};
use crate::{MAX_NOTIFICATION_AGE, Notification};

/// How often a listener that has caught up reads.
const INTERVAL: Duration = Duration::from_millis(100);

/// The most rows in one read.
const BATCH: usize = 256;

/// Once in this many notifications, the sender deletes old ones, several times as many at most.
const SWEEP_EVERY: i64 = 256;

pub(crate) async fn notify(
    conn: &mut Conn<'_>,
    notifications: &[Notification],
) -> sqlx::Result<()> {
    let rows = notifications.iter();
    let rows = rows.map(|sent| [sent.topic().to_owned(), sent.payload()]);
    let sql = "INSERT INTO river_notification (topic, payload)
               SELECT value ->> 0, value ->> 1 FROM json_each($1) ORDER BY key";
    let query = sqlx::query(sql).bind(serde_json::Value::from_iter(rows).to_string());
    let last_id = query.execute(conn.raw()).await?.last_insert_rowid();
    let sent = notifications.len() as i64;
    if last_id % SWEEP_EVERY < sent {
        let sql = "DELETE FROM river_notification WHERE id IN (
                       SELECT id FROM river_notification
                       WHERE created_at < datetime('now', $1 || ' seconds') LIMIT $2)";
        let query = sqlx::query(sql).bind(-MAX_NOTIFICATION_AGE.as_secs_f64());
        let query = query.bind(4 * (SWEEP_EVERY + sent));
        query.execute(conn.raw()).await?;
    }
    Ok(())
}

pub(crate) struct Feed {
    /// Of one reader.
    pool: SqlitePool,
    /// The last id read. Ids are never reused, and the one writer commits them in order.
    position: i64,
    caught_up: bool,
}

impl Pool {
    pub(crate) async fn listen(&self) -> sqlx::Result<Feed> {
        let pool = self.dedicated(1).readers;
        let newest = sqlx::query_scalar("SELECT coalesce(max(id), 0) FROM river_notification");
        Ok(Feed {
            position: newest.fetch_one(&pool).await?,
            pool,
            caught_up: true,
        })
    }
}

impl Feed {
    pub(crate) async fn next(&mut self) -> sqlx::Result<Vec<Notification>> {
        if self.caught_up {
            tokio::time::sleep(INTERVAL).await;
        }
        let sql = "SELECT id, topic, payload FROM river_notification
                   WHERE id > $1 ORDER BY id LIMIT $2";
        let query = sqlx::query_as(sql).bind(self.position).bind(BATCH as i64);
        let rows: Vec<(i64, String, String)> = query.fetch_all(&self.pool).await?;
        self.position = rows.last().map_or(self.position, |(id, ..)| *id);
        self.caught_up = rows.len() < BATCH;
        let parse = |(_, topic, payload): &(_, String, String)| Notification::parse(topic, payload);
        Ok(rows.iter().filter_map(parse).collect())
    }

    pub(crate) async fn close(self) {
        self.pool.close().await;
    }
}

//! Notifications as rows of `river_notification`, which listeners read in the order of their ids.

use super::Link;
use crate::Notification;

impl Link<'_> {
    pub(crate) async fn notify(&mut self, notifications: &[Notification]) -> sqlx::Result<()> {
        let rows = notifications.iter();
        let rows = rows.map(|sent| [sent.topic().to_owned(), sent.payload()]);
        let sql = "INSERT INTO river_notification (topic, payload)
                   SELECT value ->> 0, value ->> 1 FROM json_each($1) ORDER BY key";
        let query = sqlx::query(sql).bind(serde_json::Value::from_iter(rows).to_string());
        query.execute(&mut *self.handle).await.map(drop)
    }
}

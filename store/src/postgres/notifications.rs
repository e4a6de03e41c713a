//! `NOTIFY` and `LISTEN`, on channels named `<schema>.<topic>`.

use super::Link;
use crate::Notification;

impl Link<'_> {
    pub(crate) async fn notify(&mut self, notifications: &[Notification]) -> sqlx::Result<()> {
        let sql = "SELECT pg_notify($1 || '.' || topic, payload)
                   FROM unnest($2::text[], $3::text[]) AS sent (topic, payload)";
        let each = notifications.iter();
        sqlx::query(sql)
            .bind(self.schema.name())
            .bind(Vec::from_iter(each.clone().map(Notification::topic)))
            .bind(Vec::from_iter(each.map(Notification::payload)))
            .execute(&mut *self.handle)
            .await
            .map(drop)
    }
}

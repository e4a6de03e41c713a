//! The database's clock, by which leases, due times and periods are judged.

use jiff::Timestamp;

use crate::{Error, Session};

impl Session<'_> {
    /// Reads the database's clock.
    pub async fn clock(&mut self) -> Result<Timestamp, Error> {
        let dialect = self.dialect();
        let now = dialect.now;
        let rfc3339 = dialect.rfc3339("moment");
        let sql = format!("SELECT {rfc3339} FROM (SELECT {now} AS moment) AS clock");
        let rows: Vec<(String,)> = self.query(&sql).fetch().await?;
        read_time(&rows[0].0)
    }
}

/// Reads what [`rfc3339`](crate::dialect::Dialect::rfc3339) has written.
pub(crate) fn read_time(text: &str) -> Result<Timestamp, Error> {
    let malformed = |error: jiff::Error| sqlx::Error::Decode(error.into()).into();
    text.parse().map_err(malformed)
}

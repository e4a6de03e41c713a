//! The statements on `braidway_process`.

use std::time::Duration;

use super::Processes;
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::dialect::{Dialect, Vendor};
use crate::{Death, Error, Process, ProcessRow};

impl Processes<'_, '_> {
    /// Registers `process`, or renews its lease. Returns `false` while another start has its id.
    pub async fn register(self, process: &Process, lease: Duration) -> Result<bool, Error> {
        by_database!(self.session, register(process, lease))
    }

    /// Lists the registered processes.
    pub async fn list(mut self) -> Result<Vec<ProcessRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let is_expired = dialect.lease_expired();
        let sql = format!("SELECT engine_id, token, {is_expired} FROM {schema}.braidway_process");
        let rows = self.query(&sql).fetch().await?;
        let row = |(engine_id, token, lease_expired)| ProcessRow {
            process: Process { engine_id, token },
            lease_expired,
        };
        Ok(rows.into_iter().map(row).collect())
    }

    /// Records that `process` serves these kinds on these queues, and no others.
    pub async fn advertise(
        self,
        process: &Process,
        queues: &[String],
        kinds: &[String],
    ) -> Result<(), Error> {
        by_database!(self.session, advertise(process, queues, kinds))
    }

    /// Locks the row of a dead process, unless a claim or another recovery has it.
    pub(crate) async fn seize_process(
        self,
        process: &Process,
        death: Death,
    ) -> Result<bool, Error> {
        by_database!(self.session, seize(process, death))
    }
}

impl Dialect {
    /// Whether a process has failed to renew its lease in time.
    pub(crate) fn lease_expired(&self) -> String {
        match self.vendor {
            Vendor::Postgres => format!("expires_at < {}", self.now),
            Vendor::Sqlite => "FALSE".to_owned(),
        }
    }

    /// The queues and the kinds that a process serves, each as JSON.
    pub(crate) fn served(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "to_json(queues)::text, to_json(kinds)::text",
            Vendor::Sqlite => "queues, kinds",
        }
    }
}

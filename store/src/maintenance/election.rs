//! The statements on `river_leader`, whose one row names the leader.

use std::time::Duration;

use super::Maintenance;
use crate::dialect::Dialect;
use crate::{Error, Notification};

/// One spell of leadership. A later one of the same engine is another term.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    leader_id: String,
    /// As the database prints it, so that no digit is lost.
    elected_at: String,
}

impl Maintenance<'_, '_> {
    /// Takes the lead for `lease`, unless somebody has it. That includes an earlier term of our own.
    pub async fn bid(self, leader_id: &str, lease: Duration) -> Result<Option<Term>, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let mut tx = self.session.begin().await?;
        let expire = format!("DELETE FROM {schema}.river_leader WHERE expires_at < {now}");
        tx.query(&expire).execute().await?;
        let then = dialect.now_plus("$1");
        let sql = format!(
            "INSERT INTO {schema}.river_leader (leader_id, elected_at, expires_at)
             VALUES ($2, {now}, {then})
             ON CONFLICT (name) DO NOTHING
             RETURNING CAST(elected_at AS text)"
        );
        let query = tx.query(&sql).bind(lease.as_secs_f64()).bind(leader_id);
        let won = query.fetch().await?.pop();
        tx.commit().await?;
        Ok(won.map(|(elected_at,)| Term {
            leader_id: leader_id.to_owned(),
            elected_at,
        }))
    }

    /// Makes `term` last for `lease` from now. Returns `false` if it is over, or has been dismissed.
    pub async fn prolong(mut self, term: &Term, lease: Duration) -> Result<bool, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let then = dialect.now_plus("$1");
        let sql = format!(
            "UPDATE {schema}.river_leader SET expires_at = {then}
             WHERE leader_id = $2 AND CAST(elected_at AS text) = $3 AND expires_at >= {now}
               AND NOT EXISTS (SELECT 1 FROM {schema}.braidway_process
                               WHERE engine_id = $2 AND dismissed_term = elected_at)"
        );
        let query = self.query(&sql).bind(lease.as_secs_f64());
        let query = query.bind(&*term.leader_id).bind(&*term.elected_at);
        Ok(query.execute().await? == 1)
    }

    /// Asks the leader to resign. One of ours that does not hear it finds out at its next renewal.
    pub async fn dismiss_leader(self) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        let sql = format!(
            "UPDATE {schema}.braidway_process SET dismissed_term = leader.elected_at
             FROM {schema}.river_leader AS leader WHERE engine_id = leader.leader_id"
        );
        tx.query(&sql).execute().await?;
        tx.notify(&[Notification::RequestResign]).await?;
        tx.commit().await
    }

    /// Ends `term`, if it is not over, and tells the others.
    pub async fn resign(self, term: &Term) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        let sql = format!(
            "DELETE FROM {schema}.river_leader
             WHERE leader_id = $1 AND CAST(elected_at AS text) = $2"
        );
        let query = tx
            .query(&sql)
            .bind(&*term.leader_id)
            .bind(&*term.elected_at);
        if query.execute().await? == 1 {
            let leader_id = term.leader_id.clone();
            tx.notify(&[Notification::Resigned { leader_id }]).await?;
        }
        tx.commit().await
    }
}

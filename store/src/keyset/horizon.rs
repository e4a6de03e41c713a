//! How far a growing table can be read without passing a row that has yet to commit.
//!
//! The key must be drawn from a counter by the transaction that inserts the row. Then whoever has a
//! lower key than one that can be seen drew it earlier, and has either ended or is open at that
//! moment. So a key is *settled* once the writers that were open when it was seen have ended.

use super::Failure;
use super::pager::{Pager, reading};
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::value::Key;
use crate::connection::Conn;

/// The state of following one table.
#[derive(Debug)]
pub struct Horizon {
    /// What writers lock.
    relations: Vec<i64>,
    /// A key that has been seen, and the writers that were open then.
    pending: Option<(Key, Vec<Option<String>>)>,
}

impl Horizon {
    /// Fails unless the query's key is a counter.
    pub async fn new(pager: &Pager) -> Result<Self, Failure> {
        reading!(pager.store, session => {
            let relations = match (&pager.key[0].origin, pager.key.len()) {
                (Some(origin), 1) => by_database!(session, counter(origin))?,
                _ => None,
            };
            let counter = match session.conn {
                #[cfg(feature = "postgres")]
                Conn::Postgres(_) => postgres::COUNTER,
                #[cfg(feature = "sqlite")]
                Conn::Sqlite(_) => sqlite::COUNTER,
            };
            let relations = relations.ok_or_else(|| {
                format!(
                    "a row could commit behind the last `{}` read and be missed, so following it \
                     needs the database's change feed; read it once without `watch`, or by a key \
                     that is {counter}",
                    pager.key().join("`, `"),
                )
            })?;
            Self { relations, pending: None }
        })
        .await
    }

    /// A settled key above `after`, if there is one now.
    pub async fn advance(
        &mut self,
        pager: &Pager,
        after: Option<&Key>,
    ) -> Result<Option<Key>, Failure> {
        reading!(pager.store, session => {
            let seen = match self.pending {
                None => pager.greatest(session, after).await?,
                Some(_) => None,
            };
            let mut open = Vec::new();
            if seen.is_some() || self.pending.is_some() {
                open = by_database!(session, writers(&self.relations))?;
            }
            if let Some(key) = seen {
                self.pending = Some((key, open.clone()));
            }
            // A transaction that has been prepared may be any of the earlier ones.
            let have_ended = |earlier: &[Option<String>]| {
                earlier.is_empty() || open.iter().all(|it| it.is_some() && !earlier.contains(it))
            };
            self.pending.take_if(|(_, earlier)| have_ended(earlier)).map(|(key, _)| key)
        })
        .await
    }

    /// Whether a key has been seen that is not yet settled.
    pub fn is_waiting(&self) -> bool {
        self.pending.is_some()
    }
}

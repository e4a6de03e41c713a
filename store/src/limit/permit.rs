//! Limits on calls, which have no rows to be counted by.
//!
//! A process takes permits in bulk, and uses each for one call after another. Its row never says
//! less than it may be using, so the rows of a key add up to no more than the limit.

use std::collections::HashMap;
use std::time::Duration;

use braidway_admission::internal::{Ask, Grant};

use super::Limits;
use super::scope::Scope;
use crate::{Error, Process, WorkerId};

/// How long, in nanoseconds, a process has a permit that cannot be shared out evenly.
const SPELL: i64 = 1_000_000_000;

/// A stage's row for a key.
#[derive(Clone, Copy)]
struct PermitRow {
    id: i64,
    taken: usize,
    wanted: usize,
}

impl Limits<'_, '_> {
    /// Answers each of `asks` under the limits called `name`, for the `holder` that is one of the
    /// process's stages. A process that is not registered gets nothing, since nobody would count it.
    pub async fn exchange_permits(
        mut self,
        process: &Process,
        holder: WorkerId,
        name: &str,
        asks: &[Ask],
    ) -> Result<Vec<Grant>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut scope = self.lock_scope(format!("calls:{name}")).await?;
        let lease_left = dialect.lease_left();
        let sql = format!("SELECT {lease_left} FROM {schema}.braidway_process WHERE token = $5");
        let own: Vec<(Option<i64>,)> = scope.query(&sql, &()).bind(process.token).fetch().await?;
        let mut grants = Vec::from_iter(asks.iter().map(|ask| Grant::nothing(ask.limit)));
        let [(left,)] = own[..] else {
            scope.tx.commit().await?;
            return Ok(grants);
        };
        for grant in &mut grants {
            grant.lasts = left.map(|left| Duration::from_millis(left.max(0).unsigned_abs()));
        }
        let keys = Vec::from_iter(asks.iter().map(|ask| match &ask.key {
            Some(key) => format!("{}={key}", scope.name),
            None => scope.name.clone(),
        }));
        let asks = Vec::from_iter(keys.iter().map(String::as_str).zip(asks));
        scope
            .grant_permits(process, holder.0, &asks, &mut grants)
            .await?;
        scope.grant_starts(&asks, &mut grants).await?;
        scope.tx.commit().await?;
        Ok(grants)
    }
}

impl Scope<'_> {
    async fn grant_permits(
        &mut self,
        process: &Process,
        holder: i64,
        asks: &[(&str, &Ask)],
        grants: &mut [Grant],
    ) -> Result<(), Error> {
        let limited = asks
            .iter()
            .filter(|(_, ask)| ask.limit.concurrency.is_some());
        let keys = Vec::from_iter(limited.map(|&(key, _)| key));
        if keys.is_empty() {
            return Ok(());
        }
        let mut holders = self.holders(&keys).await?;
        let (mut changed, mut done) = (HashMap::new(), Vec::new());
        for (&(key, ask), grant) in asks.iter().zip(grants) {
            let Some(limit) = ask.limit.concurrency else {
                continue;
            };
            let mut others = holders.remove(key).unwrap_or_default();
            let before = others.extract_if(.., |row| row.id == holder).last();
            let spell = (self.now / SPELL) as usize;
            grant.permits = allot(limit as usize, holder, ask.permits, &others, spell);
            let row = (grant.permits.max(ask.keeps), ask.permits);
            if row == (0, 0) {
                done.push(key);
            } else if before.is_none_or(|before| (before.taken, before.wanted) != row) {
                changed.insert(key, row);
            }
        }
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let json = dialect.member_json();
        let members = dialect.members("$4");
        if !changed.is_empty() {
            let sql = format!(
                "INSERT INTO {schema}.braidway_permit (lane, token, holder, taken, wanted)
                 SELECT key, $5, $6, CAST({json} ->> 0 AS bigint), CAST({json} ->> 1 AS bigint)
                 FROM {members} WHERE TRUE
                 ON CONFLICT (lane, token, holder)
                 DO UPDATE SET taken = excluded.taken, wanted = excluded.wanted"
            );
            let write = self.query(&sql, &changed).bind(process.token);
            write.bind(holder).execute().await?;
        }
        let is_given = dialect.is_among_texts("lane", "$4");
        if !done.is_empty() {
            let sql = format!(
                "DELETE FROM {schema}.braidway_permit
                 WHERE {is_given} AND holder = $5"
            );
            self.query(&sql, &done).bind(holder).execute().await?;
        }
        Ok(())
    }

    /// The rows of registered processes, by key.
    async fn holders(&mut self, keys: &[&str]) -> Result<HashMap<String, Vec<PermitRow>>, Error> {
        let dialect = self.tx.dialect();
        let schema = &dialect.schema;
        let is_given = dialect.is_among_texts("lane", "$4");
        let sql = format!(
            "SELECT lane, holder, taken, wanted FROM {schema}.braidway_permit
             WHERE {is_given}
               AND token IN (SELECT token FROM {schema}.braidway_process)"
        );
        let rows: Vec<(String, i64, i64, i64)> = self.query(&sql, &keys).fetch().await?;
        let mut holders = HashMap::<_, Vec<_>>::new();
        for (key, id, taken, wanted) in rows {
            holders.entry(key).or_default().push(PermitRow {
                id,
                taken: taken as usize,
                wanted: wanted as usize,
            });
        }
        Ok(holders)
    }

    async fn grant_starts(
        &mut self,
        asks: &[(&str, &Ask)],
        grants: &mut [Grant],
    ) -> Result<(), Error> {
        let limited = asks.iter().filter(|(_, ask)| ask.limit.rate.is_some());
        let keys = Vec::from_iter(limited.map(|&(key, _)| key));
        let (rates, mut changed) = (self.rates(&keys).await?, HashMap::new());
        for (&(key, ask), grant) in asks.iter().zip(grants) {
            let Some(rate) = ask.limit.rate else {
                continue;
            };
            let before = rates.get(key).copied().unwrap_or(0);
            let rested_at = rate.refund(before, ask.unused);
            let starts = rate.starts(rested_at, self.now).min(ask.starts);
            let rested_at = rate.spend(rested_at, self.now, starts);
            if rested_at != before.max(self.now) {
                changed.insert(key, rested_at);
            }
            grant.starts = Some(starts);
            grant.again = (starts < ask.starts).then(|| self.until(rate.next(rested_at, self.now)));
        }
        self.set_rates(&changed).await
    }
}

/// How many of `limit` permits the holder `id` may use: what the others neither have taken nor
/// want of their even shares. The permits left over from those shares move on with each `spell`.
fn allot(limit: usize, id: i64, wanted: usize, others: &[PermitRow], spell: usize) -> usize {
    let mut ids = Vec::from_iter(others.iter().map(|other| other.id).chain([id]));
    ids.sort_unstable();
    let share = |id| {
        let slot = (ids.partition_point(|&other| other < id) + spell) % ids.len();
        limit / ids.len() + usize::from(slot < limit % ids.len())
    };
    let due = |other: &PermitRow| other.taken.max(other.wanted.min(share(other.id)));
    wanted.min(limit.saturating_sub(others.iter().map(due).sum()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn permits_are_shared_evenly_and_never_taken_twice() {
        let other = |taken, wanted| {
            [PermitRow {
                id: 2,
                taken,
                wanted,
            }]
        };
        assert_eq!(allot(8, 1, 20, &[], 0), 8);
        assert_eq!(allot(8, 1, 20, &other(8, 20), 0), 0);
        assert_eq!(allot(8, 1, 20, &other(0, 20), 0), 4);
        assert_eq!(allot(8, 1, 20, &other(0, 1), 0), 7);
        let turns = [0, 1].map(|spell| allot(1, 1, 20, &other(0, 20), spell));
        assert_eq!(turns, [1, 0]);
    }
}

//! The statements on `braidway_record`.
//!
//! A job's record is written in a transaction that [holds](Session::hold_attempt) the job, so a
//! superseded attempt records nothing, and no record outlives its job.
//!
//! A row that fails its checksum reads as a step's record with an empty payload, which no step has.

use std::sync::Arc;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Error, Fence, JobId, Query, Session};

/// One decision or outcome, as it is stored. Clones share the payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// What it is a record of.
    pub kind: RecordKind,
    /// The version that a gate decided on, or 0 outside a gate.
    pub version: i32,
    /// Bytes that a store keeps as they are.
    pub payload: Arc<[u8]>,
    /// When it was made, in whole milliseconds.
    pub recorded_at: Timestamp,
}

/// What a [`Record`] is a record of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RecordKind {
    /// The version that a gate decided on.
    Version,
    /// The outcome of a step.
    Effect,
    /// The branch that a gate chose.
    Branch,
}

impl RecordKind {
    /// Its name, for a store to keep.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Version => "version",
            Self::Effect => "effect",
            Self::Branch => "branch",
        }
    }

    /// The kind with this [name](Self::as_str).
    pub fn named(name: &str) -> Option<Self> {
        let kinds = [Self::Version, Self::Effect, Self::Branch];
        kinds.into_iter().find(|kind| kind.as_str() == name)
    }
}

/// Whose records are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder<'a> {
    /// A scope that the application has named.
    Scope(&'a str),
    /// A job.
    Job(JobId),
}

const SELECT: &str = "SELECT key, kind, version, payload, recorded_at, checksum
                      FROM {schema}.braidway_record WHERE {holder} = $1";

const INSERT: &str = "
    INSERT INTO {schema}.braidway_record
        ({holder}, key, kind, version, payload, recorded_at, checksum)
    VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT ({holder}, key) WHERE {holder} IS NOT NULL";

type Columns = (String, String, i32, Vec<u8>, i64, Option<i64>);

/// Of all that decides what a replay does.
fn checksum(key: &str, record: &Record) -> i64 {
    let version = record.version.to_le_bytes();
    let parts = [
        key.as_bytes(),
        record.kind.as_str().as_bytes(),
        &version,
        &record.payload,
    ];
    let chain = |seed, part| xxh3_64_with_seed(part, seed);
    parts.into_iter().fold(0, chain) as i64
}

fn read((key, kind, version, payload, time, sum): Columns) -> Result<(String, Record), Error> {
    let malformed = |what| sqlx::Error::Decode(format!("the record {key:?} has {what}").into());
    let mut record = Record {
        kind: RecordKind::named(&kind).ok_or_else(|| malformed("an unknown kind"))?,
        version,
        payload: payload.into(),
        recorded_at: Timestamp::from_millisecond(time).map_err(|_| malformed("no valid time"))?,
    };
    if sum.is_some_and(|sum| sum != checksum(&key, &record)) {
        (record.kind, record.payload) = (RecordKind::Effect, Arc::default());
    }
    Ok((key, record))
}

fn bind<'a>(query: Query<'a>, key: &str, record: &Record) -> Query<'a> {
    let query = query.bind(key).bind(record.kind.as_str());
    let query = query.bind(record.version).bind(&*record.payload);
    let query = query.bind(record.recorded_at.as_millisecond());
    query.bind(checksum(key, record))
}

impl Session<'_> {
    /// Locks a job's row until the transaction ends. Returns `false` if the attempt has been
    /// superseded. One that has completed its job has not.
    pub async fn hold_attempt(&mut self, fence: &Fence) -> Result<bool, Error> {
        let lock = match self.is_postgres() {
            true => "FOR NO KEY UPDATE",
            false => "",
        };
        let sql = format!(
            "SELECT id FROM {{schema}}.river_job
             WHERE id = $2 AND state IN ('running', 'completed')
               AND {{owner}} = $3 AND attempt = $4 AND attempted_at = {{time $1}} {lock}"
        );
        let query = self.phrased(&sql).bind(fence.attempted_at.to_string());
        let query = query.bind(fence.job.0).bind(&*fence.owner);
        let rows: Vec<(i64,)> = query.bind(i32::from(fence.attempt)).fetch().await?;
        Ok(!rows.is_empty())
    }

    /// Reads one record.
    pub async fn find_record(
        &mut self,
        holder: Holder<'_>,
        key: &str,
    ) -> Result<Option<Record>, Error> {
        let query = self.of_holder(holder, &format!("{SELECT} AND key = $2"));
        let row = query.bind(key).fetch().await?.pop();
        Ok(row.map(read).transpose()?.map(|(_, record)| record))
    }

    /// Reads all of a holder's records with their keys, oldest first.
    pub async fn records(&mut self, holder: Holder<'_>) -> Result<Vec<(String, Record)>, Error> {
        let query = self.of_holder(holder, &format!("{SELECT} ORDER BY id"));
        query.fetch().await?.into_iter().map(read).collect()
    }

    /// Writes a record. Returns `false`, and changes nothing, if its key has one.
    pub async fn add_record(
        &mut self,
        holder: Holder<'_>,
        key: &str,
        record: &Record,
    ) -> Result<bool, Error> {
        let query = self.of_holder(holder, &format!("{INSERT} DO NOTHING"));
        Ok(bind(query, key, record).execute().await? == 1)
    }

    /// Writes a record in place of any that its key has.
    pub async fn set_record(
        &mut self,
        holder: Holder<'_>,
        key: &str,
        record: &Record,
    ) -> Result<(), Error> {
        let sql = format!(
            "{INSERT} DO UPDATE
             SET kind = $3, version = $4, payload = $5, recorded_at = $6, checksum = $7"
        );
        let query = self.of_holder(holder, &sql);
        bind(query, key, record).execute().await.map(drop)
    }

    /// Deletes all of a holder's records.
    pub async fn delete_records(&mut self, holder: Holder<'_>) -> Result<(), Error> {
        let sql = "DELETE FROM {schema}.braidway_record WHERE {holder} = $1";
        self.of_holder(holder, sql).execute().await.map(drop)
    }

    /// A statement in which `{holder}` is the holder's column, and `$1` its value.
    fn of_holder(&mut self, holder: Holder<'_>, template: &str) -> Query<'_> {
        let sql = |column| template.replace("{holder}", column);
        match holder {
            Holder::Scope(name) => self.query(&sql("scope")).bind(name),
            Holder::Job(id) => self.query(&sql("job_id")).bind(id.0),
        }
    }
}

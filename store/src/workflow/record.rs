//! The statements on `braidway_record`.
//!
//! A job's record is written in a transaction that has [locked](crate::Attempts::lock_attempt) the
//! job, so a superseded attempt records nothing, and no record outlives its job.
//!
//! A row that fails its checksum reads as a step's record with an empty payload, which no step has.

use std::sync::Arc;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Workflows;
use crate::dialect::Dialect;
use crate::{Error, JobId, Query};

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
pub enum RecordOwner<'a> {
    /// A scope that the application has named.
    Scope(&'a str),
    /// A job.
    Job(JobId),
}

impl RecordOwner<'_> {
    fn column(self) -> &'static str {
        match self {
            Self::Scope(_) => "scope",
            Self::Job(_) => "job_id",
        }
    }

    fn bind(self, query: Query<'_>) -> Query<'_> {
        match self {
            Self::Scope(name) => query.bind(name),
            Self::Job(id) => query.bind(id.0),
        }
    }
}

/// The records of the owner `$1`.
fn select(dialect: &Dialect, owner: RecordOwner<'_>) -> String {
    let column = owner.column();
    let schema = &dialect.schema;
    format!(
        "SELECT key, kind, version, payload, recorded_at, checksum
         FROM {schema}.braidway_record WHERE {column} = $1"
    )
}

/// An insert for the owner `$1`, up to what it does on a conflict.
fn insert(dialect: &Dialect, owner: RecordOwner<'_>) -> String {
    let column = owner.column();
    let schema = &dialect.schema;
    format!(
        "INSERT INTO {schema}.braidway_record
             ({column}, key, kind, version, payload, recorded_at, checksum)
         VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT ({column}, key)
           WHERE {column} IS NOT NULL"
    )
}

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

impl Workflows<'_, '_> {
    /// Reads one record.
    pub async fn find_record(
        mut self,
        owner: RecordOwner<'_>,
        key: &str,
    ) -> Result<Option<Record>, Error> {
        let dialect = self.dialect();
        let sql = format!("{} AND key = $2", select(&dialect, owner));
        let query = owner.bind(self.query(&sql));
        let row = query.bind(key).fetch().await?.pop();
        Ok(row.map(read).transpose()?.map(|(_, record)| record))
    }

    /// Reads all of an owner's records with their keys, oldest first.
    pub async fn records(mut self, owner: RecordOwner<'_>) -> Result<Vec<(String, Record)>, Error> {
        let dialect = self.dialect();
        let sql = format!("{} ORDER BY id", select(&dialect, owner));
        let query = owner.bind(self.query(&sql));
        query.fetch().await?.into_iter().map(read).collect()
    }

    /// Writes a record. Returns `false`, and changes nothing, if its key has one.
    pub async fn add_record(
        mut self,
        owner: RecordOwner<'_>,
        key: &str,
        record: &Record,
    ) -> Result<bool, Error> {
        let dialect = self.dialect();
        let sql = format!("{} DO NOTHING", insert(&dialect, owner));
        let query = owner.bind(self.query(&sql));
        Ok(bind(query, key, record).execute().await? == 1)
    }

    /// Writes a record in place of any that its key has.
    pub async fn set_record(
        mut self,
        owner: RecordOwner<'_>,
        key: &str,
        record: &Record,
    ) -> Result<(), Error> {
        let dialect = self.dialect();
        let sql = format!(
            "{} DO UPDATE
             SET kind = $3, version = $4, payload = $5, recorded_at = $6, checksum = $7",
            insert(&dialect, owner)
        );
        let query = owner.bind(self.query(&sql));
        bind(query, key, record).execute().await.map(drop)
    }

    /// Deletes all of an owner's records.
    pub async fn delete_records(mut self, owner: RecordOwner<'_>) -> Result<(), Error> {
        let column = owner.column();
        let schema = self.dialect().schema;
        let sql = format!("DELETE FROM {schema}.braidway_record WHERE {column} = $1");
        owner.bind(self.query(&sql)).execute().await.map(drop)
    }
}

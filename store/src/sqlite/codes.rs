//! What SQLite's error codes mean to us.

use sqlx::error::DatabaseError;
use sqlx::sqlite::SqliteError;

use crate::class::Class;

const BUSY: u32 = 5;
const LOCKED: u32 = 6;
const NO_MEMORY: u32 = 7;
const IO: u32 = 10;
const FULL: u32 = 13;
const LOCKING_PROTOCOL: u32 = 15;
const SCHEMA_CHANGED: u32 = 17;
const TOO_BIG: u32 = 18;
const CONSTRAINT: u32 = 19;
const MISMATCH: u32 = 20;

pub(crate) fn class(error: &(dyn DatabaseError + 'static)) -> Option<Class> {
    Some(match primary_code(error)? {
        BUSY | LOCKED | NO_MEMORY | IO | FULL | LOCKING_PROTOCOL | SCHEMA_CHANGED => Class::Outage,
        TOO_BIG | CONSTRAINT | MISMATCH => Class::Refusal,
        _ => Class::Fault,
    })
}

pub(crate) fn is_busy(error: &(dyn DatabaseError + 'static)) -> bool {
    matches!(primary_code(error), Some(BUSY | LOCKED))
}

/// An extended code has its primary code in the low byte.
fn primary_code(error: &(dyn DatabaseError + 'static)) -> Option<u32> {
    let code = error.try_downcast_ref::<SqliteError>()?.code()?;
    code.parse::<u32>().ok().map(|code| code & 0xff)
}

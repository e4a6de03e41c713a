//! What SQLite's error codes mean to us.

use sqlx::error::DatabaseError;
use sqlx::sqlite::SqliteError;

pub(crate) fn is_transient(error: &(dyn DatabaseError + 'static)) -> bool {
    const FULL: u32 = 13;
    is_busy(error) || primary_code(error) == Some(FULL)
}

pub(crate) fn is_busy(error: &(dyn DatabaseError + 'static)) -> bool {
    const BUSY: u32 = 5;
    const LOCKED: u32 = 6;
    matches!(primary_code(error), Some(BUSY | LOCKED))
}

pub(crate) fn is_refusal(error: &(dyn DatabaseError + 'static)) -> bool {
    const TOO_BIG: u32 = 18;
    const CONSTRAINT: u32 = 19;
    const MISMATCH: u32 = 20;
    matches!(primary_code(error), Some(TOO_BIG | CONSTRAINT | MISMATCH))
}

/// An extended code has its primary code in the low byte.
fn primary_code(error: &(dyn DatabaseError + 'static)) -> Option<u32> {
    let code = error.try_downcast_ref::<SqliteError>()?.code()?;
    code.parse::<u32>().ok().map(|code| code & 0xff)
}

//! What the server's error codes mean to us.

use sqlx::error::DatabaseError;
use sqlx::postgres::PgDatabaseError;

pub(crate) fn is_transient(error: &(dyn DatabaseError + 'static)) -> bool {
    let Some(error) = error.try_downcast_ref::<PgDatabaseError>() else {
        return false;
    };
    match error.code() {
        // Serialisation failure, deadlock, lock timeout, too many connections, idle timeout.
        "40001" | "40P01" | "55P03" | "53300" | "25P03" => true,
        // The disk is full, until a checkpoint, a cleaner or an operator makes room.
        "53100" => true,
        // The login was refused, as it is between a password's change and the pool's replacement.
        "28000" | "28P01" => true,
        // The connection broke, or the server is stopping or starting.
        code => code.starts_with("08") || code.starts_with("57P0"),
    }
}

pub(crate) fn is_refusal(error: &(dyn DatabaseError + 'static)) -> bool {
    let Some(error) = error.try_downcast_ref::<PgDatabaseError>() else {
        return false;
    };
    match error.code() {
        // Two rows for one key, a view's check, a value too large to index, a trigger's `RAISE`.
        "21000" | "44000" | "54000" | "P0001" => true,
        // Data exceptions and broken constraints.
        code => code.starts_with("22") || code.starts_with("23"),
    }
}

//! What the server's error codes mean to us.

use sqlx::error::DatabaseError;
use sqlx::postgres::PgDatabaseError;

use super::class::Class::{self, Fault, Outage, Refusal};

pub(crate) const NULL: &str = "23502";
pub(crate) const NO_PARENT: &str = "23503";
pub(crate) const CHECK: &str = "23514";
pub(crate) const NO_PRIVILEGE: &str = "42501";

/// Every class of the manual's appendix of error codes, after the codes that differ from theirs.
const CLASSES: &[(Class, &[&str])] = &[
    // A read-only server, as in a failover, and transactions that ran out of time.
    (Outage, &["25006", "25P03", "25P04"]),
    // An object in use, and a lock that was not granted in time.
    (Outage, &["55006", "55P03"]),
    // A sequence has run out, a setting's limit is reached, the database was dropped, a file is amiss.
    (
        Fault,
        &["2200H", "53400", "57P04", "58P01", "58P02", "58P03"],
    ),
    // A statement with too many columns or arguments.
    (Fault, &["54011", "54023"]),
    // A deferred constraint, and an exception that a function in another language has raised.
    (Refusal, &["40002", "38000"]),
    // Connections; logins, which are refused between a password's change and the pool's replacement;
    // deadlocks; a lack of disk, memory or connections; cancels and restarts; I/O; an old snapshot.
    (Outage, &["08", "28", "40", "53", "57", "58", "72"]),
    // Two rows for one key, values, constraints, triggers, a view's check, a value too large.
    (Refusal, &["09", "21", "22", "23", "27", "44", "54", "P0"]),
    (
        Fault,
        &[
            "00", "01", "02", "03", "0A", "0B", "0F", "0L", "0P", "0Z", "10", "20", "24", "25",
            "26", "2B", "2D", "2F", "34", "38", "39", "3B", "3D", "3F", "42", "55", "F0", "HV",
            "XX",
        ],
    ),
];

pub(crate) fn class(error: &(dyn DatabaseError + 'static)) -> Option<Class> {
    let error = error.try_downcast_ref::<PgDatabaseError>()?;
    Some(match (error.code(), error.routine()) {
        // A policy that refuses a row has the code of a missing privilege.
        (NO_PRIVILEGE, Some("ExecWithCheckOptions")) => Refusal,
        (code, _) => class_of(code),
    })
}

/// A code of no known class is one that the application's own trigger has raised.
pub(crate) fn class_of(code: &str) -> Class {
    listed(code).unwrap_or(Refusal)
}

fn listed(code: &str) -> Option<Class> {
    let has = |starts: &[&str]| starts.iter().any(|start| code.starts_with(start));
    let found = CLASSES.iter().find(|(_, starts)| has(starts));
    found.map(|&(class, _)| class)
}

/// Whether a row is refused with this code whatever other rows there are.
pub(crate) fn is_of_one_row(code: &str) -> bool {
    code.starts_with("22") || matches!(code, NULL | CHECK | "44000" | "54000")
}

#[cfg(test)]
mod tests {
    use braidway_testbed::TestDatabase;

    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL; run scripts/test"]
    fn every_code_in_the_servers_own_list_has_its_class() {
        braidway_testbed::run(async {
            let read = "SELECT pg_read_file(setting || '/errcodes.txt') FROM pg_config WHERE name = 'SHAREDIR'";
            let list = TestDatabase::postgres().await.sql(read).await.remove(0);
            let mut classes = std::collections::HashMap::new();
            for line in list.lines() {
                if let [code, "E", _, name] = Vec::from_iter(line.split_whitespace())[..] {
                    classes.insert(name, listed(code).unwrap_or_else(|| panic!("{line}")));
                }
            }
            assert!(classes.len() > 200);
            let outages = "connection_failure read_only_sql_transaction query_canceled out_of_memory \
                           disk_full too_many_connections admin_shutdown cannot_connect_now io_error \
                           deadlock_detected serialization_failure lock_not_available invalid_password";
            let refusals = "check_violation unique_violation invalid_text_representation raise_exception \
                            assert_failure with_check_option_violation numeric_value_out_of_range";
            let faults = "sequence_generator_limit_exceeded undefined_table insufficient_privilege \
                          database_dropped in_failed_sql_transaction data_corrupted";
            for (class, names) in [(Outage, outages), (Refusal, refusals), (Fault, faults)] {
                for name in names.split_whitespace() {
                    assert_eq!(classes[name], class, "{name}");
                }
            }
        });
    }
}

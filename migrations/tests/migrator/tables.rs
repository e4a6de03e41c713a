//! What River's clients rely on in `river_job`.

use braidway_testbed::{TestDatabase, on_both_databases};

use crate::session::Session;

on_both_databases!(
    a_key_is_held_in_the_states_of_its_mask,
    checks_refuse_impossible_jobs
);

/// In the order of their bits.
const STATES: [&str; 8] = [
    "available",
    "cancelled",
    "completed",
    "discarded",
    "pending",
    "retryable",
    "running",
    "scheduled",
];

async fn a_key_is_held_in_the_states_of_its_mask(database: &TestDatabase) {
    let mut session = Session::migrated(database).await;
    let (mask_type, holds) = if database.is_postgres() {
        (
            "bit(8)",
            "river_job_state_in_bitmask(unique_states, state)".to_owned(),
        )
    } else {
        // River's inserts have this shape, which SQLite must recognise as the index's.
        let branch = |bit| format!("WHEN '{}' THEN unique_states & (1 << {bit}) ", STATES[bit]);
        let branches: String = (0..STATES.len()).map(branch).collect();
        ("integer", format!("CASE state {branches} ELSE 0 END >= 1"))
    };
    for (bit, state) in STATES.into_iter().enumerate() {
        let finalized_at = match state {
            "cancelled" | "completed" | "discarded" => "CURRENT_TIMESTAMP",
            _ => "NULL",
        };
        for (mask, rows) in [(1u8 << bit, 1), (!(1u8 << bit), 2)] {
            let job = format!(
                "('mail', '{{}}', '{state}', {finalized_at}, '{state}{mask}', CAST({mask} AS {mask_type}))"
            );
            let twice = format!(
                "INSERT INTO river_job (kind, args, state, finalized_at, unique_key, unique_states)
                VALUES {job}, {job}
                ON CONFLICT (unique_key)
                    WHERE unique_key IS NOT NULL AND unique_states IS NOT NULL AND {holds}
                DO NOTHING RETURNING kind"
            );
            assert_eq!(session.run(&twice).await.len(), rows, "{state}, {mask:08b}");
        }
    }
}

async fn checks_refuse_impossible_jobs(database: &TestDatabase) {
    let mut session = Session::migrated(database).await;
    let (longest, too_long) = ("é".repeat(127), "é".repeat(128));
    let insert = format!(
        "INSERT INTO river_job (kind, queue, priority, args) VALUES ('{longest}', '{longest}', 4, '{{}}')"
    );
    session.run(&insert).await;

    for (change, check) in [
        ("state = 'completed'", "finalized_or_finalized_at_null"),
        (
            "finalized_at = CURRENT_TIMESTAMP",
            "finalized_or_finalized_at_null",
        ),
        ("priority = 0", "priority_in_range"),
        ("priority = 5", "priority_in_range"),
        ("kind = ''", "kind_length"),
        (&format!("kind = '{too_long}'"), "kind_length"),
        ("queue = ''", "queue_length"),
        (&format!("queue = '{too_long}'"), "queue_length"),
        ("state = 'sleeping'", "state"),
    ] {
        let update = format!("UPDATE river_job SET {change}");
        let error = session.try_run(&update).await.unwrap_err().to_string();
        assert!(error.contains(check), "{change}: {error}");
    }
}

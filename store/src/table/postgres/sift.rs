//! Finding the rows that a table refuses, on the server, with no round trip for each.

use std::collections::BTreeSet;

use sqlx::AssertSqlSafe;

use super::catalog::{Check, read_checks};
use super::insertion::{Insertion, arrays, each, given, run_unprepared};
use crate::connection::postgres::Conn;
use crate::dialect::quote;
use crate::table::cell::Kinds;

/// A row that was refused: its index, the error's code, and its message.
pub(super) type Failure = (usize, String, String);

/// Writes slices of the rows in order, each under a savepoint. A slice shrinks while it fails, and
/// grows while it does not. A block takes no parameters and returns nothing, so settings carry both.
fn in_slices(arrays: &str, statement: &str) -> String {
    format!("
         #variable_conflict use_column
         DECLARE
             {arrays}
             braidway_first int := 1; braidway_last int; braidway_size int := 64;
             braidway_failures json[] := '{{}}';
         BEGIN
             -- Any other plan would copy the arrays.
             SET LOCAL plan_cache_mode = force_generic_plan;
             SET LOCAL jit = off;
             WHILE braidway_first <= cardinality(braidway_0) LOOP
                 braidway_last := least(braidway_first + braidway_size - 1, cardinality(braidway_0));
                 BEGIN
                     {statement};
                     braidway_first := braidway_last + 1;
                     braidway_size := least(braidway_size * 3 / 2 + 1, 4096);
                 EXCEPTION WHEN OTHERS THEN
                     -- These classes are outages.
                     IF left(SQLSTATE, 2) IN ('08', '25', '40', '53', '55', '57', '58') THEN RAISE; END IF;
                     IF braidway_first = braidway_last THEN
                         braidway_failures := array_append(braidway_failures,
                             json_build_array(braidway_first - 1, SQLSTATE, left(SQLERRM, 16384)));
                         braidway_first := braidway_last + 1;
                     END IF;
                     braidway_size := greatest(braidway_size / 4, 1);
                 END;
             END LOOP;
             SET LOCAL plan_cache_mode TO DEFAULT;
             PERFORM set_config('braidway.failures', to_json(braidway_failures)::text, true);
         END")
}

/// The rows that break a `NOT NULL` or a `CHECK`, each with the reason. One query over only the
/// fields that those read finds them all.
pub(super) async fn failing_checks(
    conn: &mut Conn<'_>,
    insertion: &Insertion<'_>,
) -> sqlx::Result<Vec<(usize, String)>> {
    let Insertion { load, columns, .. } = insertion;
    let may_lack = |&field: &usize| columns[field].is_required && load.has(field, Kinds::NULL);
    let not_null = (0..columns.len()).filter(may_lack).map(|field| Check {
        reason: format!(
            "null value in column \"{}\" of relation {} violates not-null constraint",
            load.columns[field],
            quote(load.name.unwrap_or_default()),
        ),
        condition: format!("num_nulls({}) = 0", quote(&load.columns[field])),
        fields: vec![field],
    });
    let mut checks = Vec::from_iter(not_null);
    checks.extend(read_checks(conn, load).await?);
    if checks.is_empty() {
        return Ok(Vec::new());
    }
    let fields = BTreeSet::from_iter(checks.iter().flat_map(|check| check.fields.clone()));
    let fields = Vec::from_iter(fields);
    let typed = each(fields.iter(), |&field| {
        let (value, column) = (insertion.value(field), &columns[field]);
        let name = quote(&load.columns[field]);
        format!("{value}::{} {} AS {name}", column.exact, column.collate)
    });
    let case = |(n, check): (_, &Check)| format!(" WHEN NOT ({}) THEN {n}", check.condition);
    let sql = format!(
        "SELECT position - 1, broken FROM (
             SELECT position, (SELECT CASE {} END FROM (SELECT {typed}) AS typed) AS broken FROM {}
             OFFSET 0
         ) AS checked WHERE broken IS NOT NULL",
        String::from_iter(checks.iter().enumerate().map(case)),
        given(&fields),
    );
    let query = sqlx::query_as_with(AssertSqlSafe(sql), arrays(load, &fields)?);
    let broken: Vec<(i64, i32)> = query.persistent(false).fetch_all(conn.raw()).await?;
    let explain = |(row, check)| (row as usize, checks[check as usize].reason.clone());
    Ok(broken.into_iter().map(explain).collect())
}

/// Writes each row that the table takes after those before it, and returns the others.
pub(super) async fn write_in_order(
    conn: &mut Conn<'_>,
    insertion: &Insertion<'_>,
) -> sqlx::Result<Vec<Failure>> {
    let fields = insertion.fields();
    let pass = each(fields.iter(), |field| {
        format!(
            "set_config('braidway.c{field}', ${}::text[]::text, true) IS NULL",
            field + 1
        )
    });
    let arrays = arrays(insertion.load, &fields)?;
    run_unprepared(conn, format!("SELECT {pass}"), arrays).await?;

    let declare = |n| format!("braidway_{n} text[] := current_setting('braidway.c{n}')::text[];");
    let slice = format!(
        "(SELECT {}, position FROM generate_series(braidway_first, braidway_last)
         AS slice (position)) AS given",
        each(fields.iter(), |n| format!("braidway_{n}[position] AS c{n}"))
    );
    let declarations = String::from_iter(fields.iter().map(declare));
    let block = in_slices(&declarations, &insertion.of_all(&slice));
    let block = block.replace('\\', r"\\").replace('\'', "''");
    run_unprepared(conn, format!("DO E'{block}'"), Default::default()).await?;

    let failures = sqlx::query_scalar("SELECT current_setting('braidway.failures')");
    let failures: String = failures.fetch_one(conn.raw()).await?;
    serde_json::from_str(&failures).map_err(|error| sqlx::Error::Decode(error.into()))
}

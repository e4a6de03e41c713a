//! PostgreSQL's part in the statements on limits.

use super::Link;
use super::jobs::{COLUMNS, EARLIER_OWNERS, NEXT_ATTEMPT, decode};
use crate::limit::Dialect;
use crate::{JobRow, Process};

static DIALECT: Dialect = Dialect {
    // A plan may be cached while the tables are empty, so only walks of an index are left to it.
    // Every claim from the queue waits for this transaction, so it may idle less than others.
    settings: Some(
        "SELECT set_config('idle_in_transaction_session_timeout', '5s', true),
                set_config('enable_seqscan', 'off', true),
                set_config('enable_bitmapscan', 'off', true),
                set_config('enable_hashjoin', 'off', true),
                set_config('enable_mergejoin', 'off', true),
                set_config('enable_material', 'off', true),
                set_config('enable_sort', 'off', true),
                set_config('jit', 'off', true)",
    ),
    path: str::to_owned,
    words: &[
        (
            "{lane}",
            "($1 || '=' || CASE
                 WHEN jsonb_typeof(job.args #> string_to_array($2, '.')) IN ('string', 'number')
                 THEN left(job.args #>> string_to_array($2, '.'), 256) ELSE '' END)",
        ),
        ("{known}", "$3::jsonb ? kind"),
        ("{list}", "json_array_elements_text($4::json)"),
        ("{map}", "json_each_text($4::json)"),
        ("{json_value}", "value::json"),
        ("{among}", "= ANY (ARRAY ("),
        ("{end}", "))"),
        (
            "{clock}",
            "((extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1000)",
        ),
        (
            "{lease_left}",
            "floor(extract(epoch FROM expires_at - clock_timestamp()) * 1000)::bigint",
        ),
        ("{greatest}", "greatest"),
        ("{marked}", r#"metadata || '{"braidway:held": true}'"#),
        (
            "{unmarked}",
            "CASE jsonb_typeof(metadata) WHEN 'object' THEN metadata - 'braidway:held' ELSE metadata END",
        ),
        ("{skip_locked}", "FOR UPDATE SKIP LOCKED"),
        ("{keep}", "FOR KEY SHARE"),
    ],
};

impl Link<'_> {
    pub(crate) fn limit_dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    pub(crate) async fn claim_chosen(
        &mut self,
        process: &Process,
        chosen: &str,
        ids: &str,
    ) -> sqlx::Result<Vec<JobRow>> {
        let sql = DIALECT.fill(&format!(
            "UPDATE {{schema}}.river_job AS job SET
                 state = 'running',
                 attempt = {NEXT_ATTEMPT},
                 attempted_at = statement_timestamp(),
                 attempted_by = {EARLIER_OWNERS} || $1::text,
                 metadata = CASE state WHEN 'pending' THEN {{unmarked}} ELSE metadata END
             WHERE id {{among}} {chosen} {{end}}
             RETURNING {COLUMNS}"
        ));
        let query = sqlx::query(self.sql(&sql.replace("$4", "$2")));
        let query = query.bind(&process.engine_id).bind(ids).try_map(decode);
        query.fetch_all(&mut *self.handle).await
    }
}

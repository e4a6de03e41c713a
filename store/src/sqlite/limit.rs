//! SQLite's part in the statements on limits.

use super::jobs::{COLUMNS, NEXT_ATTEMPT, decode, signed, statement};
use super::{Link, amended};
use crate::limit::Dialect;
use crate::{JobRow, Process};

static DIALECT: Dialect = Dialect {
    settings: None,
    path: |path| format!("$.\"{}\"", path.replace('.', "\".\"")),
    words: &[
        // In hexadecimal, since JSON's escapes can spell text that is not UTF-8.
        (
            "{lane}",
            "($1 || '=' || CASE WHEN NOT json_valid(job.args, 9) THEN ''
                 WHEN json_type(job.args, $2) IN ('text', 'integer', 'real')
                 THEN hex(substr(job.args ->> $2, 1, 256)) ELSE '' END)",
        ),
        ("{known}", "+kind IN (SELECT value FROM json_each($3))"),
        ("{list}", "json_each($4)"),
        ("{map}", "json_each($4)"),
        ("{json_value}", "value"),
        ("{among}", "IN ("),
        ("{end}", ")"),
        (
            "{clock}",
            "(CAST(round(unixepoch('subsec') * 1000) AS integer) * 1000000)",
        ),
        ("{lease_left}", "NULL"),
        ("{greatest}", "max"),
        (
            "{marked}",
            amended!(r#"jsonb_set(metadata, '$."braidway:held"', jsonb('true'))"#),
        ),
        (
            "{unmarked}",
            amended!(r#"jsonb_remove(metadata, '$."braidway:held"')"#),
        ),
        ("{skip_locked}", ""),
        ("{keep}", ""),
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
        let signed = signed("$1");
        let sql = DIALECT.fill(&format!(
            "UPDATE river_job SET
                 state = 'running',
                 attempt = {NEXT_ATTEMPT},
                 attempted_at = {{now}},
                 attempted_by = {signed},
                 metadata = iif(state = 'pending', {{unmarked}}, metadata)
             WHERE id IN ({chosen})
             RETURNING {COLUMNS}"
        ));
        let query = statement(self.fill(&sql.replace("$4", "$2")));
        let query = query.bind(&process.engine_id).bind(ids).try_map(decode);
        query.fetch_all(&mut *self.handle).await
    }
}

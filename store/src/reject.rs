//! Items that a run set aside.

use serde::Serialize;

use crate::session::Link;
use crate::{Error, Rows, RunId, Session, diagnostic};

/// An item that was set aside, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reject {
    /// The source, stage or sink that refused it.
    pub stage: String,
    /// The file that its record is in, if the input has files.
    pub file: Option<String>,
    /// Where its record starts in that file, or in the input.
    pub line: u64,
    /// The source's record, or after a durable edge the item that crossed it, as JSON. A NUL is
    /// written `\0`.
    pub content: String,
    /// What was wrong, cut to 16 KiB.
    pub reason: String,
}

impl Reject {
    /// A reject with its text made fit to store.
    pub fn new(stage: &str, file: Option<&str>, line: u64, content: &str, reason: &str) -> Self {
        Self {
            stage: stage.to_owned(),
            file: file.map(diagnostic::escape),
            line,
            content: diagnostic::escape(content),
            reason: diagnostic::abridge(reason),
        }
    }
}

#[derive(Serialize)]
struct Stored<'a> {
    run_id: i64,
    stage: &'a str,
    file: Option<&'a str>,
    line: i64,
    content: &'a str,
    reason: &'a str,
}

impl Session<'_> {
    /// Stores rejects. [`Self::record`] counts them.
    pub async fn reject(&mut self, run: RunId, rejects: &[&Reject]) -> Result<(), Error> {
        let (mut rows, table) = on_database!(&self.link, Link(link) => {
            (Rows::new(link.cells().into()), link.fill("{schema}.braidway_reject"))
        });
        for reject in rejects {
            let stored = Stored {
                run_id: run.0,
                stage: &reject.stage,
                file: reject.file.as_deref(),
                line: reject.line as i64,
                content: &reject.content,
                reason: &reject.reason,
            };
            rows.push(&stored)
                .map_err(|unfit| sqlx::Error::Encode(unfit.into()))?;
        }
        self.load_into(&table, &[&rows]).await
    }

    /// The rejects of a run from the first `lines` lines, from line `from` on, that have any, in order.
    pub async fn rejects(
        &mut self,
        run: RunId,
        from: u64,
        lines: u32,
    ) -> Result<Vec<Reject>, Error> {
        let sql = "
            SELECT stage, file, line, content, reason FROM {schema}.braidway_reject
            WHERE run_id = $1 AND line IN (
                SELECT DISTINCT line FROM {schema}.braidway_reject
                WHERE run_id = $1 AND line >= $2 ORDER BY line LIMIT $3
            )
            ORDER BY line, id";
        let query = self.query(sql).bind(run.0).bind(from as i64);
        let rows = query.bind(i64::from(lines)).fetch().await?;
        let reject = |(stage, file, line, content, reason): (_, _, i64, _, _)| Reject {
            stage,
            file,
            line: line as u64,
            content,
            reason,
        };
        Ok(rows.into_iter().map(reject).collect())
    }
}

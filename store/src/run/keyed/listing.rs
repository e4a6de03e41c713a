//! A run's stages and their cells, for a reader who has neither the pipeline nor its key groups.

use std::ops::Range;

use super::{KeyGroup, Stages};
use crate::{Error, RunId};

/// The most cells in a page, and the most bytes of a value that comes with it.
const PAGE: usize = 256;
const SMALL: usize = 4096;

/// A part of a run that keeps state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageRow {
    /// Its row.
    pub id: i64,
    /// Its name.
    pub name: String,
    /// What it is, in words.
    pub signature: String,
    /// The time up to which its timers fire, once it has one.
    pub watermark: Option<i64>,
}

/// A cell's name, when it expires, and its value unless that is large.
pub type ListedCell = (Vec<u8>, Option<i64>, Option<Vec<u8>>);

impl Stages<'_, '_> {
    /// The stages of a run, by name.
    pub async fn stages_of(mut self, run: RunId) -> Result<Vec<StageRow>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT id, name, signature, watermark FROM {schema}.braidway_stage
             WHERE run_id = $1 ORDER BY name"
        );
        let rows = self.query(&sql).bind(run.0).fetch().await?;
        let stage = |(id, name, signature, watermark)| StageRow {
            id,
            name,
            signature,
            watermark,
        };
        Ok(rows.into_iter().map(stage).collect())
    }

    /// The first cells whose names are in a range, and takes them out of it. They are little over 1 MiB
    /// together, however large their values are.
    pub async fn list_cells(
        self,
        group: KeyGroup,
        names: &mut Range<Vec<u8>>,
    ) -> Result<Vec<ListedCell>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT cell, expires, CASE WHEN length(value) <= {SMALL} THEN value END
             FROM {schema}.braidway_state
             WHERE stage = $1 AND key_group = $2 AND cell >= $3 AND cell < $4
             ORDER BY cell LIMIT {PAGE}"
        );
        let mut ordered = self.session.on_indexes().await?;
        let mut stages = ordered.stages();
        let query = stages.on_group(&sql, group).bind(&*names.start);
        let cells: Vec<ListedCell> = query.bind(&*names.end).fetch().await?;
        names.start = match cells.get(PAGE - 1) {
            Some((last, ..)) => [&**last, &[0]].concat(),
            None => names.end.clone(),
        };
        Ok(cells)
    }
}

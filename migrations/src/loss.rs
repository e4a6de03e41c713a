//! What a plan removes, read from its own statements so that the two cannot disagree.

use std::collections::BTreeSet;

use crate::{Dialect, Direction, Migration};

/// A table whose rows a [`Plan`](crate::Plan) would remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// The table's name, without a schema.
    pub table: &'static str,
    /// How many rows it had when it was counted.
    pub rows: u64,
}

impl Loss {
    /// The tables that a step drops and does not fill again. Some may not exist yet.
    pub(crate) fn tables(
        steps: &[Migration],
        direction: Direction,
        dialect: &Dialect,
    ) -> BTreeSet<&'static str> {
        let bare = |name: &'static str| name.trim().trim_start_matches("{schema}.");
        let mut tables = BTreeSet::new();
        for step in steps {
            let sql = step.template(direction, dialect);
            let after = |verb| sql.lines().filter_map(move |line| line.strip_prefix(verb));
            let filled = after("INSERT INTO ").filter_map(|rest| rest.split(' ').next());
            let filled = Vec::from_iter(filled.map(bare));
            let dropped =
                after("DROP TABLE ").flat_map(|rest| rest.trim_end_matches(';').split(','));
            tables.extend(dropped.map(bare).filter(|table| !filled.contains(table)));
        }
        // The record of the steps themselves is nobody's data.
        tables.remove("river_migration");
        tables
    }
}

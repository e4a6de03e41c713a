//! Which of the input's columns goes into which of the table's.

use braidway::source::{Column, Schema, SchemaError};

use super::options::{Matching, Options};
use crate::failure::Failure;

/// The index of the column that was meant by a name on the command line.
fn find(columns: &[Column], name: &str, flag: &str, whose: &str) -> Result<usize, Failure> {
    let plain = columns
        .iter()
        .map(|it| Column::new(it.name(), it.column_type()));
    match Schema::new(plain).find(name) {
        Ok(Some(index)) => Ok(index),
        Err(SchemaError::Unclear(_, one, other)) => Err(Failure::new(format!(
            "{flag} names {name:?}, which could be {one:?} or {other:?}; spell it as the {whose} does"
        ))),
        _ => {
            let names =
                Vec::from_iter(columns.iter().take(50).map(|it| format!("{:?}", it.name())));
            Err(Failure::new(format!(
                "{flag} names {name:?}, which is no column of the {whose}; that has {}",
                names.join(", ")
            )))
        }
    }
}

/// The table's spelling of a name that a flag gives.
pub(super) fn named(columns: &[Column], name: &str) -> Result<String, Failure> {
    Ok(columns[find(columns, name, "an option", "table")?]
        .name()
        .to_owned())
}

impl Matching {
    pub(super) fn ignoring(&self, schema: Schema) -> Schema {
        self.ignore.iter().fold(schema, Schema::ignore)
    }

    /// The columns of a new table for an input that has these.
    pub(super) fn of_new_table(&self, input: &[Column]) -> Result<Vec<Column>, Failure> {
        let mut columns = input.to_vec();
        for (name, column) in &self.map {
            let index = find(input, name, "--map", "input")?;
            columns[index] = columns[index].clone().rename(column);
        }
        let ignored = self.ignoring(Schema::new(input.to_vec()));
        let kept = input
            .iter()
            .zip(columns)
            .filter(|(it, _)| !ignored.ignores(it.name()));
        Ok(kept.map(|(_, column)| column).collect())
    }

    /// The new table's columns for those of the input's key, unless one is left out.
    pub(super) fn key_of_new_table(&self, columns: &[Column], key: &[String]) -> Vec<String> {
        let schema = self.ignoring(Schema::new(columns.to_vec()));
        let column = |name: &String| Some(columns[schema.find(name).ok()??].name().to_owned());
        Option::from_iter(key.iter().map(column)).unwrap_or_default()
    }
}

/// What the source is to read, for a table that has these columns.
pub(super) fn schema(options: &Options, table: &[Column]) -> Result<Schema, Failure> {
    let mut columns = table.to_vec();
    for (name, column) in &options.matching.map {
        let index = find(table, column, "--map", "table")?;
        columns[index] = columns[index].clone().alias(name);
    }
    for name in options
        .writing
        .upsert
        .iter()
        .chain(&options.writing.if_newer)
    {
        let index = find(table, name, "--upsert or --if-newer", "table")?;
        columns[index] = columns[index].clone().required();
    }
    Ok(options.matching.ignoring(Schema::new(columns)))
}

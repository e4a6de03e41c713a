//! What the footers of an input say.

use braidway::BoxError;
use braidway::pipeline::Outage;
use braidway::source::{Column, ColumnType, Schema};
use braidway::storage::Entry;
use futures_util::{StreamExt, stream};

use super::decode::Footer;
use super::input::{FILES_AT_ONCE, File, Input};

/// Shows `see` each footer that can be read, while it asks for more.
///
/// A file with a fault is left for the run to refuse, so that the others load, unless there is no other.
async fn footers(input: &Input, mut see: impl FnMut(&Footer) -> bool) -> Result<(), BoxError> {
    let open = |entry: Entry| async move {
        let opened = File::open(entry.location().clone(), entry.metadata()?.clone()).await;
        opened.map_err(|error| error.at(entry.location()))
    };
    let mut files = stream::iter(input.files.list().await?)
        .map(open)
        .buffered(FILES_AT_ONCE);
    let (mut fault, mut has_seen) = (None, false);
    while let Some(file) = files.next().await {
        match file {
            Ok(file) if see(&file.footer) => has_seen = true,
            Ok(_) => return Ok(()),
            Err(error) if error.is::<Outage>() => return Err(error),
            Err(error) => fault = fault.or(Some(error)),
        }
    }
    match has_seen || input.watch {
        true => Ok(()),
        false => Err(fault.unwrap_or_else(|| input.files.nothing_there())),
    }
}

pub(super) async fn dialect(input: &Input) -> Result<Vec<String>, BoxError> {
    let mut dialect = Vec::new();
    let first = |footer: &Footer| {
        dialect = footer.dialect();
        false
    };
    footers(input, first).await.map(|()| dialect)
}

/// Columns by name, each with its type once some file has values for it.
#[derive(Default)]
struct Columns(Vec<(String, Option<ColumnType>)>);

impl Columns {
    fn list(&self) -> Vec<Column> {
        let column =
            |(name, it): &(String, Option<_>)| Column::new(name, it.unwrap_or(ColumnType::Text));
        self.0.iter().map(column).collect()
    }

    fn add(&mut self, footer: &Footer) {
        let schema = Schema::new(self.list());
        for column in &footer.columns {
            // A name that only resembles an earlier one is another column if the file has both.
            let is_free = |&index: &usize| {
                let name = &self.0[index].0;
                *name == column.name || footer.columns.iter().all(|it| it.name != *name)
            };
            match (
                schema.find(&column.name).ok().flatten().filter(is_free),
                column.column_type(),
            ) {
                (None, own) => self.0.push((column.name.clone(), own)),
                (Some(index), Some(own)) => {
                    let so_far = &mut self.0[index].1;
                    *so_far = Some(so_far.map_or(own, |it| it.widen(own)));
                }
                (Some(_), None) => {}
            }
        }
    }
}

pub(super) async fn infer(input: &Input) -> Result<Vec<Column>, BoxError> {
    // The types of a file without rows are often made up, so they count only if all files are such.
    let (mut filled, mut empty) = (Columns::default(), Columns::default());
    let add = |footer: &Footer| {
        match footer.rows() {
            0 => empty.add(footer),
            _ => filled.add(footer),
        }
        true
    };
    footers(input, add).await?;
    Ok(if filled.0.is_empty() { empty } else { filled }.list())
}

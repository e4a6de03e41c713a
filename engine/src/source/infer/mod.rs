//! Inferring the columns of text files, which declare no types.

mod classes;
mod union;

use futures_util::{StreamExt, stream};

pub(super) use self::classes::Classes;
use self::union::Union;
pub(super) use self::union::{Found, MAX_COLUMNS, TooManyColumns};
use super::files::{FileError, Files, Grammar, Passed, Tally, Text, cores};
use super::row::Column;
use crate::BoxError;

/// What the records of one file show of its columns.
pub(super) trait Census: Tally {
    /// Its columns, in its own order.
    fn columns(&self) -> Result<Vec<Found>, BoxError>;
}

/// Consumes a file's header, and says how its records are found and what is made of them.
pub(super) trait Begin<T>:
    Fn(&mut Text) -> Result<(Box<dyn Grammar>, T), FileError> + Clone + Send + Sync + 'static
{
}

impl<T, B> Begin<T> for B where
    B: Fn(&mut Text) -> Result<(Box<dyn Grammar>, T), FileError> + Clone + Send + Sync + 'static
{
}

/// The columns of all the files together.
///
/// A file that a load will refuse whatever the settings is left out, unless no other has a column.
pub(super) async fn columns<C: Census>(
    files: &Files,
    begin: impl Begin<C>,
) -> Result<Vec<Column>, BoxError> {
    let names = files.names().await?;
    let pass = |index: usize| files.pass(&names[index], begin.clone());
    let passes = stream::iter(0..names.len()).map(pass);
    let mut passes = passes.buffered(cores()).enumerate();
    let (mut union, mut first_refusal) = (Union::default(), None);
    while let Some((index, outcome)) = passes.next().await {
        let at = |cause: BoxError| files.explain(&names[index], cause);
        match outcome {
            Ok(Some(Passed { tally, .. })) => {
                for mut found in tally.columns().map_err(at)? {
                    found.doubt = found.doubt.map(|doubt| at(doubt.into()).to_string());
                    union.add(found).map_err(|error| at(error.into()))?;
                }
            }
            Ok(None) => {}
            Err(refusal) if refusal.may_load => return Err(refusal.error),
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal.error)),
        }
    }
    match (union.into_columns()?, first_refusal, &names[..]) {
        (columns, ..) if !columns.is_empty() => Ok(columns),
        (_, Some(error), _) => Err(error),
        (_, None, [name, ..]) if !files.settings.watch => {
            let cause = "no record has a named value, so there are no columns; check that this is the \
                         right input";
            Err(files.explain(name, cause))
        }
        (none, ..) => Ok(none),
    }
}

/// Passes over the first file that a load will not refuse whatever the settings, and gives its name too.
/// None if the input is watched and has nothing yet.
pub(super) async fn first<T: Tally>(
    files: &Files,
    begin: impl Begin<T>,
) -> Result<Option<(String, Passed<T>)>, BoxError> {
    let mut first_refusal = None;
    for name in files.names().await? {
        match files.pass(&name, begin.clone()).await {
            Ok(Some(passed)) => return Ok(Some((name, passed))),
            Ok(None) => {}
            Err(refusal) if refusal.may_load => return Err(refusal.error),
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal.error)),
        }
    }
    first_refusal.map_or(Ok(None), Err)
}

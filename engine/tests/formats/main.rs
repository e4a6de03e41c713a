//! The file sources, on compressed files, other encodings, JSON arrays and workbooks.

#[allow(dead_code)]
#[path = "../engine/files/folder.rs"]
mod folder;
#[allow(dead_code)]
#[path = "../engine/numbers.rs"]
mod numbers;
#[path = "../engine/files/rows.rs"]
mod rows;

mod compression;
mod detection;
mod encodings;
mod json;
#[cfg(feature = "xlsx")]
mod workbooks;

use std::fmt::Debug;
use std::path::PathBuf;

use braidway::source::Source;

/// Each record as `line item` or `line reason`, or else the error of the call.
fn read<S: Source<Item: Debug> + Clone>(
    source: impl Fn(PathBuf) -> S,
    bytes: impl AsRef<[u8]>,
    crashes: bool,
) -> Result<Vec<String>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    rows::write_old(&file, bytes);
    let rows = rows::read(source(file.path().into()), crashes)?.into_iter();
    let rows = rows.map(|(_, (line, _, item))| {
        let item = item.map_or_else(|reason| reason, |item| format!("{item:?}"));
        format!("{line} {item}")
    });
    Ok(rows.collect())
}

#[track_caller]
fn assert_refused(outcome: Result<Vec<String>, String>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.contains(words) && !error.contains('\n'), "{error}");
}

/// The numbers from 1, on these lines.
fn on_lines(lines: impl IntoIterator<Item = u64>) -> Vec<String> {
    Vec::from_iter(
        (1..)
            .zip(lines)
            .map(|(n, line)| format!("{line} Number {{ n: {n} }}")),
    )
}

//! What the input is, and the source that reads it.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use braidway::source::{self, Row, Tabular, Untyped};
use braidway::storage::FileSet;
use braidway::{Csv, Database, JsonLines, Keyset};
use braidway_connectors::{Objects, Parquet};

use super::options::{self, Format, Options};
use crate::connect::checked_url;
use crate::failure::Failure;
use crate::output;

/// How often a watched input is looked for, until it has something to go by.
pub(super) const PAUSE: Duration = Duration::from_secs(1);

/// Files, on a disk or in an object store.
pub(super) struct Files<'a> {
    options: &'a Options,
    address: &'a str,
    is_pattern: bool,
    objects: Option<Objects>,
}

/// Applies a setting if its flag was given.
fn set<S, V>(source: S, value: Option<V>, setting: impl FnOnce(S, V) -> S) -> S {
    match value {
        Some(value) => setting(source, value),
        None => source,
    }
}

/// Applies a setting that has no value.
fn set_if<S>(source: S, is_given: bool, setting: impl FnOnce(S) -> S) -> S {
    set(source, is_given.then_some(()), |source, ()| setting(source))
}

/// Names the files to a type that has `open`, `glob` and `storage`.
macro_rules! locate {
    ($files:expr, $source:ty) => {{
        let source = match $files.is_pattern {
            true => <$source>::glob($files.address),
            false => <$source>::open($files.address),
        };
        set(source, $files.objects.clone(), <$source>::storage)
    }};
}

/// A source of text, with the settings that all of those have.
macro_rules! text {
    ($files:expr, $source:ty, $watch:expr) => {{
        let text = &$files.options.files.text;
        let source = set_if(locate!($files, $source), $watch, <$source>::watch);
        let source = set(source, text.encoding.as_deref(), <$source>::encoding);
        let source = set(source, text.max_record_bytes, <$source>::max_record_bytes);
        let source = set(source, text.time_zone.as_deref(), <$source>::time_zone);
        set(source, text.max_inflation, <$source>::max_inflation)
    }};
}

impl<'a> Files<'a> {
    pub(super) fn new(options: &'a Options, address: &'a str) -> Result<Self, Failure> {
        let scheme = address.split_once("://").map(|(scheme, _)| scheme);
        if matches!(scheme, Some("postgres" | "postgresql" | "sqlite"))
            || is_sqlite(address.as_ref())
        {
            return Err(Failure::new(
                "the input is a database; name the table to read with --from TABLE",
            ));
        }
        Ok(Self {
            options,
            address,
            is_pattern: is_pattern(address),
            objects: scheme.map(|_| Objects::from_env()),
        })
    }

    /// The format that was named, or else that of the first file. A watch waits for one.
    pub(super) async fn format(&self) -> Result<Format, Failure> {
        let Options { files, csv, .. } = self.options;
        let mut has_waited = false;
        let format = loop {
            let found = source::Format::of(&locate!(self, FileSet)).await;
            break match (files.format, found.map_err(braidway::Error::Source)?) {
                (Some(named), _) => named,
                (_, Some(source::Format::Json)) => Format::Json,
                (_, Some(source::Format::Parquet)) => Format::Parquet,
                (_, Some(source::Format::Csv)) => Format::Csv,
                (_, None) if !self.options.watch || self.options.dry_run => Format::Csv,
                (_, None) => {
                    if !std::mem::replace(&mut has_waited, true) {
                        output::note(format_args!("Waiting for {}.", self.address));
                    }
                    tokio::time::sleep(PAUSE).await;
                    continue;
                }
            };
        };
        let options::Text {
            encoding,
            max_inflation,
            time_zone,
            ..
        } = &files.text;
        let is_for_text = encoding.is_some() || max_inflation.is_some() || time_zone.is_some();
        match format {
            Format::Json if *csv != options::Csv::default() => Err(stray("JSON", "CSV")),
            Format::Parquet if *csv != options::Csv::default() => Err(stray("Parquet", "CSV")),
            Format::Csv | Format::Json if files.max_page_bytes.is_some() => {
                Err(stray("text", "Parquet"))
            }
            Format::Parquet if is_for_text => Err(stray("Parquet", "text")),
            format => Ok(format),
        }
    }

    /// Fails if a file has another format. Its first line would become the columns of a new table.
    pub(super) async fn check_all_are(&self, format: Format) -> Result<(), Failure> {
        if format != Format::Csv || !self.is_pattern || self.options.files.format.is_some() {
            return Ok(());
        }
        let all = locate!(self, FileSet).list().await;
        for entry in all.map_err(braidway::Error::Source)? {
            let name = entry.location().to_string();
            let file = set(FileSet::open(&name), self.objects.clone(), FileSet::storage);
            // One that cannot be read is the load's to report.
            if let Ok(Some(source::Format::Json | source::Format::Parquet)) =
                source::Format::of(&file).await
            {
                return Err(Failure::new(format!(
                    "{name} is not CSV, as the first file is; give each format a pattern of its own"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn csv(&self, watch: bool) -> impl Tabular + use<> {
        let given = &self.options.csv;
        let csv = given
            .null
            .iter()
            .fold(text!(self, Csv<Row>, watch), Csv::null);
        let csv = set(csv, given.delimiter, Csv::delimiter);
        let csv = set_if(csv, !given.columns.is_empty(), |csv| {
            csv.columns(&given.columns)
        });
        let csv = set(csv, given.skip_lines, Csv::skip_lines);
        let csv = set(csv, given.backslash_escapes, Csv::backslash_escapes);
        let csv = set_if(csv, given.decimal_point, Csv::decimal_point);
        let csv = set_if(csv, given.decimal_comma, Csv::decimal_comma);
        let csv = set_if(csv, given.day_first, Csv::day_first);
        let csv = set_if(csv, given.month_first, Csv::month_first);
        set(csv, given.sheet.as_deref(), Csv::sheet)
    }

    pub(super) fn json(&self, watch: bool) -> impl Tabular + use<> {
        text!(self, JsonLines<Row>, watch)
    }

    pub(super) fn parquet(&self, watch: bool) -> impl Tabular + use<> {
        let (given, files) = (&self.options.files, locate!(self, Parquet<Row>));
        let files = set(
            files,
            given.text.max_record_bytes,
            Parquet::max_record_bytes,
        );
        let files = set(files, given.max_page_bytes, Parquet::max_page_bytes);
        set_if(files, watch, Parquet::watch)
    }
}

pub(super) fn is_pattern(address: &str) -> bool {
    address.contains(['*', '?', '[']) && !Path::new(address).exists()
}

fn is_sqlite(path: &Path) -> bool {
    let mut start = [0; 16];
    // Opening a pipe would block.
    path.is_file()
        && File::open(path)
            .and_then(|mut it| it.read_exact(&mut start))
            .is_ok()
        && start == *b"SQLite format 3\0"
}

fn stray(input: &str, flags: &str) -> Failure {
    Failure::new(format!(
        "the input is {input}, and an option for {flags} was given; leave that out, or see --format"
    ))
}

/// A table of another database.
pub(super) struct SourceTable<'a> {
    options: &'a options::Database,
    url: &'a str,
    name: &'a str,
}

impl<'a> SourceTable<'a> {
    pub(super) fn new(options: &'a Options, url: &'a str, name: &'a str) -> Result<Self, Failure> {
        if options.csv != options::Csv::default() || options.files != options::Files::default() {
            return Err(Failure::new(
                "the input is a database, and an option for files was given; leave that out",
            ));
        }
        let (options, url) = (&options.database, checked_url(url)?);
        Ok(Self { options, url, name })
    }

    pub(super) fn keyset(&self, watch: bool) -> Keyset<Row, Untyped> {
        let database = match self.url.contains("://") || self.url.starts_with("sqlite:") {
            true => Database::from(self.url),
            false => Database::from(Path::new(self.url)),
        };
        let (given, rows) = (self.options, Keyset::table(database, self.name).untyped());
        let rows = given.key.iter().fold(rows, |rows, it| rows.then_by(it));
        let rows = set(rows, given.database_id.as_deref(), Keyset::database_id);
        let rows = set(rows, given.page_rows, Keyset::page_rows);
        let rows = set(rows, given.split_rows, Keyset::split_rows);
        set_if(rows, watch, Keyset::watch)
    }
}

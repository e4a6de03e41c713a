//! The command line of `braidway load`.

use braidway::Table;

/// It has no `Debug`, since the input may be a URL with a password.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// A file, a quoted pattern such as 'exports/*.csv.gz', an address such as s3://BUCKET/KEY, or a
    /// database with --from
    #[arg(required = true, value_name = "INPUT")]
    pub(super) inputs: Vec<String>,
    /// The table to load: NAME or SCHEMA.NAME
    #[arg(long, value_name = "TABLE")]
    pub(super) into: String,
    /// Make the table if it is missing, and widen its columns when a later value does not fit
    #[arg(long)]
    pub(super) create: bool,
    /// Keep loading as the input grows, until Ctrl-C
    #[arg(long, conflicts_with = "replace")]
    pub(super) watch: bool,
    /// Show how the input is read, the types and the first rows, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    pub(super) writing: Writing,
    #[command(flatten)]
    pub(super) matching: Matching,
    #[command(flatten)]
    pub(super) files: Files,
    #[command(flatten)]
    pub(super) csv: Csv,
    #[command(flatten)]
    pub(super) database: Database,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Writing", about = None, long_about = None)]
pub(super) struct Writing {
    /// Update the row that has the same values in these columns, if there is one
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub(super) upsert: Vec<String>,
    /// Make the table hold exactly the input's rows, all at once when the load ends
    #[arg(long, conflicts_with = "upsert")]
    pub(super) replace: bool,
    /// Update a row only if its value in this column is not higher
    #[arg(long, value_name = "COLUMN", requires = "upsert")]
    pub(super) if_newer: Option<String>,
    /// Update only these columns
    #[arg(
        long,
        value_name = "COLUMNS",
        value_delimiter = ',',
        requires = "upsert"
    )]
    pub(super) update_only: Vec<String>,
    /// Pass over a row that clashes with one in a unique index
    #[arg(long, conflicts_with_all = ["if_newer", "update_only"])]
    ignore_conflicts: bool,
    /// Let the database round a number or a time that has more decimals than its column
    #[arg(long)]
    pub(super) round: bool,
    /// Stop rather than have more rejects than this
    #[arg(long, value_name = "NUMBER")]
    pub(super) max_rejects: Option<u64>,
    /// Stop if more than this share of the recent rows is rejected, from 0 to 1 [default: 0.95]
    #[arg(long, value_name = "SHARE")]
    pub(super) reject_limit: Option<f64>,
}

impl Writing {
    /// The sink. `column` gives the table's name for one that was typed.
    pub(super) fn table<E>(
        &self,
        name: &str,
        column: impl Fn(&String) -> Result<String, E>,
    ) -> Result<Table, E> {
        let columns = |names: &[String]| names.iter().map(&column).collect::<Result<Vec<_>, _>>();
        let mut table = Table::named(name).upsert(columns(&self.upsert)?);
        if let Some(version) = &self.if_newer {
            table = table.if_newer(column(version)?);
        }
        if !self.update_only.is_empty() {
            table = table.update_only(columns(&self.update_only)?);
        }
        if self.ignore_conflicts {
            table = table.ignore_conflicts();
        }
        Ok(if self.replace { table.replace() } else { table })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Columns", about = None, long_about = None)]
pub(super) struct Matching {
    /// Load the input's column NAME into the table's COLUMN; may be repeated
    #[arg(long, value_name = "NAME=COLUMN", value_parser = mapping)]
    pub(super) map: Vec<(String, String)>,
    /// Leave out this column of the input; may be repeated
    #[arg(long, value_name = "NAME")]
    pub(super) ignore: Vec<String>,
}

fn mapping(text: &str) -> Result<(String, String), &'static str> {
    match text.rsplit_once('=') {
        Some((name, column)) if !column.is_empty() => Ok((name.into(), column.into())),
        _ => Err("write the input's name, `=` and the table's column, as in 'Order No=id'"),
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    /// Delimited text, or a workbook
    Csv,
    /// An object on each line, or one array of objects
    Json,
    /// Parquet
    Parquet,
}

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Files", about = None, long_about = None)]
pub(super) struct Files {
    /// The format, if not the one that the first file's content shows
    #[arg(long)]
    pub(super) format: Option<Format>,
    /// The size of a Parquet file's largest page [default: 512 MiB]
    #[arg(long, value_name = "BYTES")]
    pub(super) max_page_bytes: Option<usize>,
    #[command(flatten)]
    pub(super) text: Text,
}

#[derive(Default, PartialEq, clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct Text {
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "LABEL")]
    pub(super) encoding: Option<String>,
    /// The size of the longest record [default: 16 MiB]
    #[arg(long, value_name = "BYTES")]
    pub(super) max_record_bytes: Option<usize>,
    /// How many times its size compressed data may inflate to [default: 1000]
    #[arg(long, value_name = "TIMES")]
    pub(super) max_inflation: Option<u32>,
    /// The zone of times that have no offset, for a column that needs one, such as Europe/Paris or UTC
    #[arg(long, value_name = "NAME")]
    pub(super) time_zone: Option<String>,
}

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "CSV and workbooks", about = None, long_about = None)]
pub(super) struct Csv {
    /// The character between cells, or `tab`
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    pub(super) delimiter: Option<u8>,
    /// A text that is null in every column; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) null: Vec<String>,
    /// The names of all the columns, for files that have no header
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(super) columns: Vec<String>,
    /// Leave out each file's first lines
    #[arg(long, value_name = "NUMBER")]
    pub(super) skip_lines: Option<usize>,
    /// Take a backslash to escape a quote or a delimiter, or with =false never
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(super) backslash_escapes: Option<bool>,
    /// Read 1,234 as over a thousand
    #[arg(long)]
    pub(super) decimal_point: bool,
    /// Read 1.234 as over a thousand
    #[arg(long, conflicts_with = "decimal_point")]
    pub(super) decimal_comma: bool,
    /// Read 03/04/2024 as 3 April
    #[arg(long)]
    pub(super) day_first: bool,
    /// Read 03/04/2024 as 4 March
    #[arg(long, conflicts_with = "day_first")]
    pub(super) month_first: bool,
    /// The sheet of a workbook that has several
    #[arg(long, value_name = "NAME")]
    pub(super) sheet: Option<String>,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        br"\t" | b"tab" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => Err("give one ASCII character, or `tab`"),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Another database", about = None, long_about = None)]
pub(super) struct Database {
    /// The table or view to read, if INPUT is a database's URL or an SQLite file
    #[arg(long, value_name = "TABLE")]
    pub(super) from: Option<String>,
    /// The columns that tell its rows apart, if not its primary key
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', requires = "from")]
    pub(super) key: Vec<String>,
    /// Say which database this is, to go on after it has moved
    #[arg(long, value_name = "ID", requires = "from")]
    pub(super) database_id: Option<String>,
    /// The rows that one query reads [default: 1024]
    #[arg(long, value_name = "NUMBER", requires = "from")]
    pub(super) page_rows: Option<usize>,
    /// The rows that one process reads at a time [default: 65536]
    #[arg(long, value_name = "NUMBER", requires = "from")]
    pub(super) split_rows: Option<u32>,
}

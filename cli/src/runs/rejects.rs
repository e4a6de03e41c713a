//! `braidway runs rejects`.

use std::io::{self, BufWriter, IsTerminal, Write};

use braidway::pipeline::{ExportFormat, Reject, RunId};
use braidway::{Engine, Error};
use futures_util::{TryStreamExt, future};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, DuplexStream};

use super::arguments::Run;
use super::view::cause_record;
use crate::escape::{self, abridged};
use crate::failure::Failure;
use crate::human;
use crate::output::{self, Output, Table};

/// How far an export may be ahead of its reader.
const BUFFER: usize = 64 * 1024;

#[derive(clap::Args)]
pub(crate) struct Rejects {
    #[command(flatten)]
    run: Run,
    /// Export every reject, whole
    #[arg(long, conflicts_with = "limit")]
    format: Option<Format>,
    /// With --format source, only the records of this input file, named as the listing does
    #[arg(long, value_name = "NAME")]
    file: Option<String>,
    /// Count them by cause, the commonest first
    #[arg(long, conflicts_with = "format")]
    by_cause: bool,
    /// The most rejects or causes to list, up to 10,000
    #[arg(long, value_name = "NUMBER", default_value_t = 100, value_parser = output::limit())]
    limit: u16,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// For a spreadsheet, which will take no cell for a formula
    Csv,
    /// For a program: an object on each line
    Jsonl,
    /// For `mend-rejects`: only the records, exactly as the source had them, below their header
    Source,
}

impl Rejects {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        let (id, file, limit) = (self.run.id, self.file.as_deref(), self.limit.into());
        if file.is_some() && self.format != Some(Format::Source) {
            return Err(Failure::new("give --file only with --format source"));
        }
        match self.format {
            Some(_) if output.json => Err(Failure::new("give --format or --json, and not both")),
            Some(format) => export(engine, id, format, file).await,
            None if self.by_cause => count(engine, id, limit, output).await,
            None => list(engine, id, limit, output).await,
        }
    }
}

async fn list(engine: &Engine, id: RunId, limit: usize, output: Output) -> Result<(), Failure> {
    engine.run_info(id).await?;
    let rejects = futures_util::StreamExt::take(engine.rejects(id), limit + 1);
    let mut rejects: Vec<_> = rejects.try_collect().await?;
    let more = rejects.len() > limit;
    rejects.truncate(limit);
    let json = json!({ "rejects": Value::from_iter(rejects.iter().map(record)), "more": more });
    output.show(&json, || match rejects.is_empty() {
        true => format!("Run {id} has no rejects."),
        false => table(&rejects).to_string(),
    })?;
    if more {
        output::note(
            "There are more rejects. Raise --limit, count them with --by-cause, or export all with --format",
        );
    }
    Ok(())
}

fn record(reject: &Reject) -> Value {
    json!({
        "stage": reject.stage,
        "file": reject.file,
        "line": reject.line,
        "content": reject.content,
        "reason": reject.reason,
    })
}

fn table(rejects: &[Reject]) -> Table {
    let mut table = Table::new(["FILE", ">LINE", "REJECTED BY", "REASON", "RECORD"]);
    for reject in rejects {
        table.row([
            reject.file.as_deref().unwrap_or("-"),
            &reject.line.to_string(),
            &reject.stage,
            &abridged(&reject.reason, 100),
            &abridged(&reject.content, 60),
        ]);
    }
    table
}

async fn count(engine: &Engine, id: RunId, limit: usize, output: Output) -> Result<(), Failure> {
    let mut causes = engine.reject_causes(id).await?;
    let more = causes.len() > limit;
    causes.truncate(limit);
    let mut table = Table::new([">REJECTS", "REJECTED BY", "COLUMN", "CAUSE"]);
    for cause in &causes {
        table.row([
            &human::count(cause.rejects),
            &cause.stage,
            cause.column.as_deref().unwrap_or("-"),
            &abridged(&cause.fault, 160),
        ]);
    }
    let records = Value::from_iter(causes.iter().map(cause_record));
    let json = json!({ "causes": records, "more": more });
    output.show(&json, || match causes.is_empty() {
        true => format!("Run {id} has no rejects."),
        false => table.to_string(),
    })?;
    if more {
        output::note("There are more causes. Raise --limit");
    }
    Ok(())
}

async fn export(
    engine: &Engine,
    id: RunId,
    format: Format,
    file: Option<&str>,
) -> Result<(), Failure> {
    let (writer, reader) = tokio::io::duplex(BUFFER);
    let export = async {
        let form = match format {
            Format::Csv => ExportFormat::Csv,
            Format::Jsonl => ExportFormat::JsonLines,
            Format::Source => return engine.export_records(id, file, writer).await,
        };
        engine.export_rejects(id, form, writer).await
    };
    match (future::join(export, print(reader, format)).await, file) {
        ((Ok(0), _), Some(file)) => Err(Failure::new(format!(
            "run {id} has no rejects from {file}; name the file as `braidway runs rejects {id}` does"
        ))),
        // The export ends this way once the printing has.
        ((Ok(_) | Err(Error::Export(_)), printed), _) => output::written(printed),
        ((Err(error), _), _) => Err(error.into()),
    }
}

/// Copies an export to standard output. Only JSON has escapes, so the other forms are changed only
/// for a terminal. A source's records need not be UTF-8.
async fn print(export: DuplexStream, format: Format) -> io::Result<()> {
    let (mut export, mut line) = (BufReader::new(export), Vec::new());
    let (mut stdout, terminal) = (BufWriter::new(io::stdout()), io::stdout().is_terminal());
    while export.read_until(b'\n', &mut line).await? > 0 {
        let text = String::from_utf8_lossy(&line);
        let text = text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n']);
        match format {
            Format::Jsonl => writeln!(stdout, "{}", escape::visible_json(text))?,
            _ if terminal => writeln!(stdout, "{}", escape::visible(text))?,
            _ => stdout.write_all(&line)?,
        }
        line.clear();
    }
    stdout.flush()
}

//! `braidway runs rejects`.

use std::io::{self, BufWriter, IsTerminal, Write};

use braidway::pipeline::{ExportFormat, Reject, RunId};
use braidway::{Engine, Error};
use futures_util::{TryStreamExt, future};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, DuplexStream};

use super::Run;
use crate::failure::Failure;
use crate::output::{self, Output, Table, abridged};

/// How far an export may be ahead of its reader.
const BUFFER: usize = 64 * 1024;

#[derive(clap::Args)]
pub(crate) struct Rejects {
    #[command(flatten)]
    run: Run,
    /// Export every reject, whole
    #[arg(long, conflicts_with = "limit")]
    format: Option<Format>,
    /// The most rejects to list, up to 10,000
    #[arg(long, value_name = "NUMBER", default_value_t = 100, value_parser = output::limit())]
    limit: u16,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For a spreadsheet, which will take no cell for a formula
    Csv,
    /// For a program: an object on each line
    Jsonl,
}

impl Rejects {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        match self.format {
            Some(_) if output.json => Err(Failure::new("give --format or --json, and not both")),
            Some(format) => export(engine, self.run.id, format).await,
            None => list(engine, self.run.id, self.limit.into(), output).await,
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
            "There are more rejects. Raise --limit, or export all with --format csv or --format jsonl",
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

async fn export(engine: &Engine, id: RunId, format: Format) -> Result<(), Failure> {
    let (writer, reader) = tokio::io::duplex(BUFFER);
    let form = match format {
        Format::Csv => ExportFormat::Csv,
        Format::Jsonl => ExportFormat::JsonLines,
    };
    let export = engine.export_rejects(id, form, writer);
    match future::join(export, print(reader, format)).await {
        // The export ends this way once the printing has.
        (Ok(_) | Err(Error::Export(_)), printed) => output::written(printed),
        (Err(error), _) => Err(error.into()),
    }
}

/// Copies an export to standard output. CSV has no escapes, so it is changed only for a terminal.
async fn print(export: DuplexStream, format: Format) -> io::Result<()> {
    let (mut export, mut line) = (BufReader::new(export), String::new());
    let (mut stdout, terminal) = (BufWriter::new(io::stdout()), io::stdout().is_terminal());
    while export.read_line(&mut line).await? > 0 {
        let text = line
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n']);
        match format {
            Format::Jsonl => writeln!(stdout, "{}", output::visible_json(text))?,
            Format::Csv if terminal => writeln!(stdout, "{}", output::visible(text))?,
            Format::Csv => stdout.write_all(line.as_bytes())?,
        }
        line.clear();
    }
    stdout.flush()
}

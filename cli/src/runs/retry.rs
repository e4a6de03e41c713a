//! `braidway runs retry-rejects` and `braidway runs mend-rejects`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use braidway::Engine;
use braidway::pipeline;
use serde_json::json;

use super::arguments::Run;
use crate::failure::Failure;
use crate::human;
use crate::output::Output;

/// The library's limit for a file of mended records.
const MAX_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Retry {
    #[command(flatten)]
    run: Run,
    /// Let them overwrite rows that may be newer, which an upsert otherwise refuses
    #[arg(long)]
    overwrite: bool,
}

#[derive(clap::Args)]
pub(crate) struct Mend {
    #[command(flatten)]
    retry: Retry,
    /// What `rejects --format source` wrote, edited, with as many records in the same order
    path: PathBuf,
    /// The input file that the export was limited to
    #[arg(long, value_name = "NAME")]
    file: Option<String>,
}

impl Retry {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        self.mark(engine.retry_rejects(self.run.id), output).await
    }

    async fn mark(&self, retry: pipeline::Retry<'_>, output: Output) -> Result<(), Failure> {
        let retried = match self.overwrite {
            true => retry.overwrite().await?,
            false => retry.await?,
        };
        let id = self.run.id;
        let json = json!({ "id": id.0, "retried": retried });
        output.show(&json, || match retried {
            0 => format!("Run {id} has no rejects to retry."),
            _ => format!(
                "Marked {}, for a process that runs or serves the pipeline to retry.\n\
                 Each stays a reject until that commits.",
                human::counted(retried, "reject")
            ),
        })
    }
}

impl Mend {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        let text = read(&self.path)?;
        let mend = engine.mend_rejects(self.retry.run.id, self.file.as_deref(), &text);
        self.retry.mark(mend, output).await
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    let (name, mut text) = (path.display(), Vec::new());
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut text)) {
        Err(cause) => Err(Failure::new(format!("cannot read {name}: {cause}"))),
        Ok(bytes) if bytes as u64 > MAX_BYTES => Err(Failure::new(format!(
            "{name} is over {} MiB; export and mend the records of one --file at a time",
            MAX_BYTES >> 20
        ))),
        Ok(_) => Ok(text),
    }
}

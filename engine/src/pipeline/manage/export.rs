//! Rejects as a file to read, with the stage, line and reason of each.

use std::borrow::Cow;
use std::io;
use std::pin::pin;

use futures_util::TryStreamExt;
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use crate::pipeline::{Reject, RunId};
use crate::{Engine, Error};

/// The form of an export. Each reject has the fields `stage`, `file`, `line`, `content` and `reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportFormat {
    /// For a spreadsheet: UTF-8 after a byte-order mark, with a header. Text that a spreadsheet
    /// would take for a formula or a number has a `'` put before it.
    Csv,
    /// For a program: one object on each line, with the text exactly as it is stored.
    JsonLines,
}

impl ExportFormat {
    fn header(self) -> &'static str {
        match self {
            Self::Csv => "\u{feff}stage,file,line,content,reason\r\n",
            Self::JsonLines => "",
        }
    }

    fn record(self, reject: &Reject) -> io::Result<String> {
        #[derive(Serialize)]
        struct Object<'a> {
            stage: &'a str,
            file: Option<&'a str>,
            line: u64,
            content: &'a str,
            reason: &'a str,
        }
        let Reject {
            stage,
            content,
            reason,
            ..
        } = reject;
        let (file, line) = (reject.file.as_deref(), reject.line);
        Ok(match self {
            Self::Csv => {
                let texts = [stage, file.unwrap_or_default(), content, reason];
                let [stage, file, content, reason] = texts.map(cell);
                format!("{stage},{file},{line},{content},{reason}\r\n")
            }
            Self::JsonLines => {
                serde_json::to_string(&Object {
                    stage,
                    file,
                    line,
                    content,
                    reason,
                })? + "\n"
            }
        })
    }
}

/// `text` as a quoted cell that a spreadsheet shows as text.
fn cell(text: &str) -> Cow<'_, str> {
    let is_plain = |first: char| first.is_alphabetic() || "{[/\\`\"".contains(first);
    let guard = match text.chars().next() {
        None => return text.into(),
        Some(first) if is_plain(first) => "",
        Some(_) => "'",
    };
    format!("\"{guard}{}\"", text.replace('"', "\"\"")).into()
}

impl Engine {
    /// Writes a run's rejects to `out`, a page at a time, and returns how many there were. For a
    /// file to mend, use [`Self::export_records`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves `out` with a part of the export.
    pub async fn export_rejects(
        &self,
        run: RunId,
        format: ExportFormat,
        out: impl AsyncWrite,
    ) -> Result<u64, Error> {
        self.run_row(run).await?;
        let (mut out, mut rejects) = (pin!(BufWriter::new(out)), pin!(self.rejects(run)));
        let header = format.header().as_bytes();
        out.write_all(header).await.map_err(Error::Export)?;
        let mut count = 0;
        while let Some(reject) = rejects.try_next().await? {
            let record = format.record(&reject).map_err(Error::Export)?;
            out.write_all(record.as_bytes())
                .await
                .map_err(Error::Export)?;
            count += 1;
        }
        out.flush().await.map_err(Error::Export)?;
        Ok(count)
    }
}

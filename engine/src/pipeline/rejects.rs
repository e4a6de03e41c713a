//! Listing, exporting and retrying what a run has set aside.

use std::borrow::Cow;
use std::io;
use std::pin::pin;

use braidway_store::{Access, RejectCursor, Retry, RunState};
use futures_util::{Stream, TryStreamExt, stream};
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use super::work::Duty;
use super::{Reject, RejectPage, RunId, replay};
use crate::{Engine, Error};

/// The most rejects that one query reads. The store also limits their bytes.
const PAGE: u32 = 1000;

/// The rejects in a [`RejectPage`].
const SCREEN: usize = 50;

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
    /// The items that a run has set aside, in the order of their files and lines.
    pub fn rejects(&self, run: RunId) -> impl Stream<Item = Result<Reject, Error>> + Send + use<> {
        let start = (self.clone(), RejectCursor::default());
        let pages = stream::try_unfold(start, move |(engine, mut cursor)| async move {
            let mut session = engine.store().session(Access::Read).await?;
            let page = session.rejects(run, &mut cursor, PAGE).await?;
            let next = (!page.is_empty()).then_some((engine, cursor));
            Ok::<_, Error>(next.map(|next| (stream::iter(page.into_iter().map(Ok)), next)))
        });
        pages.try_flatten()
    }

    /// A run's latest 50 rejects, or fewer once they take 4 MiB: those of the part named `stage`, or
    /// of all. For the next page, pass the [`RejectPage::older`] of this one as `before`.
    ///
    /// A page takes the same time however many rejects there are.
    pub async fn reject_page(
        &self,
        run: RunId,
        stage: Option<&str>,
        before: Option<i64>,
    ) -> Result<RejectPage, Error> {
        let (run, before) = (self.run_row(run).await?, before.unwrap_or(i64::MAX));
        let mut session = self.store().session(Access::Read).await?;
        Ok(session.reject_page(&run, stage, before, SCREEN).await?)
    }

    /// Writes a run's rejects to `out`, a page at a time, and returns how many there were.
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

    /// Puts a run's rejects back before the segments that rejected them, and returns how many.
    ///
    /// They count as `held` until a process that runs or serves the pipeline has taken each through
    /// its segment once more, so call this once the fix is deployed. A finished run is running
    /// again meanwhile. Whatever else a flat-map or a branch made of the same record is not written
    /// again, provided that such a stage makes its outputs in the same order as before. If it makes
    /// another number of them, or a part has moved across the durable edge that the item came from,
    /// the item is rejected again with that reason.
    ///
    /// Retried items come out of source order, so an upsert of one may overwrite a newer row.
    ///
    /// # Cancel safety
    ///
    /// Rejects move a few hundred at a time. Those that have not moved stay rejects.
    pub async fn retry_rejects(&self, run: RunId) -> Result<u64, Error> {
        let run = self.run_row(run).await?;
        let refusal =
            |problem: String| Error::invalid(format!("the rejects of run {}", run.id), problem);
        if run.state == RunState::Cancelled {
            return Err(refusal(
                "cannot be retried, since it is cancelled".to_owned(),
            ));
        }
        let spans = self
            .store()
            .session(Access::Read)
            .await?
            .reject_spans(run.id)
            .await?;
        let (mut retried, mut lost_edge) = (0, None);
        for (edge, ids) in spans {
            let Some(segment) = run.terms.segment(&edge) else {
                lost_edge = Some(edge);
                continue;
            };
            let job = Duty::Consume(segment).job(run.id);
            let mut retry = Retry {
                run: &run,
                segment,
                job,
                ids,
            };
            loop {
                let mut session = self.store().session(Access::Write).await?;
                match session.retry_rejects(&mut retry, replay::pack).await? {
                    Some(0) => break,
                    Some(count) => retried += count,
                    None => {
                        return Err(refusal(format!(
                            "were not all retried: after {retried}, it was cancelled or got other edges"
                        )));
                    }
                }
            }
        }
        match lost_edge {
            None => Ok(retried),
            Some(edge) => Err(refusal(format!(
                "include items from the durable edge `{edge}`, which it no longer has; restore \
                 that edge to retry them ({retried} others are being retried)"
            ))),
        }
    }
}

//! Rejected records in their source's own form, out to be mended and back in their rejects' place.
//!
//! The export has nothing but the records, so a mended one is known by its index. Those that come
//! back unchanged confirm that: a file in which they have moved is refused.

use std::collections::HashSet;
use std::pin::pin;

use braidway_store::{Access, PartKind, RunRow, StoredReject};
use futures_util::{Stream, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use crate::pipeline::RunId;
use crate::pipeline::paging::paged;
use crate::pipeline::process::{Entries, RetryInput};
use crate::source::{escape_invalid, mended_header, split_records, written_header};
use crate::{Engine, Error};

/// The most bytes of a file of mended records.
const MAX_BYTES: usize = 64 << 20;

/// A reject that has its source's record.
struct Rejected {
    row: StoredReject,
    retry: RetryInput,
    record: Vec<u8>,
    /// Whether the one before was made of the same record.
    is_sibling: bool,
}

/// A file of mended records.
pub(super) struct Mended<'a> {
    pub(super) file: Option<&'a str>,
    pub(super) text: &'a [u8],
}

impl Engine {
    /// Writes the records of a run's rejects exactly as their source had them, each on a line and
    /// below their header, and returns how many. [`Self::mend_rejects`] takes the file back.
    ///
    /// With `file`, they are those of the input file of that name. That is needed if the files have
    /// different headers. In a pipeline with a join, the name of a source and a colon may come first:
    /// `customers:march.csv` leaves out another source's `march.csv`, and `customers:` stands for the
    /// records of that source which are in no file.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves `out` with a part of the export.
    pub async fn export_records(
        &self,
        run: RunId,
        file: Option<&str>,
        out: impl AsyncWrite,
    ) -> Result<u64, Error> {
        let run = self.run_row(run).await?;
        let (mut out, mut rejects) = (pin!(BufWriter::new(out)), pin!(self.rejected(&run, file)));
        let mut count = 0;
        while let Some(Rejected {
            retry,
            record,
            is_sibling,
            ..
        }) = rejects.try_next().await?
        {
            let header = written_header(&retry.header);
            let header = Some(header).filter(|header| count == 0 && !header.is_empty());
            for line in header
                .into_iter()
                .chain((!is_sibling).then_some(&record[..]))
            {
                out.write_all(line).await.map_err(Error::Export)?;
                out.write_all(b"\n").await.map_err(Error::Export)?;
            }
            count += u64::from(!is_sibling);
        }
        out.flush().await.map_err(Error::Export)?;
        Ok(count)
    }

    /// The rejects that an export has, in its order. All have one header.
    fn rejected(
        &self,
        run: &RunRow,
        file: Option<&str>,
    ) -> impl Stream<Item = Result<Rejected, Error>> {
        let parts = run.terms.shape.iter();
        let sources = Vec::from_iter(parts.filter(|part| part.kind == PartKind::Source));
        let is_joined = sources.len() > 1;
        let qualified = (0..).zip(sources).find_map(|(number, source)| {
            let rest = file?.strip_prefix(&*source.name)?.strip_prefix(':')?;
            is_joined.then_some((number, rest))
        });
        let (source, rest) = qualified.unzip();
        let (run, file) = (run.id, rest.or(file));
        let start = (file.unwrap_or_default().to_owned(), 0, 0);
        let rejects = paged(start, move |after| async move {
            let mut session = self.store().session(Access::Read).await?;
            let mut page = Vec::new();
            for row in session
                .rejects()
                .stored_rejects(run, (&after.0, after.1, after.2))
                .await?
            {
                let damaged = || {
                    refusal(
                        run,
                        "include one that is damaged; restore `braidway_reject` from a backup",
                    )
                };
                let retry = RetryInput::decode(&row.retry_input, &row.edge).ok_or_else(damaged)?;
                if file.is_none_or(|file| retry.file.as_deref().unwrap_or_default() == file) {
                    page.push((row, retry));
                }
            }
            let cursor = |(row, retry): &(StoredReject, RetryInput)| {
                (retry.file.clone().unwrap_or_default(), retry.line, row.id)
            };
            let next = page.last().map(cursor);
            page.retain(|(_, retry)| source.is_none_or(|source| retry.split().source == source));
            Ok((page, next))
        });
        let (mut header, mut previous) = (None, None);
        rejects.try_filter_map(move |(row, retry): (StoredReject, RetryInput)| {
            let rejected = retry.record(0).map(Vec::from).map(|record| {
                let written = written_header(&retry.header);
                if header.get_or_insert_with(|| written.to_vec()) != written {
                    let how = if is_joined {
                        ", as `SOURCE:FILE` if two sources have its name"
                    } else {
                        ""
                    };
                    return Err(refusal(
                        run,
                        format!("have different headers; take those of one file at a time{how}"),
                    ));
                } else if retry.header.is_empty() && retry.is_exact() && record.contains(&b'\n') {
                    return Err(refusal(
                        run,
                        "include a record of several lines, which no file can tell apart",
                    ));
                }
                let origin = Some((row.split, retry.file.clone(), retry.line));
                let is_sibling = std::mem::replace(&mut previous, origin.clone()) == origin;
                Ok(Rejected {
                    row,
                    retry,
                    record,
                    is_sibling,
                })
            });
            std::future::ready(rejected.transpose())
        })
    }
}

impl Mended<'_> {
    /// The row, new content and new retry input of each reject.
    pub(super) async fn replace(
        &self,
        engine: &Engine,
        run: &RunRow,
    ) -> Result<Vec<(i64, String, Vec<u8>)>, Error> {
        let unfit = |problem: String| {
            refusal(
                run.id,
                format!("cannot be mended from this file: {problem}"),
            )
        };
        if self.text.len() > MAX_BYTES {
            return Err(unfit(format!(
                "it is over {} MiB; mend one input file's at a time",
                MAX_BYTES >> 20
            )));
        }
        let (mut rejects, mut bytes) = (Vec::new(), 0);
        let mut stored = pin!(engine.rejected(run, self.file));
        while let Some(reject) = stored.try_next().await? {
            bytes += reject.row.retry_input.len();
            if bytes > 8 * MAX_BYTES {
                return Err(unfit(
                    "they are too many; mend one input file's at a time".to_owned(),
                ));
            }
            rejects.push(reject);
        }
        let stored = rejects.first().map_or(&[][..], |first| &first.retry.header);
        let (header, records) = split_records(self.text, stored).map_err(unfit)?;
        let groups = Vec::from_iter(rejects.chunk_by(|_, next| next.is_sibling));
        if groups.len() != records.len() {
            return Err(unfit(format!(
                "it has {} records for their {}; export them again, and neither add nor remove one",
                records.len(),
                groups.len()
            )));
        }
        let originals: HashSet<_> = rejects.iter().map(|reject| &reject.record).collect();
        let kept: HashSet<_> = std::iter::zip(&groups, &records)
            .filter_map(|(group, record)| (group[0].record == *record).then_some(record))
            .collect();
        if let Some(moved) = records
            .iter()
            .position(|it| originals.contains(it) && !kept.contains(it))
        {
            return Err(unfit(format!(
                "its record {} has moved; keep their order",
                moved + 1
            )));
        }

        let mut mended = Vec::new();
        for (group, record) in std::iter::zip(groups, &records) {
            for Rejected { row, retry, .. } in group {
                let header = mended_header(&header, &retry.header);
                let retry = retry.mended(&run.terms, &row.stage, &header, record);
                let retry = retry.ok_or_else(|| unfit("one of them is damaged".to_owned()))?;
                mended.push((row.id, escape_invalid(record), retry.encode()));
            }
        }
        Ok(mended)
    }
}

pub(super) fn refusal(run: RunId, problem: impl Into<String>) -> Error {
    Error::invalid(format!("the rejects of run {run}"), problem)
}

//! Keeping a file in step with the commits.
//!
//! The database says how long the file is, and whatever lies beyond is from a write that did not
//! commit. A write locks the sink's row, cuts that off, appends, syncs, and stores the new length.
//! The transaction that finishes the run cuts too, and nobody appends after it.
//!
//! The database can end the transaction of a frozen process, and with it that lock. So a write also
//! locks the file, and reads the length only then: no late write can land on a later commit's.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use braidway_store::{Access, Extent, Session};
use serde::Serialize;

use super::disk::{self, Locked};
use super::parts::is_ledger;
use crate::error::Outage;
use crate::pipeline::write::{Items, SinkContext};
use crate::{BoxError, Transaction};

/// Items as the text of a file.
#[expect(missing_debug_implementations)]
pub struct FileText {
    pub(super) bytes: Vec<u8>,
    /// Where the header ends, and then where each item does.
    pub(super) bounds: Vec<usize>,
}

impl FileText {
    pub(super) fn header(&self) -> &[u8] {
        &self.bytes[..self.bounds[0]]
    }

    pub(super) fn lines(&self, items: &Range<usize>) -> &[u8] {
        &self.bytes[self.bounds[items.start]..self.bounds[items.end]]
    }
}

pub(super) struct OutputFile(pub PathBuf);

impl OutputFile {
    /// Makes the file this sink's if it is missing or empty. That is committed before the first byte
    /// is written, so that a crash cannot leave a file that the run does not know as its own.
    pub(super) async fn claim(&self, context: &SinkContext) -> Result<(), BoxError> {
        if self.on_disk(|path| Ok(disk::has_content(path))).await? {
            return Ok(());
        }
        let (run, sink) = (context.run(), context.name());
        let mut tx = context.engine().store().atomic(None, Access::Write).await?;
        // Under the lock nobody fills the file between the second look and the claim.
        lock_extent(&mut tx, context).await?;
        if !tx.runs().has_ended(run).await?
            && let Some((path, identity)) = self.on_disk(disk::create).await?
            && !tx.sinks().claim_file(run, sink, &path, &identity).await?
        {
            let problem = "belongs to another sink or unfinished run; choose another path";
            return Err(format!("{path} {problem}").into());
        }
        Ok(tx.commit().await?)
    }

    pub(super) async fn append(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        header: Vec<u8>,
        text: Vec<u8>,
    ) -> Result<(), BoxError> {
        let (run, sink) = (context.run(), context.name());
        let mut session = context.engine().store().join(tx)?;
        lock_extent(&mut session, context).await?;
        // Then this commit will fail its fence, and nobody would cut off its lines.
        if session.runs().has_ended(run).await? {
            return Ok(());
        }
        let file = self.lock().await?;
        let committed = lock_extent(&mut session, context).await?;

        let extent = self.on_disk(move |_| file.extend(committed.as_ref(), &header, &text));
        Ok(session
            .sinks()
            .save_extent(run, sink, &extent.await?)
            .await?)
    }

    pub(super) async fn finish(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
    ) -> Result<(), BoxError> {
        let (run, sink) = (context.run(), context.name());
        let mut session = context.engine().store().join(tx)?;
        let Some(mut extent) = lock_extent(&mut session, context).await? else {
            return Ok(());
        };
        // With nothing committed since the run last finished, the file may have been taken away.
        let idle = extent.complete || extent.length == 0;
        if idle && !self.on_disk(|path| Ok(disk::has_content(path))).await? {
            return Ok(());
        }
        let file = self.lock().await?;
        // This fails if the row's lock has been lost, and the length may have changed.
        lock_extent(&mut session, context).await?;
        let committed = extent.clone();
        let cut = self.on_disk(move |_| match idle && !file.holds(&committed)? {
            true => Ok(()),
            false => file.cut(&committed),
        });
        cut.await?;
        extent.complete = true;
        Ok(session.sinks().save_extent(run, sink, &extent).await?)
    }

    async fn lock(&self) -> Result<Locked, BoxError> {
        let busy = || Outage::new(format!("{} is locked by another process", self.0.display()));
        Ok(self.on_disk(Locked::open).await?.ok_or_else(busy)?)
    }

    /// Runs blocking `work` on the path, and names the file in its error.
    async fn on_disk<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<R> + Send + 'static,
    ) -> Result<R, BoxError> {
        let path = self.0.clone();
        let done = tokio::task::spawn_blocking(move || work(&path)).await?;
        done.map_err(|error| format!("cannot write {}: {error}", self.0.display()).into())
    }
}

/// How far the sink's file goes, if it has one. It stays so until the transaction ends.
async fn lock_extent(
    session: &mut Session<'_>,
    context: &SinkContext,
) -> Result<Option<Extent>, BoxError> {
    let (run, sink) = (context.run(), context.name());
    match session.sinks().lock_extent(run, sink).await? {
        Some(extent) if is_ledger(&extent) => Err(
            "it has begun a folder of parts in this run; restore its address, or give it another name".into(),
        ),
        extent => Ok(extent),
    }
}

/// The JSON of each item that has any. The others are refused.
pub(super) fn as_json<T: Serialize>(items: &Items<T>) -> impl Iterator<Item = String> {
    items.iter().enumerate().filter_map(|(index, item)| {
        let refuse = |error| items.refuse(index, format!("it cannot be written as JSON: {error}"));
        crate::json::encode(item).map_err(refuse).ok()
    })
}

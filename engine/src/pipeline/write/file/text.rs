//! Where a sink's text goes: to one local file, or to parts in a storage, which cannot append.

use std::ops::Range;
use std::path::PathBuf;

use super::output::{FileText, OutputFile};
use super::parts::{Folder, PartItems};
use crate::pipeline::write::{Items, SinkContext, Slice};
use crate::storage::{Location, Storage};
use crate::{BoxError, Transaction};

/// Items as text, ready for either.
pub(super) type Text = PartItems<FileText>;

#[derive(Clone, Debug)]
pub(super) struct TextOutput(Folder);

impl TextOutput {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(Folder(Location::new(path)))
    }

    pub(super) fn storage(self, storage: impl Storage) -> Self {
        Self(Folder(self.0.0.storage(storage)))
    }

    fn local(&self) -> Option<OutputFile> {
        self.0.0.local().map(|path| OutputFile(path.to_owned()))
    }

    pub(super) fn prepare<T>(context: &SinkContext, items: &Items<T>, text: FileText) -> Text {
        // A CSV file has no header if all its items are refused.
        let header = text
            .bounds
            .first()
            .map_or(&[][..], |_| text.header())
            .to_vec();
        PartItems::new(context, items, text, &header)
    }

    pub(super) async fn stage(
        &self,
        context: &SinkContext,
        slices: &[Slice<'_, Text>],
        extension: &str,
    ) -> Result<Option<Vec<u8>>, BoxError> {
        if let Some(file) = self.local() {
            return file.claim(context).await.map(|()| None);
        }
        let encode = |items: &[(&FileText, Range<usize>)]| {
            let lines = items.iter().map(|(text, range)| text.lines(range));
            Ok(Vec::from_iter([items[0].0.header()].into_iter().chain(lines)).concat())
        };
        let token = self.0.stage(context, slices, extension, encode);
        token.await.map(Some)
    }

    pub(super) async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Text>],
    ) -> Result<(), BoxError> {
        let head = slices[0].prepared;
        let Some(file) = self.local() else {
            return self.0.commit(context, tx, head).await;
        };
        let lines = Vec::from_iter(
            slices
                .iter()
                .map(|it| it.prepared.prepared.lines(&it.range)),
        );
        let header = head.prepared.header().to_vec();
        file.append(context, tx, header, lines.concat()).await
    }

    pub(super) async fn publish(
        &self,
        context: &SinkContext,
        token: &[u8],
    ) -> Result<(), BoxError> {
        match self.local() {
            Some(_) => Err("it has a part to publish; restore its address until it has".into()),
            None => self.0.publish(context, token).await,
        }
    }

    pub(super) async fn finish(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
    ) -> Result<(), BoxError> {
        match self.local() {
            Some(file) => file.finish(context, tx).await,
            None => self.0.finish(context, tx).await,
        }
    }
}

/// Storages cannot be compared.
impl PartialEq for TextOutput {
    fn eq(&self, other: &Self) -> bool {
        self.0.0.as_path() == other.0.0.as_path()
    }
}

impl Eq for TextOutput {}

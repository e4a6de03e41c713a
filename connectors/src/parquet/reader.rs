//! Reads one row group. It only decodes: items are made on the stages' threads.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use braidway::BoxError;
use braidway::source::{Batch, ChunkLimits, Records, blocking};
use braidway::storage::{Location, Metadata};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use super::decode::{Block, GroupReader};
use super::digest::Digest;
use super::error::FileError;
use super::input::{File, Input};
use super::item::{Mapping, record};
use super::position::{Group, Position, Stored};
use super::sample::Sampler;

/// How many files' footers are kept for their further row groups.
const RECENT: usize = 3;

type Opened = Arc<OnceCell<(File, Arc<Mapping>)>>;

/// The files that have been opened last. The readers of one file share its footer, which may be large.
#[derive(Default)]
pub(super) struct Recent(Mutex<VecDeque<(String, Metadata, Opened)>>);

impl Recent {
    fn cell(&self, group: &Group) -> Opened {
        let mut recent = self.0.lock();
        let mut files = recent.iter();
        if let Some((.., cell)) = files.find(|it| it.0 == group.name && it.1 == group.version) {
            return cell.clone();
        }
        let cell = Opened::default();
        recent.truncate(RECENT - 1);
        recent.push_front((group.name.clone(), group.version.clone(), cell.clone()));
        cell
    }

    async fn open<T: DeserializeOwned + 'static>(
        &self,
        input: &Input,
        group: &Group,
    ) -> Result<(File, Arc<Mapping>), FileError> {
        let open = || async {
            let file = File::open(input.files.location(&group.name), group.version.clone()).await?;
            let mapping = Arc::new(input.mapping::<T>(&file.footer)?.0);
            Ok((file, mapping))
        };
        self.cell(group).get_or_try_init(open).await.cloned()
    }
}

/// What a source keeps while it reads one row group.
pub struct Reader {
    location: Location,
    /// It is away during a read, and gone after an error.
    state: Option<Box<State>>,
}

struct State {
    reader: GroupReader,
    mapping: Arc<Mapping>,
    group: Group,
    sampler: Sampler,
}

impl Reader {
    pub(super) async fn open<T: DeserializeOwned + 'static>(
        input: &Input,
        recent: &Recent,
        position: Position,
    ) -> Result<Self, BoxError> {
        let Stored::Group(group) = position.0 else {
            return Err("this split is no row group of a Parquet file".into());
        };
        let (location, limits) = (input.files.location(&group.name), input.limits);
        let opened = recent.open::<T>(input, &group).await;
        let (file, mapping) = opened.map_err(|error| error.at(&location))?;
        let open = move || {
            if file.footer.hash != group.footer {
                return Err(FileError::damaged(
                    "its footer is not the one that was listed",
                ));
            }
            Ok(Box::new(State {
                reader: file.reader((group.index, &mapping.inputs), group.read, limits)?,
                sampler: Sampler::new(&file, group.index, &mapping.inputs),
                mapping,
                group,
            }))
        };
        let state = Some(blocking(open).await.map_err(|error| error.at(&location))?);
        Ok(Self { location, state })
    }

    pub(super) async fn read<T: DeserializeOwned + 'static>(
        &mut self,
        limits: ChunkLimits,
    ) -> Result<Batch<T, Position>, BoxError> {
        let mut state = self.state.take().ok_or("this reader has failed before")?;
        let (rows, state) = blocking(move || (state.read::<T>(limits), state)).await;
        let rows = rows.map_err(|error| error.at(&self.location))?;
        let group = &self.state.insert(state).group;
        let batch = Batch::of(rows, Position(Stored::Group(group.clone())));
        Ok(batch.remaining(group.size_left()).last(group.is_finished()))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.location).finish()
    }
}

impl State {
    fn read<T>(&mut self, limits: ChunkLimits) -> Result<Rows<T>, FileError> {
        let block = self.reader.read(limits)?;
        let Group { before, read, .. } = self.group;
        self.sampler.add(&mut self.group.sample, &block, read);
        let mut columns = self.mapping.inputs.clone();
        columns.sort_unstable();
        self.group.digests.add(Digest {
            columns,
            rows: before + read..before + self.reader.row(),
            hash: block.hash(before + read),
        });
        self.group.read = self.reader.row();
        Ok(Rows {
            block,
            mapping: self.mapping.clone(),
            before: before + read,
            item: PhantomData,
        })
    }
}

struct Rows<T> {
    block: Block,
    mapping: Arc<Mapping>,
    /// How many of the file's rows come before these.
    before: u64,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + 'static> Records for Rows<T> {
    type Item = T;

    fn count(&self) -> usize {
        self.block.rows
    }

    fn size(&self) -> usize {
        self.block.size
    }

    fn parse(&self, row: usize) -> Result<T, BoxError> {
        Ok(self.mapping.item(|column| self.block.datum(column, row))?)
    }

    fn line(&self, row: usize) -> u64 {
        self.before + row as u64 + 1
    }

    fn bytes(&self, row: usize) -> Cow<'_, [u8]> {
        let data = (0..self.mapping.names.len()).map(|column| self.block.datum(column, row));
        record(self.mapping.names.iter().zip(data)).into()
    }
}

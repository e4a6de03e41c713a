//! Reads some columns of a row group, in blocks of bounded size.

use std::sync::Arc;

use braidway::source::ChunkLimits;
use parquet::column::reader::{ColumnReader, get_column_reader};
use xxhash_rust::xxh3::xxh3_64;

use super::delta;
use super::fetch::{ReadAt, spans};
use super::footer::Footer;
use super::kind::Kind;
use super::leaf::{Leaf, Request, skip};
use super::pages::{Budget, Pages};
use crate::parquet::datum::Datum;
use crate::parquet::error::{FileError, guarded};

/// How many rows are read before their size is known.
const FIRST_ROWS: usize = 2048;

#[derive(Clone, Copy, Debug)]
pub(in crate::parquet) struct Limits {
    pub(in crate::parquet) max_record_bytes: usize,
    pub(in crate::parquet) max_page_bytes: usize,
}

/// Consecutive rows, with the columns that were asked for in that order.
pub(in crate::parquet) struct Block {
    footer: Arc<Footer>,
    columns: Vec<Column>,
    pub(in crate::parquet) rows: usize,
    pub(in crate::parquet) size: usize,
}

/// Each has its index in the file.
enum Column {
    Primitive(usize, Leaf),
    Nested(usize, Vec<Leaf>),
}

impl Block {
    #[inline(always)]
    pub(in crate::parquet) fn datum(&self, column: usize, row: usize) -> Datum {
        match &self.columns[column] {
            Column::Primitive(_, leaf) => leaf.datum(row),
            Column::Nested(index, leaves) => self.footer.columns[*index].nested(leaves, row),
        }
    }

    /// The sum of the hashes of its values, each with its place. `first` is its first row in the file.
    pub(in crate::parquet) fn hash(&self, first: u64) -> u64 {
        let leaves = self.columns.iter().flat_map(|column| {
            let (index, leaves) = match column {
                Column::Primitive(index, leaf) => (index, std::slice::from_ref(leaf)),
                Column::Nested(index, leaves) => (index, &leaves[..]),
            };
            self.footer.columns[*index].leaves.clone().zip(leaves)
        });
        let seed = |index: usize| xxh3_64(&(index as u64).to_le_bytes());
        let hashes = leaves.map(|(index, leaf)| leaf.hash(seed(index).wrapping_add(first)));
        hashes.fold(0, u64::wrapping_add)
    }
}

/// All its methods block.
pub(in crate::parquet) struct GroupReader {
    file: Arc<dyn ReadAt>,
    footer: Arc<Footer>,
    group: usize,
    columns: Vec<usize>,
    limits: Limits,
    /// The next row, counted within the group.
    row: u64,
    /// The readers of its leaves, unless they are yet to be put at that row.
    open: Option<(Arc<Budget>, Vec<LeafReader>)>,
    /// About how large the next rows are, and how many of them to read at most.
    row_size: usize,
    step: usize,
}

struct LeafReader {
    reader: ColumnReader,
    kind: Kind,
    /// The definition level of a value.
    defined: i16,
    /// The most rows that are decoded at once.
    step: usize,
}

impl GroupReader {
    pub(in crate::parquet) fn new(
        file: Arc<dyn ReadAt>,
        footer: Arc<Footer>,
        (group, columns): (usize, &[usize]),
        row: u64,
        limits: Limits,
    ) -> Self {
        let leaves = columns
            .iter()
            .flat_map(|&index| footer.columns[index].leaves.clone());
        let chunks = footer.metadata.row_group(group).columns();
        let sizes =
            leaves.filter_map(|leaf| u64::try_from(chunks.get(leaf)?.uncompressed_size()).ok());
        let row_size = sizes.fold(0, u64::saturating_add) / footer.rows_in(group).max(1);
        Self {
            file,
            footer,
            group,
            columns: columns.to_vec(),
            limits,
            row,
            open: None,
            row_size: row_size as usize,
            step: FIRST_ROWS,
        }
    }

    pub(in crate::parquet) fn row(&self) -> u64 {
        self.row
    }

    pub(in crate::parquet) fn rows_left(&self) -> u64 {
        self.footer.rows_in(self.group).saturating_sub(self.row)
    }

    /// Reads the next rows. A block is never larger than one row may be: if rows turn out to be far
    /// larger than those before them, fewer are read again.
    pub(in crate::parquet) fn read(&mut self, limits: ChunkLimits) -> Result<Block, FileError> {
        let wanted = limits.bytes.min(self.limits.max_record_bytes / 4) / self.row_size.max(1);
        let left = self.rows_left().try_into().unwrap_or(usize::MAX);
        loop {
            let rows = wanted.min(limits.records).min(self.step).max(1).min(left);
            match self.block(rows) {
                Ok(block) => {
                    self.row += rows as u64;
                    self.row_size = block.size / rows.max(1);
                    self.step = rows.saturating_mul(2);
                    return Ok(block);
                }
                Err(FileError::LargeRow(_) | FileError::LargePages(_)) if rows > 1 => {
                    self.step = rows / 8;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn open(&self) -> Result<(Arc<Budget>, Vec<LeafReader>), FileError> {
        let budget = Budget::new(self.limits.max_page_bytes);
        let chunks = self.footer.leaves((self.group, &self.columns))?;
        let ranges = Vec::from_iter(chunks.iter().map(|chunk| chunk.range.clone()));
        let places = chunks.into_iter().zip(spans(&self.file, &ranges));
        let readers = places.map(|(chunk, span)| {
            let column = chunk.metadata.column_descr_ptr();
            let (kind, defined) = (chunk.kind, column.max_def_level());
            let step = match delta::has_prefixes(chunk.metadata) {
                true => 1,
                false => usize::MAX,
            };
            let pages = Pages::new(chunk.metadata, (span, chunk.range), &budget)?;
            let mut reader = get_column_reader(column, Box::new(pages));
            let skipped = skip(&mut reader, self.row as usize, step);
            skipped.map_err(|error| error.in_column(&chunk.column.name))?;
            Ok(LeafReader {
                reader,
                kind,
                defined,
                step,
            })
        });
        Ok((budget.clone(), readers.collect::<Result<_, FileError>>()?))
    }

    fn block(&mut self, rows: usize) -> Result<Block, FileError> {
        let (budget, mut readers) = match self.open.take() {
            Some(open) => open,
            None => guarded(|| self.open())?,
        };
        let (mut columns, mut size, mut rest) = (Vec::new(), 0, readers.iter_mut());
        for &index in &self.columns {
            let column = &self.footer.columns[index];
            let read = |leaf: &mut LeafReader| {
                budget.begin_values();
                let mut request = Request {
                    rows,
                    step: leaf.step,
                    kind: leaf.kind,
                    defined: leaf.defined,
                    size: &mut size,
                    max_size: self.limits.max_record_bytes,
                };
                Leaf::read(&mut leaf.reader, &mut request)
            };
            let leaves = guarded(|| rest.by_ref().take(column.leaves.len()).map(read).collect());
            let mut leaves: Vec<_> = leaves.map_err(|error| error.in_column(&column.name))?;
            columns.push(match leaves.pop_if(|_| column.is_primitive()) {
                Some(leaf) => Column::Primitive(index, leaf),
                None => Column::Nested(index, leaves),
            });
        }
        self.open = Some((budget, readers));
        Ok(Block {
            footer: self.footer.clone(),
            columns,
            rows,
            size,
        })
    }
}

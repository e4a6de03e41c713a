//! Reads some columns of a row group, in blocks of bounded size.

use std::sync::Arc;

use braidway::source::ChunkLimits;
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::file::metadata::ColumnChunkMetaData;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fetch::{ReadAt, spans};
use super::footer::Footer;
use super::kind::Kind;
use super::leaf::{Leaf, Request, skip};
use super::node::Node;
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
    /// Each column's index in the file, and its leaves.
    columns: Vec<(usize, Vec<Leaf>)>,
    pub(in crate::parquet) rows: usize,
    pub(in crate::parquet) size: usize,
}

impl Block {
    #[inline]
    pub(in crate::parquet) fn datum(&self, column: usize, row: usize) -> Datum {
        let (index, leaves) = &self.columns[column];
        self.footer.columns[*index].datum(leaves, row)
    }
}

/// One primitive column of a row group.
struct Chunk<'a> {
    metadata: &'a ColumnChunkMetaData,
    column: &'a Node,
    kind: Kind,
    pages: Pages,
}

fn chunks<'a>(
    file: &Arc<dyn ReadAt>,
    footer: &'a Footer,
    (group, columns): (usize, &[usize]),
    budget: &Arc<Budget>,
) -> Result<Vec<Chunk<'a>>, FileError> {
    let (mut leaves, mut ranges) = (Vec::new(), Vec::new());
    for column in columns.iter().map(|&index| &footer.columns[index]) {
        let kinds = column.kinds().ok_or_else(|| {
            let what = "a variant, an empty struct or a decimal of over 1,000 digits";
            FileError::Unsupported(format!("{what} in column {:?}", column.name))
        })?;
        for (leaf, kind) in column.leaves.clone().zip(kinds) {
            let metadata = footer.metadata.row_group(group).column(leaf);
            ranges.push(footer.range(metadata)?);
            leaves.push((metadata, column, kind));
        }
    }
    let places = spans(file, &ranges).into_iter().zip(ranges);
    let chunks = leaves
        .into_iter()
        .zip(places)
        .map(|((metadata, column, kind), place)| {
            Ok(Chunk {
                metadata,
                column,
                kind,
                pages: Pages::new(metadata, place, budget)?,
            })
        });
    chunks.collect()
}

/// Inflates and checks the pages of these columns, and gives their hash. It blocks.
pub(in crate::parquet) fn check_group(
    file: &Arc<dyn ReadAt>,
    footer: &Footer,
    (group, columns): (usize, &[usize]),
    limits: Limits,
) -> Result<u64, FileError> {
    let budget = Budget::new(limits.max_page_bytes);
    let mut hash = 0;
    for chunk in guarded(|| chunks(file, footer, (group, columns), &budget))? {
        let checked = guarded(|| {
            let mut values = 0;
            for page in chunk.pages {
                let page = page?;
                hash = xxh3_64_with_seed(page.buffer(), hash);
                values += u64::from(page.num_values()) * u64::from(page.is_data_page());
            }
            let is_right = match chunk.metadata.column_descr().max_rep_level() {
                0 => values == footer.rows_in(group),
                _ => values >= footer.rows_in(group),
            };
            let wrong = || FileError::damaged("it has another number of rows than its row group");
            is_right.then_some(()).ok_or_else(wrong)
        });
        checked.map_err(|error| error.in_column(&chunk.column.name))?;
    }
    Ok(hash)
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
        let chunks = chunks(
            &self.file,
            &self.footer,
            (self.group, &self.columns),
            &budget,
        )?;
        let readers = chunks.into_iter().map(|chunk| {
            let column = chunk.metadata.column_descr_ptr();
            let (kind, defined) = (chunk.kind, column.max_def_level());
            let mut reader = get_column_reader(column, Box::new(chunk.pages));
            let skipped = skip(&mut reader, self.row as usize);
            skipped.map_err(|error| error.in_column(&chunk.column.name))?;
            Ok(LeafReader {
                reader,
                kind,
                defined,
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
                    kind: leaf.kind,
                    defined: leaf.defined,
                    size: &mut size,
                    max_size: self.limits.max_record_bytes,
                };
                Leaf::read(&mut leaf.reader, &mut request)
            };
            let leaves = guarded(|| rest.by_ref().take(column.leaves.len()).map(read).collect());
            columns.push((
                index,
                leaves.map_err(|error| error.in_column(&column.name))?,
            ));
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

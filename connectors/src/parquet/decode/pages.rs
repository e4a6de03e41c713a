//! The pages of one column of a row group, each checked before memory is spent on it.

use std::io::{Cursor, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::fetch::Span;
use super::{delta, thrift};
use crate::parquet::error::FileError;

/// The lengths at which a page's header is looked for. One is long only if it has large statistics.
const HEADER_BYTES: [u64; 3] = [1 << 10, 64 << 10, 16 << 20];

/// What the pages of one reader take. Only one thread at a time uses it, so its counts are relaxed.
pub(super) struct Budget {
    limit: usize,
    /// Each column's dictionary and latest page.
    held: AtomicUsize,
    /// What the pages that one column has fetched for one block may decode to. It counts only from
    /// [`Self::begin_values`] on, since pages that are skipped are dropped at once.
    decoded: Mutex<Option<usize>>,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            held: AtomicUsize::new(0),
            decoded: Mutex::new(None),
        })
    }

    pub(super) fn begin_values(&self) {
        *self.decoded.lock() = Some(0);
    }

    fn check(&self, bytes: usize) -> Result<(), FileError> {
        match bytes > self.limit {
            true => Err(FileError::LargePages(self.limit)),
            false => Ok(()),
        }
    }
}

/// A column's bytes, as the decoder asks for them: a header, then its page, and so on.
struct Chunk {
    span: Arc<Span>,
    range: Range<u64>,
    codec: Compression,
    budget: Arc<Budget>,
    /// Where the page of the latest header is, and what it says that it inflates to.
    latest: Mutex<(Range<u64>, usize)>,
}

impl Chunk {
    fn header(&self, start: u64) -> Result<Bytes, FileError> {
        for length in HEADER_BYTES {
            let bytes = self.span.get(start..self.range.end.min(start + length))?;
            let (mut inflated, mut stored) = (-1, -1);
            let walked = thrift::walk(&bytes, |path, number| match (path, number) {
                ([2], Some(number)) => inflated = number,
                ([3], Some(number)) => stored = number,
                _ => {}
            });
            let Some(length) = walked else { continue };
            let size = |number| u32::try_from(number).map(u64::from);
            let (Ok(inflated), Ok(stored)) = (size(inflated), size(stored)) else {
                break;
            };
            // These fill as much memory as the header says, and cannot do better than this.
            let most = match self.codec {
                Compression::SNAPPY => 32 * stored,
                Compression::LZ4 | Compression::LZ4_RAW => 256 * stored,
                _ => u64::MAX,
            };
            let page = start + length as u64;
            if inflated > most || page + stored > self.range.end {
                return Err(FileError::damaged("a page has an impossible size"));
            }
            self.budget.check(inflated.max(stored) as usize)?;
            *self.latest.lock() = (page..page + stored, inflated as usize);
            return Ok(bytes.slice(..length));
        }
        Err(FileError::damaged("the header of a page cannot be decoded"))
    }
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.range.end
    }
}

impl ChunkReader for Chunk {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        // It also asks when it has already peeked at the header, and then reads nothing.
        if self.latest.lock().0.contains(&start) {
            return Ok(Cursor::default());
        }
        Ok(Cursor::new(self.header(start)?))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        Ok(self.span.get(start..start + length as u64)?)
    }
}

pub(super) struct Pages {
    reader: SerializedPageReader<Chunk>,
    chunk: Arc<Chunk>,
    column: ColumnDescPtr,
    has_prefixes: bool,
    /// The size of the latest data page.
    held: usize,
}

impl Pages {
    pub(super) fn new(
        metadata: &ColumnChunkMetaData,
        (span, range): (Arc<Span>, Range<u64>),
        budget: &Arc<Budget>,
    ) -> Result<Self, FileError> {
        let codec = metadata.compression();
        let mut plain = (metadata.clone().into_builder())
            .set_dictionary_page_offset(None)
            .set_data_page_offset(range.start as i64);
        if is_unbounded(codec) {
            plain = plain.set_compression(Compression::UNCOMPRESSED);
        }
        let chunk = Arc::new(Chunk {
            span,
            range,
            codec,
            budget: budget.clone(),
            latest: Mutex::default(),
        });
        Ok(Self {
            reader: SerializedPageReader::new(chunk.clone(), &plain.build()?, 0, None)?,
            chunk,
            column: metadata.column_descr_ptr(),
            has_prefixes: delta::has_prefixes(metadata),
            held: 0,
        })
    }

    fn inflate(&self, page: &mut Page) -> Result<(), FileError> {
        let (bytes, levels) = match page {
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
            Page::DataPageV2 {
                buf,
                def_levels_byte_len,
                rep_levels_byte_len,
                is_compressed: true,
                ..
            } => (buf, (*def_levels_byte_len + *rep_levels_byte_len) as usize),
            Page::DataPageV2 { .. } => return Ok(()),
        };
        let size = self.chunk.latest.lock().1;
        let wrong = || FileError::damaged("a page does not inflate to its stated size");
        let (levels, packed) = bytes.split_at_checked(levels).ok_or_else(wrong)?;
        let mut inflated = levels.to_vec();
        if size > levels.len() {
            let decoder: Box<dyn Read> = match self.chunk.codec {
                Compression::GZIP(_) => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
                _ => Box::new(brotli::Decompressor::new(packed, 4096)),
            };
            let mut bounded = decoder.take((size - levels.len()) as u64 + 1);
            let read = bounded.read_to_end(&mut inflated);
            read.map_err(|error| FileError::Damaged(error.to_string()))?;
        }
        if inflated.len() != size {
            return Err(wrong());
        }
        *bytes = inflated.into();
        Ok(())
    }

    /// Counts a page against the budget, with what the decoder will allocate for it.
    fn admit(&mut self, page: &Page) -> Result<(), FileError> {
        let (bytes, count) = (page.buffer().len(), page.num_values() as usize);
        // The least that a value takes in a dictionary, and what it takes once it is decoded.
        let (stored, decoded) = match self.column.physical_type() {
            Type::BOOLEAN => (1, 1),
            Type::INT32 | Type::FLOAT => (4, 4),
            Type::INT64 | Type::DOUBLE => (8, 8),
            Type::INT96 => (12, 12),
            Type::BYTE_ARRAY => (4, 32),
            Type::FIXED_LEN_BYTE_ARRAY => (self.column.type_length().max(1) as usize, 32),
        };
        let budget = &self.chunk.budget;
        let mut size = bytes + count * 4 * delta::length_lists(page);
        if page.is_dictionary_page() {
            if count > bytes / stored {
                return Err(FileError::damaged("a dictionary has an impossible size"));
            }
            size += count * decoded;
        } else {
            if page.encoding() == Encoding::DELTA_BYTE_ARRAY && !self.has_prefixes {
                return Err(FileError::damaged(
                    "its footer lacks the encoding of a page",
                ));
            }
            let wrong = || FileError::damaged("a page has an impossible number of values");
            delta::check(page, &self.column).ok_or_else(wrong)?;
            let before = std::mem::replace(&mut self.held, size);
            budget.held.fetch_sub(before, Relaxed);
            // One row of a list may take all the values of a page.
            let lists = usize::from(self.column.max_rep_level() > 0) * count * (4 + decoded);
            if let Some(sum) = &mut *budget.decoded.lock() {
                *sum += bytes.max(lists);
                budget.check(*sum)?;
            }
        }
        budget.check(budget.held.fetch_add(size, Relaxed) + size)
    }
}

/// The decoder would inflate these to their end, whatever size the page states.
fn is_unbounded(codec: Compression) -> bool {
    matches!(codec, Compression::GZIP(_) | Compression::BROTLI(_))
}

impl Iterator for Pages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        while let Some(mut page) = self.reader.get_next_page()? {
            // The decoder would take an empty page for the end of the column.
            if page.is_data_page() && page.num_values() == 0 {
                continue;
            }
            if is_unbounded(self.chunk.codec) {
                self.inflate(&mut page)?;
            }
            self.admit(&page)?;
            return Ok(Some(page));
        }
        Ok(None)
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        self.reader.peek_next_page()
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.reader.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        self.reader.at_record_boundary()
    }
}

//! What a file says of itself: its columns, and where its row groups are.

use std::ops::Range;

use parquet::basic::Compression;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy::SkipAll,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fetch::ReadAt;
use super::kind::Kind;
use super::node::Node;
use super::thrift;
use crate::parquet::error::{FileError, guarded};

/// Most footers come with the first read.
const TAIL: u64 = 64 << 10;
const MAX_BYTES: u64 = 128 << 20;
/// A list or a map takes two levels.
const MAX_LEVELS: usize = 64;

/// One primitive column of a row group.
pub(in crate::parquet) struct Chunk<'a> {
    pub(super) metadata: &'a ColumnChunkMetaData,
    /// The file's column that it is, or is in.
    pub(super) column: &'a Node,
    pub(super) kind: Kind,
    pub(super) range: Range<u64>,
}

pub(in crate::parquet) struct Footer {
    pub(super) metadata: ParquetMetaData,
    pub(in crate::parquet) columns: Vec<Node>,
    /// Of its bytes and the file's size.
    pub(in crate::parquet) hash: u64,
    /// Where the pages end.
    start: u64,
}

impl Footer {
    /// It blocks.
    pub(in crate::parquet) fn read(file: &dyn ReadAt) -> Result<Self, FileError> {
        let size = file.size();
        if size == 0 {
            return Err(FileError::Truncated);
        }
        let tail = file.read(size.saturating_sub(TAIL)..size)?;
        let length = match tail.last_chunk::<8>() {
            Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u32::from_le_bytes([a, b, c, d]),
            Some([.., b'P', b'A', b'R', b'E']) => return Err(FileError::Encrypted),
            _ => {
                return Err(match b"PAR".starts_with(&file.read(0..size.min(3))?) {
                    true => FileError::Truncated,
                    false => FileError::NotParquet,
                });
            }
        };
        let length = u64::from(length);
        if length + 12 > size {
            return Err(FileError::damaged("its footer is longer than it is"));
        } else if length > MAX_BYTES {
            return Err(FileError::Unsupported("a footer of over 128 MiB".into()));
        }
        let start = size - 8 - length;
        let bytes = match tail.len().checked_sub(length as usize + 8) {
            Some(at) => tail.slice(at..tail.len() - 8),
            None => file.read(start..size - 8)?,
        };
        check_depth(&bytes)?;
        let options = ParquetMetaDataOptions::new()
            .with_column_stats_policy(SkipAll)
            .with_encoding_stats_policy(SkipAll)
            .with_size_stats_policy(SkipAll);
        let decode = || ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&options));
        let metadata = guarded(|| Ok(decode()?))?;
        let mut counts = metadata.row_groups().iter().map(|group| group.num_rows());
        let rows = counts.try_fold(0_i64, |sum, rows| {
            sum.checked_add(rows).filter(|_| rows >= 0)
        });
        if rows != Some(metadata.file_metadata().num_rows()) {
            return Err(FileError::damaged("its counts of rows disagree"));
        }
        Ok(Self {
            columns: Node::columns(metadata.file_metadata().schema()),
            metadata,
            hash: xxh3_64_with_seed(&bytes, size),
            start,
        })
    }

    pub(in crate::parquet) fn names(&self) -> Vec<String> {
        Vec::from_iter(self.columns.iter().map(|column| column.name.clone()))
    }

    pub(in crate::parquet) fn rows(&self) -> u64 {
        self.metadata.file_metadata().num_rows() as u64
    }

    pub(in crate::parquet) fn groups(&self) -> usize {
        self.metadata.num_row_groups()
    }

    pub(in crate::parquet) fn rows_in(&self, group: usize) -> u64 {
        self.metadata.row_group(group).num_rows() as u64
    }

    /// How much of the file a row group takes.
    pub(in crate::parquet) fn size_of(&self, group: usize) -> u64 {
        let chunks = self.metadata.row_group(group).columns().iter();
        let sizes = chunks.map(|chunk| u64::try_from(chunk.compressed_size()).unwrap_or(0));
        sizes.fold(0, u64::saturating_add).min(self.start)
    }

    /// The primitive columns within these columns of a row group, unless one cannot be read.
    pub(in crate::parquet) fn leaves(
        &self,
        (group, columns): (usize, &[usize]),
    ) -> Result<Vec<Chunk<'_>>, FileError> {
        let mut chunks = Vec::new();
        for column in columns.iter().map(|&index| &self.columns[index]) {
            let kinds = column.kinds().ok_or_else(|| {
                let what = "a variant, an empty struct or a decimal of over 1,000 digits";
                FileError::Unsupported(format!("{what} in column {:?}", column.name))
            })?;
            for (leaf, kind) in column.leaves.clone().zip(kinds) {
                let metadata = self.metadata.row_group(group).columns().get(leaf);
                let metadata = metadata.ok_or_else(|| FileError::damaged("it lacks a column"))?;
                chunks.push(Chunk {
                    range: self.range(metadata)?,
                    metadata,
                    column,
                    kind,
                });
            }
        }
        Ok(chunks)
    }

    /// Where a column of a row group is.
    fn range(&self, chunk: &ColumnChunkMetaData) -> Result<Range<u64>, FileError> {
        if chunk.file_path().is_some() {
            return Err(FileError::Unsupported("columns in other files".into()));
        } else if chunk.compression() == Compression::LZO {
            return Err(FileError::Unsupported("LZO compression".into()));
        }
        // Some writers say 0 for no dictionary.
        let dictionary = chunk.dictionary_page_offset().filter(|&at| at != 0);
        let start = u64::try_from(dictionary.unwrap_or(chunk.data_page_offset()));
        match (start, u64::try_from(chunk.compressed_size())) {
            (Ok(start), Ok(length)) if start + length <= self.start => Ok(start..start + length),
            _ => Err(FileError::damaged("a column lies outside it")),
        }
    }

    /// Says in a few phrases how the file was written.
    pub(in crate::parquet) fn dialect(&self) -> Vec<String> {
        let plural =
            |count: u64, what| format!("{count} {what}{}", ["s", ""][usize::from(count == 1)]);
        let (rows, groups) = (self.rows(), self.groups() as u64);
        let size = format!("{} in {}", plural(rows, "row"), plural(groups, "row group"));
        let first = self.metadata.row_groups().first();
        let codec = first.and_then(|group| group.columns().first());
        let codec = codec.map(|chunk| format!("{:?}", chunk.compression_codec()).to_lowercase());
        ["Parquet".to_owned(), size]
            .into_iter()
            .chain(codec)
            .collect()
    }
}

/// The decoder builds the schema by recursion, and no error is left once the stack has run out.
fn check_depth(footer: &[u8]) -> Result<(), FileError> {
    // How many children each group that has begun still lacks.
    let (mut open, mut children, mut is_deep) = (Vec::<i32>::new(), 0, false);
    let walked = thrift::walk(footer, |path, number| match (path, number) {
        ([2, 5], Some(number)) => children = number as i32,
        ([2], None) if !is_deep => {
            if let Some(left) = open.last_mut() {
                *left -= 1;
            }
            open.push(std::mem::take(&mut children));
            is_deep = open.len() > MAX_LEVELS;
            while open.pop_if(|left| *left <= 0).is_some() {}
        }
        _ => {}
    });
    match walked {
        None => Err(FileError::damaged("its footer cannot be decoded")),
        _ if is_deep => Err(FileError::Unsupported(format!(
            "a column that is over {MAX_LEVELS} levels deep"
        ))),
        _ => Ok(()),
    }
}

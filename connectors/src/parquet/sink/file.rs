//! Making one Parquet file of items that are in their columns.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::TypePtr;

use super::values::Values;

/// A row group ends with the first chunk that takes it to this many items. Readers share a file's
/// groups between their threads.
const GROUP_ITEMS: usize = 128 * 1024;

/// The columns of a chunk, and which of its items are meant.
pub(super) type Selection<'a> = (&'a [Values], Range<usize>);

pub(super) fn write(schema: TypePtr, selections: &[Selection<'_>]) -> Result<Vec<u8>> {
    let compression = Compression::ZSTD(ZstdLevel::default());
    let properties = WriterProperties::builder().set_compression(compression);
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build()))?;
    let mut items = 0;
    let is_full = |(_, range): &Selection<'_>| {
        items = if items < GROUP_ITEMS { items } else { 0 } + range.len();
        items >= GROUP_ITEMS
    };
    for selections in selections.split_inclusive(is_full) {
        let (mut group, mut index) = (file.next_row_group()?, 0);
        while let Some(mut column) = group.next_column()? {
            for (columns, items) in selections {
                write_column(column.untyped(), &columns[index], items)?;
            }
            column.close()?;
            index += 1;
        }
        group.close()?;
    }
    file.into_inner()
}

fn write_column(to: &mut ColumnWriter<'_>, from: &Values, items: &Range<usize>) -> Result<()> {
    let start_of = |item| {
        let mut starts = (0..from.repetitions.len()).filter(|&at| from.repetitions[at] == 0);
        starts.nth(item).unwrap_or(from.repetitions.len())
    };
    let levels = start_of(items.start)..start_of(items.end);
    let batch = Batch { from, levels };
    let float = |bits| f64::from_bits(bits as u64);
    match to {
        ColumnWriter::BoolColumnWriter(to) => batch.numbers(to, |it| it != 0),
        ColumnWriter::Int32ColumnWriter(to) => batch.numbers(to, |it| it as i32),
        ColumnWriter::Int64ColumnWriter(to) => batch.numbers(to, |it| it),
        ColumnWriter::FloatColumnWriter(to) => batch.numbers(to, |it| float(it) as f32),
        ColumnWriter::DoubleColumnWriter(to) => batch.numbers(to, float),
        ColumnWriter::ByteArrayColumnWriter(to) => batch.bytes(to),
        ColumnWriter::FixedLenByteArrayColumnWriter(to) => batch.bytes(to),
        ColumnWriter::Int96ColumnWriter(_) => unreachable!("no leaf is an INT96"),
    }
}

/// Whole items of one column.
struct Batch<'a> {
    from: &'a Values,
    levels: Range<usize>,
}

impl Batch<'_> {
    /// The indexes of its values, which nulls do not have.
    fn values<T: DataType>(&self, to: &ColumnWriterImpl<'_, T>) -> Range<usize> {
        let full = to.get_descriptor().max_def_level();
        let count = |levels: &[i16]| levels.iter().filter(|&&level| level == full).count();
        let start = count(&self.from.definitions[..self.levels.start]);
        start..start + count(&self.from.definitions[self.levels.clone()])
    }

    fn numbers<T: DataType>(
        &self,
        to: &mut ColumnWriterImpl<'_, T>,
        convert: impl FnMut(i64) -> T::T,
    ) -> Result<()> {
        let numbers = self.from.numbers[self.values(to)].iter().copied();
        let values = Vec::from_iter(numbers.map(convert));
        let definitions = &self.from.definitions[self.levels.clone()];
        let repetitions = &self.from.repetitions[self.levels.clone()];
        to.write_batch(&values, Some(definitions), Some(repetitions))
            .map(drop)
    }

    fn bytes<T: DataType<T: From<ByteArray>>>(
        &self,
        to: &mut ColumnWriterImpl<'_, T>,
    ) -> Result<()> {
        let Range { start, end } = self.values(to);
        let offset = |value| {
            self.from.numbers[..value]
                .last()
                .map_or(0, |&it| it as usize)
        };
        let (first, mut from) = (offset(start), 0);
        let bytes = Bytes::copy_from_slice(&self.from.bytes[first..offset(end)]);
        self.numbers(to, |end| {
            let end = end as usize - first;
            ByteArray::from(bytes.slice(std::mem::replace(&mut from, end)..end)).into()
        })
    }
}

//! Checks the counts in a page of delta-encoded strings, for which the decoder allocates at once.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescriptor;

use super::thrift::varint;

/// Whether strings may share their beginnings. The decoder copies those, so each string may take as much
/// memory as its whole page.
pub(super) fn has_prefixes(chunk: &ColumnChunkMetaData) -> bool {
    chunk.encodings().any(|it| it == Encoding::DELTA_BYTE_ARRAY)
}

/// How many lists of lengths precede the page's strings.
pub(super) fn length_lists(page: &Page) -> usize {
    match page.encoding() {
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => 0,
    }
}

/// Fails if any of those is longer than the page has values.
pub(super) fn check(page: &Page, column: &ColumnDescriptor) -> Option<()> {
    let lists = length_lists(page);
    if lists == 0 {
        return Some(());
    }
    let mut rest = values(page, column)?;
    for list in 1..=lists {
        if rest.is_empty() {
            break;
        }
        let (block, miniblocks) = (varint(&mut rest)?, varint(&mut rest)?);
        let count = varint(&mut rest).filter(|&count| count <= page.num_values().into())?;
        if list == lists {
            break;
        }
        varint(&mut rest)?;
        let each = block.checked_div(miniblocks).filter(|&each| each > 0)?;
        let mut left = count.saturating_sub(1);
        while left > 0 {
            varint(&mut rest)?;
            for &bits in rest.split_off(..miniblocks.try_into().ok()?)? {
                if left > 0 {
                    rest.split_off(..(each.checked_mul(bits.into())? / 8).try_into().ok()?)?;
                    left = left.saturating_sub(each);
                }
            }
        }
    }
    Some(())
}

/// The page without its levels.
fn values<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<&'a [u8]> {
    let mut rest = &page.buffer()[..];
    match *page {
        Page::DataPage {
            rep_level_encoding,
            def_level_encoding,
            num_values,
            ..
        } => {
            let levels = [
                (column.max_rep_level(), rep_level_encoding),
                (column.max_def_level(), def_level_encoding),
            ];
            for (most, encoding) in levels.into_iter().filter(|&(most, _)| most > 0) {
                let length = match encoding {
                    Encoding::RLE => 4 + u64::from(u32::from_le_bytes(*rest.first_chunk()?)),
                    _ => (u64::from(num_values) * u64::from(most.ilog2() + 1)).div_ceil(8),
                };
                rest.split_off(..length.try_into().ok()?)?;
            }
            Some(rest)
        }
        Page::DataPageV2 {
            rep_levels_byte_len,
            def_levels_byte_len,
            ..
        } => rest.get(rep_levels_byte_len.checked_add(def_levels_byte_len)? as usize..),
        Page::DictionaryPage { .. } => None,
    }
}

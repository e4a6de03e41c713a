//! The records of a file of rejects that a user has mended and hands back.

use std::io::Cursor;

use super::csv::mended_records;
use super::files::{FileError, Text, line};

/// A file's CSV header and its records, for rejects that have the header `stored`. If they have none,
/// each line is a record.
pub(crate) fn split_records(file: &[u8], stored: &[u8]) -> Result<(Vec<u8>, Vec<Vec<u8>>), String> {
    let split = || {
        let mut text = Text::new(Cursor::new(file.to_vec()), file.len() as u64, 1 << 30)?;
        if !stored.is_empty() {
            return mended_records(&mut text, stored);
        }
        let mut lines = Vec::new();
        while let Some(extent) = text.peek(line)? {
            lines.push(text.window()[..extent.len].to_vec());
            text.consume(extent.next, 1);
        }
        Ok((Vec::new(), lines))
    };
    split().map_err(|error: FileError| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mended_file_gives_its_records_however_it_was_saved() {
        let text = "\u{feff}\r\na;b,c;d\r\n;;\r\n1;\"x\r\ny\";2\r\n3;4;5";
        let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        for file in [text.as_bytes(), &utf16] {
            let (header, records) = split_records(file, b"a,b").unwrap();
            assert_eq!(header, b"a;b,c;d");
            assert_eq!(records, [&b"1;\"x\r\ny\";2"[..], b"3;4;5"]);
        }
        let (_, lines) = split_records(b"\"a\r\n\nb", b"").unwrap();
        assert_eq!(lines, [&b"\"a"[..], b"", b"b"]);
        let error = split_records(b"a,b\n1,\"2\n", b"a,b").unwrap_err();
        assert!(error.contains("line 2 is never closed"), "{error}");
    }
}

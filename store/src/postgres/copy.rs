//! Bulk loading through `COPY`.
//!
//! In the text format the server reads each value as its column's type, so a string can fill a
//! date, a UUID or an enum, and we need not ask what the types are.

use super::Link;
use crate::table::{self, Cell};

/// Rows as the text of a `COPY`.
#[derive(Default)]
pub(crate) struct Cells(Vec<u8>);

impl Cells {
    #[inline]
    pub(crate) fn push(&mut self, cell: Cell<'_>) -> Result<(), String> {
        match cell {
            Cell::Null => self.append("\\N"),
            // Digits suit boolean and integer columns alike.
            Cell::Bool(value) => self.append(if value { "1" } else { "0" }),
            Cell::Integer(value) => self.append(itoa::Buffer::new().format(value)),
            Cell::WideInteger(digits) => self.append(digits),
            Cell::Real(value) => self.append(zmij::Buffer::new().format(value)),
            Cell::Text(text) => self.escape(text)?,
            Cell::Bytes(bytes) => {
                self.append("\\\\x");
                let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
                self.0
                    .extend(nibbles.map(|n| b"0123456789abcdef"[usize::from(n)]));
            }
        }
        self.0.push(b'\t');
        Ok(())
    }

    #[inline]
    fn append(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn escape(&mut self, mut text: &str) -> Result<(), String> {
        let special = |byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r' | 0);
        while let Some(at) = text.bytes().position(special) {
            self.append(&text[..at]);
            self.append(match text.as_bytes()[at] {
                b'\\' => "\\\\",
                b'\t' => "\\t",
                b'\n' => "\\n",
                b'\r' => "\\r",
                _ => return Err("PostgreSQL cannot store text that contains a NUL".into()),
            });
            text = &text[at + 1..];
        }
        self.append(text);
        Ok(())
    }

    pub(crate) fn end_row(&mut self) {
        self.0.pop();
        self.0.push(b'\n');
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

impl Link<'_> {
    pub(crate) async fn load(
        &mut self,
        table: &str,
        columns: &[String],
        batches: &[&table::Cells],
    ) -> Result<(), crate::Error> {
        let statement = format!("COPY {table} ({}) FROM STDIN", columns.join(", "));
        let mut copy = self.handle.copy_in_raw(&statement).await?;
        for batch in batches {
            match batch {
                table::Cells::Postgres(cells) => copy.send(&*cells.0).await?,
                #[cfg(feature = "sqlite")]
                table::Cells::Sqlite(_) => return Err(crate::Error::ForeignTransaction),
            };
        }
        copy.finish().await?;
        Ok(())
    }
}

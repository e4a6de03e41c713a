//! Lists as parameters. Each is one JSON array, so a statement has the same text for any length.

use crate::Session;
use crate::session::Link;

impl Session<'_> {
    /// A table of the elements of `parameter`, in the column `value`.
    pub(super) fn json_rows(&self, parameter: &str) -> String {
        match self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(_) => format!("jsonb_array_elements(CAST({parameter} AS jsonb))"),
            #[cfg(feature = "sqlite")]
            Link::Sqlite(_) => format!("json_each({parameter})"),
        }
    }

    /// The condition that `column` is one of the integers in `parameter`.
    pub(super) fn among_numbers(&self, column: &str, parameter: &str) -> String {
        self.among(column, parameter, "bigint")
    }

    /// The condition that `column` is one of the strings in `parameter`.
    pub(super) fn among_texts(&self, column: &str, parameter: &str) -> String {
        self.among(column, parameter, "text")
    }

    fn among(&self, column: &str, parameter: &str, kind: &str) -> String {
        let values = format!("SELECT CAST(value AS {kind}) FROM");
        match self.link {
            // An array is looked up in an index, where a join could be planned as a scan.
            #[cfg(feature = "postgres")]
            Link::Postgres(_) => format!(
                "{column} = ANY (ARRAY ({values} jsonb_array_elements_text(CAST({parameter} AS jsonb))))"
            ),
            #[cfg(feature = "sqlite")]
            Link::Sqlite(_) => format!("{column} IN ({values} json_each({parameter}))"),
        }
    }
}

//! Files that hold each item once.

mod csv;
mod disk;
mod json_lines;
mod output;

pub use self::csv::CsvFile;
pub use self::json_lines::JsonLinesFile;

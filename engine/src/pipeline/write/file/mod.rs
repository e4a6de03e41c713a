//! Files that hold each item once.

mod csv;
mod disk;
mod json_lines;
mod output;
mod parts;
mod text;

pub use self::csv::CsvFile;
pub use self::json_lines::JsonLinesFile;
pub use self::parts::{PartFiles, PartFormat, PartItems};

//! A folder of Parquet files as a sink.

// Each of these uses only those above it.
mod shape;

mod known;
mod retype;
mod sample;
mod trace;

mod exact;
mod fault;
mod json;
mod place;
mod values;

mod shred;

mod file;
mod format;

mod files;

pub use self::files::ParquetFiles;

//! Parquet files.
//!
//! | Modules | Do |
//! | --- | --- |
//! | `error`, `datum`, `decode` | Turn a file's bytes into exact values |
//! | `item` | Makes items of those |
//! | `input`, `digest`, `sample`, `position` | Open a file, and say what is stored of it |
//! | `reader` | Reads a row group |
//! | `listing` | Lists an input against the ledger |
//! | `infer`, `source` | Are what users call |

mod datum;
mod decode;
mod digest;
mod error;
mod infer;
mod input;
mod item;
mod listing;
mod position;
mod reader;
mod sample;
mod source;

mod sink;

pub use self::sink::ParquetFiles;

pub use self::source::Parquet;

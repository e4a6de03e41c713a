//! The Parquet source, on files that DuckDB and pyarrow write.

mod columns;
mod damage;
mod ledger;
#[cfg(feature = "object_store")]
mod objects;
mod reading;
mod repeats;
mod structs;
mod support;
mod values;

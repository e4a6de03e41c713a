//! The Parquet source, on files that DuckDB and pyarrow write.

mod columns;
mod damage;
mod ledger;
mod reading;
mod structs;
mod support;
mod values;

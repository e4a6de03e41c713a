//! Sources and sinks for Braidway, each behind a feature.

#[cfg(feature = "object_store")]
mod objects;

#[cfg(feature = "object_store")]
pub use {self::objects::Objects, object_store};

#[cfg(feature = "parquet")]
mod parquet;

#[cfg(feature = "parquet")]
pub use self::parquet::Parquet;

#[cfg(feature = "parquet")]
pub use self::parquet::ParquetFiles;

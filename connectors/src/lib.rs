//! Sources and sinks for Braidway's pipelines, each behind a feature.
//!
//! | Feature | Has |
//! | --- | --- |
//! | `object_store` | `Objects`, with which every file source and sink takes `s3://`, `gs://` and `az://` addresses |
//! | `parquet` | The source `Parquet` and the sink `ParquetFiles` |

#[cfg(feature = "object_store")]
mod objects;
#[cfg(feature = "parquet")]
mod parquet;

#[cfg(feature = "parquet")]
pub use self::parquet::{Parquet, ParquetFiles};
#[cfg(feature = "object_store")]
pub use {self::objects::Objects, object_store};

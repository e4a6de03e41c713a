//! Where files are kept: on the local disk, or in a [`Storage`] such as an object store.
//!
//! A *path* is always on the local disk. An *address*, such as `s3://lake/orders.csv`, is in the
//! storage that was given with it. The crate `braidway-connectors` has one for object stores.
//!
//! This module is for those who write a format, a sink or a storage. A [`FileSet`] finds an input's
//! files as [`Csv`](crate::Csv) does, and a [`Location`] reads or writes one file, wherever it is.
//!
//! ```
//! use braidway::source::blocking;
//! use braidway::storage::FileSet;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), braidway::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # std::fs::write("10.txt", "ten")?;
//! # std::fs::write("9.txt", "nine")?;
//! let mut all = String::new();
//! for entry in FileSet::glob("*.txt").list().await? {
//!     let (file, version) = (entry.location().clone(), entry.metadata()?.clone());
//!     let text = blocking(move || std::io::read_to_string(file.open(&version)?)).await;
//!     all += &text.map_err(|error| entry.location().error(error))?;
//! }
//! assert_eq!(all, "nineten");
//! # Ok(())
//! # }
//! ```

// Each of these uses only those above it.
mod address;
mod error;
mod metadata;
mod steps;

mod backend;
mod disk;

mod content;
mod location;

mod folder;
mod sift;
mod walk;

mod file_set;

pub use self::backend::{Depth, Pages, Storage};
pub use self::content::Content;
pub(crate) use self::disk::open_for_writing;
pub use self::error::Changed;
pub(crate) use self::error::{Fault, is_outage};
pub use self::file_set::{Entry, FileSet};
pub(crate) use self::folder::Folder;
pub use self::location::Location;
pub use self::metadata::Metadata;
pub(crate) use self::steps::in_steps;

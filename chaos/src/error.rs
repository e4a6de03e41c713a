//! An error here only ends the process, or is printed, so any will do.

use std::error::Error;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

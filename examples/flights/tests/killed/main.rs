//! The examples of this package, as real processes.
#![cfg(unix)]

mod delays;
mod load;
mod process;

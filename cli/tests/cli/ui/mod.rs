//! The dashboard, over plain HTTP and in a browser.

mod browser;
pub(crate) mod dashboard;
pub(crate) mod guards;
mod pages;
pub(crate) mod runs;
pub(crate) mod tour;

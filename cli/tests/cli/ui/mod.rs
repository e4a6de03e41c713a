//! The dashboard, over plain HTTP and in a browser.

mod browser;
mod dashboard;
mod guards;
mod pages;
mod runs;
mod tour;

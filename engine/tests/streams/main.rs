//! Keyed state, windows, joins and time in pipelines.

mod windows;

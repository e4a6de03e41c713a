//! The `braidway` command, run as a process against real databases.

// Until every command has landed.
#![allow(dead_code)]

mod harness;
mod ui;

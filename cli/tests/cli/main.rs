//! The `braidway` command, run as a process against real databases.

// Until every command has landed.
#![allow(dead_code)]

mod connecting;
mod harness;
mod insert;
mod jobs;
mod migrate;
mod run_commands;
mod terminal;
mod ui;

//! The `braidway` command, run as a process against real databases.

mod bench;
mod clock_bound;
mod connecting;
mod doctor;
mod harness;
mod insert;
mod jobs;
mod load;
mod mending;
mod migrate;
mod run_commands;
mod state;
mod terminal;
mod ui;

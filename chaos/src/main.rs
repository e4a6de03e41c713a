//! Injects faults into real worker processes, and checks the history. `scripts/chaos` runs it.
//!
//! The `driver` starts copies of this program as `worker`s, and harms them and their database. The
//! `checker` then judges what happened from the `journal` and from plain SQL. It uses nothing of
//! the engine.

mod checker;
mod driver;
mod error;
mod journal;
mod sql;
mod worker;

use clap::Parser;

use self::error::Result;

#[derive(Parser)]
enum Role {
    Driver(driver::Options),
    Worker(worker::Options),
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result {
    match Role::parse() {
        Role::Driver(options) => driver::run(options).await,
        Role::Worker(options) => worker::run(options).await,
    }
}

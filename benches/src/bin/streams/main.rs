//! Keyed stages on SQLite, against Bytewax, Flink, and themselves with less room.

mod database;
mod delay;
mod digest;
mod input;
mod join;
mod keys;
mod peers;
mod windows;

use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    if let Ok(task) = std::env::var(keys::VARIABLE) {
        return keys::work(&task).map(|()| ExitCode::SUCCESS);
    }
    let rows = [
        windows::bytewax_row(),
        windows::flink_row(),
        join::row(),
        windows::large_state_row(),
        keys::memory_row(),
        keys::recovery_row("recover_million", 1_000_000),
        keys::recovery_row("recover_ten_million", 10_000_000),
        delay::row("event_delay", 50),
        delay::row("event_delay_p99", 99),
    ];
    Ok(braidway_benches::main("streams", &rows))
}

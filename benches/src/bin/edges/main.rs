//! Edges in memory, against channels and rings.

mod actor;
mod ends;
mod mpsc;
mod overflow;
mod round_trip;
mod spsc;
mod transfer;

fn main() -> std::process::ExitCode {
    let mut rows = vec![
        spsc::item(),
        spsc::item_spin(),
        spsc::batch(),
        mpsc::item(),
        mpsc::batch(),
        round_trip::median(),
        actor::row(),
        spsc::large(),
        round_trip::p99(),
    ];
    rows.extend(overflow::rows());
    braidway_benches::main("edges", &rows)
}

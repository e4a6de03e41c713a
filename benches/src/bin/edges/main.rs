//! Edges in memory, against channels and rings.

mod spsc_item;
mod transfer;

fn main() -> std::process::ExitCode {
    braidway_benches::main("edges", &[spsc_item::row()])
}

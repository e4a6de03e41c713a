//! Durable pipelines, against loaders written by hand.

mod flights;
mod load_pg;

fn main() -> std::process::ExitCode {
    braidway_benches::main("loads", &[load_pg::row()])
}

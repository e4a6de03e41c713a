//! Stages in memory, against other ways to run a fixed pipeline.

mod chain;
mod idle;
mod window;

fn main() -> std::process::ExitCode {
    let mut rows = vec![
        chain::inline(),
        chain::fused(),
        chain::physical(),
        window::row(),
    ];
    rows.extend(chain::with_metrics());
    rows.push(idle::row());
    braidway_benches::main("stages", &rows)
}

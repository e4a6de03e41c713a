//! The job queue, against other job queues.

mod backlog;
mod pg_keep;

fn main() -> std::process::ExitCode {
    braidway_benches::main("jobs", &[pg_keep::row()])
}

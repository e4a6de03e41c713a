//! The `braidway` command.
//!
//! Results go to standard output, and everything else to standard error. Ctrl-C keeps its default
//! meaning unless a command has something to tidy: the database undoes an open transaction itself.

mod bench;
mod confirm;
mod connect;
mod doctor;
mod escape;
mod failure;
mod human;
mod jobs;
mod load;
mod migrate;
mod output;
mod password;
mod queues;
mod runs;
mod signal;
mod ui;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::connect::Connect;
use crate::failure::Failure;
use crate::output::Output;

/// A load frees its rows by the thousand, which costs the system's allocator a sixth of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Loads data into a database, and operates its jobs, queues and pipeline runs.
#[derive(Parser)]
#[command(name = "braidway", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connect: Connect,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Load files, objects or another database's table into a table, each row once
    Load(Box<load::Options>),
    /// Create, check or remove the tables
    #[command(subcommand)]
    Migrate(migrate::Command),
    /// Insert, read and steer jobs
    #[command(subcommand)]
    Jobs(Box<jobs::Command>),
    /// List, pause and resume queues
    #[command(subcommand)]
    Queues(queues::Command),
    /// Read and steer the runs of pipelines
    #[command(subcommand)]
    Runs(runs::Command),
    /// Check the database's health, and say what to do about each problem
    Doctor(doctor::Options),
    /// Measure this database's throughput, in scratch tables
    Bench(bench::Options),
    /// Serve the dashboard
    Ui(ui::Options),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self, connect: &Connect, output: Output) -> Result<ExitCode, Failure> {
        let done = match self {
            Self::Load(options) => return load::run(&options, connect, output).await,
            Self::Migrate(command) => command.run(connect, output).await,
            Self::Jobs(command) => connect.with(async |e| command.run(e, output).await).await,
            Self::Queues(command) => connect.with(async |e| command.run(e, output).await).await,
            Self::Runs(command) => connect.with(async |e| command.run(e, output).await).await,
            Self::Doctor(options) => doctor::run(options, connect, output).await,
            Self::Bench(options) => bench::run(options, connect, output).await,
            Self::Ui(options) => ui::run(options, connect, output).await,
            Self::Completions { shell } => completions(shell, output),
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}

fn completions(shell: clap_complete::Shell, output: Output) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "braidway", &mut script);
    let script = String::from_utf8_lossy(&script);
    let json = serde_json::json!({ "shell": shell.to_string(), "script": script });
    output.show(&json, || &script)
}

/// Reads the command line, or exits with the help or a complaint.
fn parse() -> Arguments {
    Arguments::try_parse().unwrap_or_else(|complaint| {
        if !complaint.use_stderr() {
            complaint.exit();
        }
        // A complaint repeats what was typed, so take the one about a harmless copy of that.
        let harmless = std::env::args_os().map(|argument| {
            // As blanks, these leave JSON of several lines valid.
            let masked = password::mask(&argument.to_string_lossy());
            escape::visible(&masked.replace(['\n', '\r', '\t'], " ")).into_owned()
        });
        if let Err(complaint) = Arguments::try_parse_from(harmless) {
            complaint.exit();
        }
        // The fault was in what the copy has lost.
        output::note(password::scrub(&complaint.to_string()));
        std::process::exit(complaint.exit_code())
    })
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = parse();
    let run = arguments.command.run(&arguments.connect, arguments.output);
    match run.await {
        Ok(code) => code,
        Err(failure) => {
            output::report(&failure);
            ExitCode::FAILURE
        }
    }
}

//! Work in processes of its own, which are this program started again.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use braidway::Engine;
use serde::{Deserialize, Serialize};

use crate::{flat_memory, idle_pipelines, many_files, three_processes};

/// Holds a child's [`Task`] as JSON.
pub(crate) const VARIABLE: &str = "BRAIDWAY_BENCH_CHILD";

#[derive(Serialize, Deserialize)]
pub(crate) enum Role {
    FlatMemory,
    IdlePipelines,
    ManyFiles,
    ThreeProcesses,
}

#[derive(Serialize, Deserialize)]
struct Task {
    role: Role,
    url: String,
    file: PathBuf,
}

/// Starts `count` children at once, waits for them all, and gives the figure of each.
pub(crate) fn run(role: Role, count: usize, url: &str, file: &Path) -> Result<Vec<f64>> {
    let (url, file) = (url.to_owned(), file.to_owned());
    let mut command = Command::new(std::env::current_exe()?);
    command.env(VARIABLE, serde_json::to_string(&Task { role, url, file })?);
    command.stdout(Stdio::piped());
    let children = Vec::from_iter((0..count).map(|_| command.spawn()));
    let outputs = Vec::from_iter(children.into_iter().map(|child| child?.wait_with_output()));
    let figure = |output: std::io::Result<std::process::Output>| {
        let output = output?;
        ensure!(output.status.success(), "a child gave {}", output.status);
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    outputs.into_iter().map(figure).collect()
}

#[tokio::main]
pub(crate) async fn work(task: &str) -> Result<()> {
    let Task { role, url, file } = serde_json::from_str(task)?;
    let engine = Engine::open(url).await?;
    let figure = match role {
        Role::FlatMemory => flat_memory::work(&file, &engine).await?,
        Role::IdlePipelines => idle_pipelines::work(&engine).await?,
        Role::ManyFiles => many_files::work(&file, &engine).await?,
        Role::ThreeProcesses => three_processes::work(&file, &engine).await?,
    };
    engine.close().await;
    println!("{figure}");
    Ok(())
}

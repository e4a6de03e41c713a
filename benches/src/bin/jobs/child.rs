//! Work in other processes, which are this program started again.
//!
//! A child opens its queue and prints a line. It begins when it has read a line, and prints its
//! report as JSON before it exits. One that works jobs stops when its input ends.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::backlog::Backlog;
use crate::latency;
use crate::queue::Setup;
use braidway_benches::usage;

/// Holds a child's task as JSON.
pub(crate) const VARIABLE: &str = "BRAIDWAY_BENCH_CHILD";

#[derive(Deserialize, Serialize)]
pub(crate) enum Role {
    /// Reports [`Worked`].
    Work,
    /// Reports what [`latency::send`] gives.
    Send,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Worked {
    pub(crate) jobs: u64,
    pub(crate) sum: u64,
    pub(crate) peak_bytes: u64,
}

/// Its calls block. Dropping it kills the process.
pub(crate) struct Child {
    process: std::process::Child,
    output: BufReader<ChildStdout>,
}

impl Child {
    /// Returns when the child has opened its queue.
    pub(crate) fn spawn(role: Role, setup: Setup, url: &str) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .env(VARIABLE, serde_json::to_string(&(role, setup, url))?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(process.stdout.take().context("no output")?);
        let mut child = Self { process, output };
        child.line()?;
        Ok(child)
    }

    pub(crate) fn begin(&mut self) -> Result<()> {
        Ok(writeln!(self.process.stdin.as_mut().context("no input")?)?)
    }

    pub(crate) fn report<T: DeserializeOwned>(mut self) -> Result<T> {
        drop(self.process.stdin.take());
        let report = self.line()?;
        let status = self.process.wait()?;
        ensure!(status.success(), "a child gave {status}");
        Ok(serde_json::from_str(&report)?)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        let length = self.output.read_line(&mut line)?;
        ensure!(length > 0, "a child ended early");
        Ok(line)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // It has usually ended already.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[tokio::main]
pub(crate) async fn work(task: &str) -> Result<()> {
    let (role, setup, url): (Role, Setup, String) = serde_json::from_str(task)?;
    let backlog = Backlog::new(setup, u64::MAX);
    let queue = backlog.open(&url).await?;
    let input =
        async || Ok(spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await??);
    println!();
    input().await?;
    let report = match role {
        Role::Work => {
            queue.work_during(input()).await?;
            let ((jobs, sum), peak_bytes) = (backlog.counted(), usage::peak_bytes()?);
            serde_json::to_string(&Worked {
                jobs,
                sum,
                peak_bytes,
            })?
        }
        Role::Send => serde_json::to_string(&latency::send(&queue).await?)?,
    };
    queue.close().await;
    println!("{report}");
    Ok(())
}

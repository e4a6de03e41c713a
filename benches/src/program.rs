//! Other processes: peers, the `braidway` command, and a bench that starts itself again.

use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The program that `scripts/bench` has named in this variable.
pub fn program(variable: &str) -> Result<Command> {
    let path = std::env::var_os(variable);
    let path = path.with_context(|| format!("{variable} is not set; use scripts/bench"))?;
    let mut command = Command::new(path);
    command.stdin(Stdio::null());
    Ok(command)
}

/// What it prints, if it succeeds.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let (status, errors) = (output.status, String::from_utf8_lossy(&output.stderr));
    ensure!(status.success(), "it gave {status}: {errors}");
    Ok(String::from_utf8(output.stdout)?)
}

/// A process that is killed when this is dropped.
#[derive(Debug)]
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

//! Running the real binary.

use std::process::Stdio;

use braidway::{Engine, JobId, JobState};
use braidway_testbed::TestDatabase;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// An engine on `database`, which this migrates. It inserts jobs of any kind.
pub(crate) async fn migrated(database: &TestDatabase) -> Engine {
    let builder = Engine::builder().insert_unknown_kinds(true);
    builder.open(database.url()).await.expect("migrate")
}

pub(crate) async fn state(engine: &Engine, id: JobId) -> JobState {
    engine.job(id).await.unwrap().expect("a job").state
}

/// The command, with no database and no terminal. It is killed if it is dropped.
pub(crate) fn bare(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_braidway"));
    command.args(arguments).env_remove("DATABASE_URL");
    command.stdin(Stdio::null()).kill_on_drop(true);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The command, on `database` and in its folder.
pub(crate) fn command(database: &TestDatabase, arguments: &[&str]) -> Command {
    let mut command = bare(arguments);
    command.env("DATABASE_URL", database.url());
    command.current_dir(database.folder());
    command
}

/// Runs the command on `database` to its end.
pub(crate) async fn braidway(database: &TestDatabase, arguments: &[&str]) -> Outcome {
    finish(&mut command(database, arguments)).await
}

pub(crate) async fn finish(command: &mut Command) -> Outcome {
    let child = command.spawn().expect("start braidway");
    child.wait_with_output().await.expect("wait").into()
}

/// Runs `command` with `input` on its standard input.
pub(crate) async fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).spawn().expect("start");
    let mut stdin = child.stdin.take().expect("a pipe");
    // The command may refuse the input before it has read it all.
    let write = async move { stdin.write_all(input.as_ref()).await.ok() };
    let (_, output) = tokio::join!(write, child.wait_with_output());
    output.expect("wait").into()
}

pub(crate) fn signal(child: &Child, signal: Signal) {
    let id = child.id().and_then(|id| Pid::from_raw(id as i32));
    kill_process(id.expect("a living process"), signal).expect("send a signal");
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).expect("UTF-8"),
            stderr: String::from_utf8(output.stderr).expect("UTF-8"),
        }
    }
}

impl Outcome {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub(crate) fn success(&self) -> &str {
        assert_eq!(self.code, Some(0), "{self:#?}");
        &self.stdout
    }

    /// [`Self::success`], parsed.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(self.success()).expect("JSON")
    }

    /// The standard error of a command that must have failed, without a panic.
    #[track_caller]
    pub(crate) fn failure(&self) -> &str {
        assert!(matches!(self.code, Some(1 | 2)), "{self:#?}");
        &self.stderr
    }
}

/// Checks that `text` has each of `parts`, taking any run of blanks as one space.
#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(words.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Runs a command line in which no argument has a space.
pub(crate) async fn run(database: &TestDatabase, line: &str) -> Outcome {
    braidway(database, &Vec::from_iter(line.split(' '))).await
}

/// Text that would clear a screen, ring, overwrite its line and turn the rest around.
pub(crate) const UNRULY: &str = "a\u{1b}[2J\u{7}\u{9b}\r\u{202e}z";

/// Checks that `text` shows [`UNRULY`] with escapes, and has nothing that a terminal acts on.
#[track_caller]
pub(crate) fn assert_tame(text: &str) {
    let acts = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
    assert!(!text.contains(acts) && text.contains("202e"), "{text:?}");
}

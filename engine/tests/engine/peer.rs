//! A real process beside a test: this program again, running one of its tests.

use std::ffi::OsString;
use std::process::Stdio;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{from_str, to_string};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

const SETTINGS: &str = "BRAIDWAY_TEST_PEER";
const REPLY: &str = "the peer replies: ";

/// Runs the test of this full name, which finds its [`settings`]. Its output goes nowhere, and it is
/// killed when it is dropped.
pub(crate) fn command(test: &str, settings: impl Serialize) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([test, "--exact", "--include-ignored", "--nocapture"])
        .env(SETTINGS, to_string(&settings).unwrap())
        .stdout(Stdio::null())
        .kill_on_drop(true);
    command
}

/// Waits until a process whose output is piped prints `text`, or gives `false` if it ends first.
pub(crate) async fn prints(child: &mut Child, text: &str) -> bool {
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    while let Some(line) = lines.next_line().await.unwrap() {
        if line.ends_with(text) {
            return true;
        }
    }
    false
}

/// A process that answers orders.
pub(crate) struct Peer {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    /// Runs `test`, and waits until it has replied `()`.
    pub(crate) async fn start(
        test: &str,
        settings: impl Serialize,
        environment: Vec<(&str, OsString)>,
    ) -> Self {
        let mut child = command(test, settings)
            .envs(environment)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut peer = Self { child, lines };
        peer.hear::<()>().await;
        peer
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&mut self, order: impl Serialize) -> T {
        let line = to_string(&order).unwrap() + "\n";
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(line.as_bytes()).await.unwrap();
        self.hear().await
    }

    async fn hear<T: DeserializeOwned>(&mut self) -> T {
        loop {
            let line = self.lines.next_line().await.unwrap();
            if let Some((_, reply)) = line.expect("the peer ended").split_once(REPLY) {
                return from_str(reply).unwrap();
            }
        }
    }

    /// Ends its orders, and checks that it then ends well.
    pub(crate) async fn stop(mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().await.unwrap().success());
    }
}

/// The settings of this process, if it is a peer.
pub(crate) fn settings<T: DeserializeOwned>() -> Option<T> {
    Some(from_str(&std::env::var(SETTINGS).ok()?).unwrap())
}

pub(crate) fn reply(value: impl Serialize) {
    println!("{REPLY}{}", to_string(&value).unwrap());
}

/// `None` once this peer is to stop.
pub(crate) async fn next_order<T: DeserializeOwned>() -> Option<T> {
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next());
    Some(from_str(&line.await.unwrap()?.unwrap()).unwrap())
}

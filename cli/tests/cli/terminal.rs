//! Running the command on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::ExitStatus;

use braidway_testbed::TestDatabase;
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tokio::process::Child;
use tokio::sync::mpsc;

use crate::harness::{command, signal};

pub(crate) struct Terminal {
    child: Child,
    keyboard: File,
    shown: mpsc::UnboundedReceiver<Vec<u8>>,
    screen: Vec<u8>,
}

impl Terminal {
    pub(crate) fn start(database: &TestDatabase, arguments: &[&str]) -> Self {
        let near = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&near).and_then(|()| unlockpt(&near)).unwrap();
        let name = ptsname(&near, Vec::new()).unwrap().into_string().unwrap();
        let far = || File::options().read(true).write(true).open(&name).unwrap();
        let mut command = command(database, arguments);
        command.env("TERM", "xterm");
        let child = command.stdin(far()).stdout(far()).stderr(far()).spawn();
        let keyboard = File::from(near);
        let mut display = keyboard.try_clone().unwrap();
        let (show, shown) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut bytes) {
                show.send(bytes[..count].to_vec()).ok();
            }
        });
        Self {
            child: child.unwrap(),
            keyboard,
            shown,
            screen: Vec::new(),
        }
    }

    fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen).replace("\r\n", "\n")
    }

    /// Waits for the question, and returns what has been shown.
    pub(crate) async fn question(&mut self) -> String {
        self.until(|screen| screen.ends_with("[y/N] ")).await
    }

    /// Waits until what has been shown passes a test, and returns it.
    pub(crate) async fn until(&mut self, is_there: impl Fn(&str) -> bool) -> String {
        while !is_there(&self.screen()) {
            let Some(bytes) = self.shown.recv().await else {
                panic!("it has ended with:\n{}", self.screen());
            };
            self.screen.extend(bytes);
        }
        self.screen()
    }

    /// Waits for the question, presses `keys`, and waits for the end.
    pub(crate) async fn answer(mut self, keys: &str) -> (ExitStatus, String) {
        self.question().await;
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.finish().await
    }

    pub(crate) async fn finish(mut self) -> (ExitStatus, String) {
        while let Some(bytes) = self.shown.recv().await {
            self.screen.extend(bytes);
        }
        (self.child.wait().await.unwrap(), self.screen())
    }

    pub(crate) fn interrupt(&self) {
        signal(&self.child, Signal::INT);
    }
}

//! A wrong wall clock for a child process, through libfaketime. The monotonic clock stays true.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The environment variable that names libfaketime's library, if it is not where Debian puts it.
pub const FAKETIME_VARIABLE: &str = "BRAIDWAY_TEST_FAKETIME";

/// A clock that is some seconds off, and can be stepped while its process runs.
#[derive(Debug)]
pub struct SkewedClock {
    file: PathBuf,
}

impl SkewedClock {
    /// A clock that is `seconds` fast, or slow if that is negative. It keeps its offset in `file`.
    pub fn new(file: impl Into<PathBuf>, seconds: i64) -> Self {
        let clock = Self { file: file.into() };
        clock.set(seconds);
        clock
    }

    /// Steps the clock, so that it is `seconds` fast from its next reading on.
    pub fn set(&self, seconds: i64) {
        let draft = self.file.with_extension("draft");
        std::fs::write(&draft, format!("{seconds:+}\n")).expect("write the offset");
        std::fs::rename(&draft, &self.file).expect("publish the offset");
    }

    /// The environment of a process that has this clock, for `Command::envs`.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        vec![
            ("LD_PRELOAD", library().into()),
            ("FAKETIME_TIMESTAMP_FILE", self.file.clone().into()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
            ("NO_FAKE_STAT", "1".into()),
        ]
    }
}

fn library() -> PathBuf {
    let debian = format!(
        "/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    );
    let library = std::env::var_os(FAKETIME_VARIABLE).unwrap_or(debian.into());
    assert!(
        Path::new(&library).exists(),
        "{library:?} is missing; install libfaketime, or name its library in {FAKETIME_VARIABLE}"
    );
    library.into()
}

//! Keeping what a job logs with the job.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Extension, NextWork, Plugin, work_middleware};
use crate::JobRow;
use crate::job::Attempt;

const KEY: &str = "river:log";
const MIB: usize = 1024 * 1024;
const ATTEMPT_LIMIT: usize = 2 * MIB;

tokio::task_local! {
    static BUFFER: Arc<Mutex<Vec<u8>>>;
}

/// A plugin that stores the `tracing` output of each attempt in its job's metadata, under
/// `river:log`, where River's UI shows it.
///
/// Give [`JobLog::writer`] to a formatting layer, with the format and filter of your choice:
///
/// ```
/// use braidway::Engine;
/// use braidway::extension::JobLog;
/// use tracing_subscriber::{fmt, prelude::*};
///
/// // Layers with one type of fields share their text, so this keeps a terminal's colours out.
/// let fields = fmt::format::DefaultFields::new().delimited("");
/// let to_jobs = fmt::layer().fmt_fields(fields).with_ansi(false).with_writer(JobLog::writer);
/// tracing_subscriber::registry().with(fmt::layer()).with(to_jobs).init();
///
/// let builder = Engine::builder().plugin(JobLog::new());
/// ```
///
/// An attempt that logs gets one entry, cut to 2 MiB. What a task that it spawns logs is not kept.
#[derive(Clone, Copy, Debug)]
pub struct JobLog {
    max_bytes: usize,
}

impl JobLog {
    /// Keeps up to 8 MiB for each job.
    pub fn new() -> Self {
        Self { max_bytes: 8 * MIB }
    }

    /// Sets how much of a job's log is kept; over 64 MiB counts as 64 MiB. The oldest entries go
    /// first, and the newest always stays.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self {
            max_bytes: bytes.min(64 * MIB),
        }
    }

    /// Writes to the log of the attempt that is running, and nowhere outside one.
    pub fn writer() -> impl io::Write {
        Writer
    }

    /// What is stored for `job`, oldest first. Entries of another form are left out.
    pub fn read(job: &JobRow) -> Vec<AttemptLog> {
        let metadata: Value = serde_json::from_str(&job.metadata).unwrap_or_default();
        let entry = |entry: &Value| {
            Some(AttemptLog {
                attempt: entry["attempt"].as_u64()?.try_into().ok()?,
                log: entry["log"].as_str()?.to_owned(),
            })
        };
        let entries = metadata[KEY].as_array().into_iter().flatten();
        entries.filter_map(entry).collect()
    }
}

/// What one attempt logged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttemptLog {
    /// The attempt's number.
    pub attempt: u16,
    /// Its lines, as they were formatted.
    pub log: String,
}

impl Default for JobLog {
    fn default() -> Self {
        Self::new()
    }
}

impl Plugin for JobLog {
    fn extensions(self) -> Vec<Extension> {
        vec![work_middleware(move |attempt, next: NextWork| async move {
            let recording = Recording {
                attempt,
                buffer: Arc::default(),
                max_bytes: self.max_bytes,
            };
            BUFFER.scope(recording.buffer.clone(), next.run()).await
        })]
    }
}

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = BUFFER.try_with(|buffer| {
            let mut buffer = buffer.lock();
            let room = ATTEMPT_LIMIT - buffer.len();
            buffer.extend_from_slice(&bytes[..bytes.len().min(room)]);
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Stages the log when it is dropped, so that an attempt that hangs or panics leaves one too.
struct Recording {
    attempt: Attempt,
    buffer: Arc<Mutex<Vec<u8>>>,
    max_bytes: usize,
}

impl Drop for Recording {
    fn drop(&mut self) {
        let mut log = String::from_utf8_lossy(&self.buffer.lock()).replace('\0', "\\0");
        if log.is_empty() {
            return;
        }
        log.truncate(log.floor_char_boundary(ATTEMPT_LIMIT));
        let job = self.attempt.row();
        let metadata: Value = serde_json::from_str(&job.metadata).unwrap_or_default();
        let mut entries = metadata[KEY].as_array().cloned().unwrap_or_default();
        entries.push(json!({ "attempt": job.attempt, "log": log }));

        let mut bytes = 1;
        let fitting = entries.iter().rev().take_while(|entry| {
            bytes += entry.to_string().len() + 1;
            bytes <= self.max_bytes
        });
        let oldest = entries.len() - fitting.count().max(1);
        self.attempt.stage(KEY, entries.split_off(oldest).into());
    }
}

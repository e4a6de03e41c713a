//! What the workers say that they did: one file, to which each appends whole lines.
//!
//! The order of the lines is the order of time, whatever the clocks say, and a kill loses none.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;

static WRITER: OnceLock<(File, String)> = OnceLock::new();

/// Makes [`note`] append to `path`, in the name of `worker`.
pub(crate) fn open(path: &Path, worker: &str) -> io::Result<()> {
    let file = File::options().create(true).append(true).open(path)?;
    WRITER.get_or_init(|| (file, worker.to_owned()));
    Ok(())
}

pub(crate) fn note(event: &str, key: i64, detail: &str) {
    let (file, worker) = WRITER.get().expect("the journal is open");
    let line = format!("{worker} {event} {key} {}\n", detail.replace('\n', " "));
    let mut file: &File = file;
    file.write_all(line.as_bytes()).expect("append a line");
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) worker: String,
    pub(crate) event: String,
    pub(crate) key: i64,
    pub(crate) detail: String,
}

pub(crate) fn read(path: &Path) -> io::Result<Vec<Entry>> {
    let entry = |line: &str| {
        let mut words = line.splitn(4, ' ');
        Some(Entry {
            worker: words.next()?.to_owned(),
            event: words.next()?.to_owned(),
            key: words.next()?.parse().ok()?,
            detail: words.next()?.to_owned(),
        })
    };
    Ok(fs::read_to_string(path)?
        .lines()
        .filter_map(entry)
        .collect())
}

//! Jobs' arguments as JSON Lines.
//!
//! They are checked and set aside in a temporary file first, so that memory is bounded and no
//! transaction waits for a slow pipe.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::value::RawValue;

use super::json::Given;
use super::options::Options;
use crate::failure::Failure;

/// The library's limit for a job.
const MAX_LINE: u64 = 16 * 1024 * 1024;

const BATCH_JOBS: usize = 1000;
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// One job's arguments.
pub(super) struct Record {
    pub(super) line: u64,
    pub(super) args: Box<RawValue>,
}

/// Checked input, with its lines in their places.
pub(super) struct Spool {
    file: BufReader<File>,
    line: u64,
}

/// The failure of a whole input because of one line.
pub(super) fn refusal(line: u64, problem: impl std::fmt::Display) -> Failure {
    Failure::new(format!(
        "nothing was inserted, because of line {line}: {problem}"
    ))
}

impl Spool {
    /// Reads `input` to its end, blocking meanwhile.
    pub(super) fn fill(input: impl Read, options: &Options) -> Result<Self, Failure> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let mut input = BufReader::new(decoder.utf8_passthru(true).build(input));
        let mut file = BufWriter::new(tempfile::tempfile().map_err(unusable)?);
        let mut bytes = Vec::new();
        for line in 1.. {
            bytes.clear();
            match (&mut input)
                .take(MAX_LINE + 1)
                .read_until(b'\n', &mut bytes)
            {
                Ok(0) => break,
                Ok(_) => {}
                Err(cause) => return Err(refusal(line, format!("it cannot be read: {cause}"))),
            }
            let args = parse(&bytes, options).map_err(|problem| refusal(line, problem))?;
            let args = args.as_deref().map_or("", RawValue::get);
            writeln!(file, "{args}").map_err(unusable)?;
        }
        let mut file = file.into_inner().map_err(|e| unusable(e.into_error()))?;
        file.rewind().map_err(unusable)?;
        let file = BufReader::new(file);
        Ok(Self { file, line: 0 })
    }

    /// The next records; none at the end.
    pub(super) fn batch(&mut self) -> Result<Vec<Record>, Failure> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < BATCH_JOBS && bytes < BATCH_BYTES {
            let Some(text) = (&mut self.file).lines().next() else {
                break;
            };
            let text = text.map_err(unusable)?;
            self.line += 1;
            bytes += text.len();
            if !text.is_empty() {
                let args = RawValue::from_string(text).map_err(|e| unusable(e.into()))?;
                let line = self.line;
                records.push(Record { line, args });
            }
        }
        Ok(records)
    }
}

fn unusable(cause: io::Error) -> Failure {
    Failure::new(format!(
        "nothing was inserted, because the input cannot be kept in {}: {cause}; \
         set TMPDIR to a folder with room for it",
        std::env::temp_dir().display()
    ))
}

/// The arguments on a line, unless it is blank.
fn parse(line: &[u8], options: &Options) -> Result<Option<Box<RawValue>>, String> {
    if line.len() as u64 > MAX_LINE {
        return Err("it is over the limit of 16 MiB; pass a reference to the data".to_owned());
    }
    let text = str::from_utf8(line).map_err(|_| "it is not UTF-8; save the input as UTF-8")?;
    // Files that were joined have a byte-order mark each.
    let text = text.trim_start_matches('\u{feff}').trim_end();
    if text.is_empty() {
        return Ok(None);
    }
    let remedy = "write one JSON object on each line, as `jq -c` does";
    let args = Given::parse(text).map_err(|cause| {
        let cause = cause
            .to_string()
            .replace(" at line 1 column ", " at column ");
        format!("{cause}; {remedy}")
    })?;
    if !args.value.is_object() {
        return Err(format!("it is not an object; {remedy}"));
    }
    options
        .check_fields(&args.value)
        .map_err(|e| e.to_string())?;
    Ok(Some(args.text))
}

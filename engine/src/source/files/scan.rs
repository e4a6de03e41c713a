//! One quick pass over a file's records, which finds where they end and parses none.
//!
//! A scan always stands between two records. It stops before a last line that has no line ending,
//! since only its caller can tell whether that is half written.

use std::collections::HashSet;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use encoding_rs::Encoding;
use memchr::memchr2;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::compression::check_is_unpacked;
use super::input::FilePath;
use super::sample::Sampler;
use super::seen::{HEAD, SeenFile};
use super::text::STEP;
use super::utf8::Utf8Check;
use super::{Extent, FileError, Grammar, Mark, NoRecord, Text};
use crate::source::blocking;
use crate::storage::in_steps;

/// The text of one range of a large file.
pub(super) const RANGE: u64 = 2 << 20;
/// Fingerprints are of the records that start within this much text, up to the number below.
const FINGERPRINT_BYTES: u64 = 64 << 10;
const FINGERPRINT_RECORDS: u64 = 256;
/// How many small objects are fetched at once, since most of their time is a wait for the answer.
const AT_ONCE: usize = 8;

type Begin = dyn Fn(&mut Text) -> Result<Box<dyn Grammar>, FileError> + Send + Sync;

/// A format, without the type of its items.
#[derive(Clone)]
pub(super) struct Scanner {
    pub(super) begin: Arc<Begin>,
    pub(super) max_record: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ahead {
    Records,
    /// Only a last line with no line ending.
    Line,
    /// Only a record in which a quote is still open.
    OpenQuote,
    Nothing,
}

pub(super) struct Scan {
    pub(super) file: SeenFile,
    pub(super) text: Text,
    pub(super) grammar: Box<dyn Grammar>,
    /// Where the header ends.
    pub(super) body: Mark,
    pub(super) ahead: Ahead,
    pub(super) utf8: Utf8Check,
    /// Whether the file has kept its stamp, so that what was scanned is of one content.
    pub(super) is_steady: bool,
    /// Of the first record, the first two, the first four and so on. A file that has grown still
    /// has among these the last that it had before.
    pub(super) fingerprints: Vec<String>,
    /// Whether all the text up to the last of those is known to be ASCII.
    pub(super) begins_in_ascii: bool,
    /// An offset up to which it is.
    ascii_to: u64,
    chain: u64,
    sampler: Sampler,
    last: Vec<u8>,
    sought: Option<Sought>,
}

/// A file, scanned up to the end of its first range. None if it is watched and has no line yet.
pub(super) type OpenedFile = Result<Option<Scan>, FileError>;

/// Records to look for.
struct Sought {
    hashes: HashSet<u64>,
    /// The offset before which they do not count.
    from: u64,
}

/// Lets `look` consume a file's header, and blames a failure on the packing or the encoding if either
/// is at fault.
pub(super) fn begin<T>(
    text: &mut Text,
    look: impl FnOnce(&mut Text) -> Result<T, FileError>,
) -> Result<(T, Utf8Check), FileError> {
    text.fill(1)?;
    check_is_unpacked(text.window())?;
    Utf8Check::around(text, look)
}

impl Scanner {
    /// Scans a file as far as its fingerprints go.
    pub(super) fn fingerprint(&self, path: FilePath) -> Result<Scan, FileError> {
        let (file, text) = SeenFile::open_for(path, self.max_record, HEAD)?;
        let mut scan = self.over(file, text)?;
        scan.advance(FINGERPRINT_BYTES).map(|()| scan)
    }

    /// Begins to scan files, until that has read about a range of text. Only the last few may be left open.
    pub(super) fn open_some(&self, paths: &[FilePath], watch: bool) -> Vec<OpenedFile> {
        let (mut opened, read) = (Vec::new(), AtomicU64::new(0));
        let open = |path| self.open(path, watch, &read);
        while opened.len() < paths.len() && read.load(Relaxed) < RANGE {
            let (done, rest) = (opened.len(), &paths[opened.len()..]);
            let is_small = |path: &&FilePath| {
                path.is_object() && path.listed.as_ref().is_some_and(|it| it.size() < RANGE)
            };
            let others = rest[1..].iter().take(AT_ONCE - 1).take_while(is_small);
            thread::scope(|scope| {
                let others = Vec::from_iter(others.map(|path| scope.spawn(move || open(path))));
                opened.push(open(&rest[0]));
                let others = others.into_iter().map(|other| other.join());
                opened.extend(others.map(|it| it.unwrap_or_else(|panic| resume_unwind(panic))));
            });
            if (opened[done..].iter()).any(|it| it.as_ref().is_err_and(FileError::is_outage)) {
                break;
            }
        }
        opened
    }

    /// Begins to scan a file, and adds the text that this takes to `read`, which orders nothing.
    fn open(&self, path: &FilePath, watch: bool, read: &AtomicU64) -> OpenedFile {
        let (file, mut text) = SeenFile::open(path.clone(), self.max_record)?;
        text.fill(1)?;
        read.fetch_add(text.fetched(), Relaxed);
        let has_no_line = watch
            && !path.is_object()
            && text.ended()
            && !text.is_compressed
            && memchr2(b'\n', b'\r', text.window()).is_none();
        let (before, scan) = (text.fetched(), self.over(file, text));
        if has_no_line && !scan.as_ref().is_ok_and(|scan| scan.body.in_array) {
            return Ok(None);
        }
        let mut scan = scan?;
        let outcome = scan.advance(RANGE);
        read.fetch_add(scan.text.fetched() - before, Relaxed);
        outcome.map(|()| Some(scan))
    }

    fn over(&self, file: SeenFile, mut text: Text) -> Result<Scan, FileError> {
        let mut ascii_to = 0;
        let (grammar, utf8) = begin(&mut text, |text| {
            let start = &text.window()[..text.window().len().min(2 * FINGERPRINT_BYTES as usize)];
            ascii_to = text.offset() + Encoding::ascii_valid_up_to(start) as u64;
            (self.begin)(text)
        })?;
        let body = text.mark();
        Ok(Scan {
            file,
            text,
            grammar,
            body,
            ahead: Ahead::Records,
            utf8,
            is_steady: true,
            fingerprints: Vec::new(),
            begins_in_ascii: body.offset <= ascii_to,
            ascii_to,
            chain: body.checksum.into(),
            sampler: Sampler::default(),
            last: Vec::new(),
            sought: None,
        })
    }

    /// Fails if a record from the offset `from` on has one of these hashes.
    pub(super) async fn rule_out(
        &self,
        file: &SeenFile,
        mut hashes: HashSet<u64>,
        from: u64,
    ) -> Result<(), FileError> {
        hashes.remove(&0);
        if hashes.is_empty() {
            return Ok(());
        }
        let (scanner, file) = (self.clone(), file.clone());
        let mut scan =
            blocking(move || scanner.over(file.clone(), file.text(scanner.max_record)?)).await?;
        scan.sought = Some(Sought { hashes, from });
        let step = |scan: &mut Scan| {
            scan.advance(STEP)?;
            if scan.ahead == Ahead::Line {
                scan.take_rest()?;
            }
            Ok(scan.ahead != Ahead::Records)
        };
        in_steps(scan, step).await.map(drop)
    }
}

impl Scan {
    /// Passes the records that start within the next `bytes` of text.
    pub(super) fn advance(&mut self, bytes: u64) -> Result<(), FileError> {
        let outcome = self.pass(self.text.offset() + bytes);
        self.is_steady = self.is_steady && self.file.is_unchanged();
        outcome
    }

    fn pass(&mut self, stop: u64) -> Result<(), FileError> {
        while self.ahead == Ahead::Records {
            let grammar = &mut *self.grammar;
            match self.text.peek(|text, ended| grammar.measure(text, ended)) {
                Ok(None) => self.ahead = Ahead::Nothing,
                Ok(Some(extent)) if extent.len == extent.next => {
                    self.ahead = Ahead::Line;
                    // Such a line may yet be extended, so it counts only if there is no other.
                    if self.fingerprints.is_empty() && !grammar.is_blank(self.text.window()) {
                        self.fingerprint(extent);
                    }
                }
                Ok(Some(_)) if self.text.offset() >= stop => break,
                Ok(Some(extent)) => self.take(extent)?,
                Err(FileError::Unclosed(_))
                    if matches!(
                        grammar.measure(self.text.window(), false),
                        Err(NoRecord::Partial)
                    ) =>
                {
                    self.ahead = Ahead::OpenQuote;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Passes the last record, which has no line ending. This reads nothing.
    pub(super) fn take_rest(&mut self) -> Result<(), FileError> {
        let grammar = &mut *self.grammar;
        if let Some(extent) = self.text.peek(|text, ended| grammar.measure(text, ended))? {
            self.take(extent)?;
        }
        self.ahead = Ahead::Nothing;
        Ok(())
    }

    #[inline]
    fn take(&mut self, extent: Extent) -> Result<(), FileError> {
        let (record, offset) = (&self.text.window()[..extent.len], self.text.offset());
        if !self.grammar.is_blank(record) {
            if let Some(Sought { hashes, from }) = &self.sought
                && offset >= *from
                && hashes.contains(&self.grammar.identify(record))
            {
                return Err(FileError::Overlaps(self.text.line()));
            }
            self.utf8.add(&self.text, extent);
            self.grammar.survey(record, self.text.line())?;
            let before = self.sampler.records();
            self.sampler.add(|| self.grammar.identify(record));
            self.last.clear();
            self.last.extend_from_slice(record);
            let is_early = before == 0 || offset < self.body.offset + FINGERPRINT_BYTES;
            if before < FINGERPRINT_RECORDS && is_early && self.ahead == Ahead::Records {
                match (before + 1).is_power_of_two() {
                    true => self.fingerprint(extent),
                    false => self.chain = xxh3_64_with_seed(record, self.chain),
                }
            }
        }
        self.text.consume(extent.next, extent.lines);
        Ok(())
    }

    fn fingerprint(&mut self, extent: Extent) {
        self.chain = xxh3_64_with_seed(&self.text.window()[..extent.len], self.chain);
        self.fingerprints.push(format!("{:016x}", self.chain));
        self.begins_in_ascii &= self.text.offset() + extent.len as u64 <= self.ascii_to;
    }

    /// The fingerprint of what has been passed, unless that has no record.
    pub(super) fn last_fingerprint(&self) -> Option<&str> {
        let last = self.fingerprints.last().map(String::as_str);
        last.filter(|_| self.sampler.records() > 0)
    }

    /// The sample of what has been passed, unless that has no record.
    pub(super) fn sample(&mut self) -> Option<String> {
        let has_records = self.sampler.records() > 0;
        has_records.then(|| self.sampler.encode(self.grammar.identify(&self.last)))
    }

    /// Fails if what has been passed is plainly not UTF-8. `listed` is where its new text starts.
    pub(super) fn check_encoding(&self, listed: u64) -> Result<(), FileError> {
        let listed = if listed > self.body.offset { listed } else { 0 };
        let records = (self.ahead != Ahead::Records).then(|| self.sampler.records());
        self.utf8.check(listed, records)
    }

    /// The hash of what has been passed.
    pub(super) fn hash(&mut self) -> Option<u64> {
        self.text.hash().map(|hash| hash.digest())
    }
}

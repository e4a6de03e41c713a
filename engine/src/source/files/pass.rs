//! One pass over all the records of a file, outside any run, whose work the cores share.
//!
//! It sees the records that a listing would, and fails where that would refuse the file.

use std::io::Read;
use std::num::NonZeroUsize;
use std::sync::Arc;

use encoding_rs::Encoding;
use futures_util::future::{join, join_all};
use memchr::{memchr2, memmem};

use super::compression::Compression;
use super::input::{FilePath, Settings};
use super::seen::SeenFile;
use super::utf8::Utf8Check;
use super::{FileError, Files, Grammar, NoRecord, Text, scan};
use crate::BoxError;
use crate::source::{RawRecords, blocking};

/// The text that one core works on at a time, and the most records in that.
const BLOCK: u64 = 1 << 20;
const BLOCK_RECORDS: usize = 1 << 15;
/// One thread reads a file, and keeps no more cores than this busy.
const MAX_CORES: usize = 4;

/// What is made of one file's records.
pub(in crate::source) trait Tally: Send + Sync + 'static {
    /// Adds a block of them. Blocks come in any order, and several at once. `findings` are what the
    /// grammar has [concluded](Grammar::conclude) so far.
    fn add(&self, records: &RawRecords, findings: &str);
}

/// What a pass leaves.
pub(in crate::source) struct Passed<T> {
    pub(in crate::source) tally: Arc<T>,
    pub(in crate::source) findings: String,
}

/// Why a pass has failed.
pub(in crate::source) struct Refusal {
    /// It names the file.
    pub(in crate::source) error: BoxError,
    /// Whether the file may load as it is, with another setting or after an outage.
    pub(in crate::source) may_load: bool,
}

impl Refusal {
    fn new(path: &FilePath, error: &FileError) -> Self {
        let may_load = match error {
            FileError::NotUtf8(_)
            | FileError::Label(_)
            | FileError::Inflates(_)
            | FileError::Oversized { .. }
            | FileError::Changed => true,
            // Each format has errors of its own, which name a remedy in these words if it is a setting.
            FileError::Format(error) => error.to_string().contains("set `"),
            error => error.is_outage() || error.is_superseded(),
        };
        let error = path.explain(error);
        Self { error, may_load }
    }
}

/// How many cores a pass uses.
pub(in crate::source) fn cores() -> usize {
    let cores = std::thread::available_parallelism();
    cores.map_or(1, NonZeroUsize::get).min(MAX_CORES)
}

impl Files {
    /// Passes over a file, whose header `begin` consumes. None if it is watched and has no line yet.
    ///
    /// It holds two rounds of a block for each of the [`cores`]. If it is dropped, it stops after those.
    pub(in crate::source) fn pass<T: Tally, B>(
        &self,
        name: &str,
        begin: B,
    ) -> impl Future<Output = Result<Option<Passed<T>>, Refusal>> + Send + use<T, B>
    where
        B: FnOnce(&mut Text) -> Result<(Box<dyn Grammar>, T), FileError> + Send + 'static,
    {
        let (path, settings) = (self.settings.path(name), self.settings.clone());
        async move {
            let open = move || Pass::open(path, &settings, begin);
            let Some((mut pass, mut round)) = blocking(open).await? else {
                return Ok(None);
            };
            loop {
                let (tally, findings) = (pass.tally.clone(), pass.findings());
                let work = join_all(round.into_iter().map(|records| {
                    let (tally, findings) = (tally.clone(), findings.clone());
                    blocking(move || tally.add(&records, &findings))
                }));
                if pass.has_ended {
                    work.await;
                    let findings = pass.grammar.conclude("").map_err(|it| pass.refusal(&it))?;
                    return Ok(Some(Passed { tally, findings }));
                }
                let read = blocking(move || pass.read().map(|round| (pass, round)));
                (pass, round) = join(read, work).await.0?;
            }
        }
    }

    /// Says how a file is compressed and encoded, as far as it or the settings tell.
    pub(in crate::source) async fn packing(&self, name: &str) -> Result<Vec<String>, BoxError> {
        let location = self.settings.path(name).location;
        let read = move || {
            let mut start = Vec::new();
            let content = location.find().and_then(|it| location.open(&it));
            let read = content.and_then(|it| it.take(16).read_to_end(&mut start));
            read.map(|_| start).map_err(|error| location.error(error))
        };
        let start = blocking(read).await?;
        let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
        let encoding = marked.or(self.settings.decoding.encoding()?);
        let phrases = [
            Compression::of(&start).map(|it| format!("{} compression", it.name())),
            encoding.map(|it| format!("{} encoding", it.name())),
        ];
        Ok(phrases.into_iter().flatten().collect())
    }

    /// Puts a file's path before a cause.
    pub(in crate::source) fn explain(&self, name: &str, cause: impl Into<BoxError>) -> BoxError {
        (self.settings.path(name)).explain(&FileError::Format(cause.into()))
    }
}

struct Pass<T> {
    path: FilePath,
    text: Text,
    grammar: Box<dyn Grammar>,
    utf8: Utf8Check,
    tally: Arc<T>,
    /// Whether its last record may be half written.
    may_grow: bool,
    records: u64,
    has_ended: bool,
}

/// The blocks that are worked on at once.
type Round = Vec<RawRecords>;

impl<T> Pass<T> {
    fn open(
        path: FilePath,
        settings: &Settings,
        begin: impl FnOnce(&mut Text) -> Result<(Box<dyn Grammar>, T), FileError>,
    ) -> Result<Option<(Self, Round)>, Refusal> {
        let refusal = |error| Refusal::new(&path, &error);
        let (_, mut text) =
            SeenFile::open(path.clone(), settings.max_record_bytes).map_err(refusal)?;
        text.fill(1).map_err(refusal)?;
        let may_grow = settings.watch && !path.is_object() && !text.is_compressed;
        let has_no_line = text.ended() && memchr2(b'\n', b'\r', text.window()).is_none();
        let begun = scan::begin(&mut text, begin);
        if may_grow && has_no_line && !text.in_array {
            return Ok(None);
        }
        let ((grammar, tally), utf8) = begun.map_err(refusal)?;
        let mut pass = Self {
            path,
            text,
            grammar,
            utf8,
            tally: Arc::new(tally),
            may_grow,
            records: 0,
            has_ended: false,
        };
        pass.read().map(|round| Some((pass, round)))
    }

    fn findings(&self) -> String {
        self.grammar.conclude("").unwrap_or_default()
    }

    fn refusal(&self, error: &FileError) -> Refusal {
        let mut refusal = Refusal::new(&self.path, error);
        refusal.may_load |= matches!(error, FileError::Unclosed(_))
            && memmem::find(self.text.window(), b"\\\"").is_some();
        refusal
    }

    fn read(&mut self) -> Result<Round, Refusal> {
        let mut round = Vec::new();
        while !self.has_ended && (round.is_empty() || round.len() < cores()) {
            round.push(self.read_block().map_err(|error| self.refusal(&error))?);
        }
        Ok(round)
    }

    fn read_block(&mut self) -> Result<RawRecords, FileError> {
        let (mut block, stop) = (RawRecords::default(), self.text.offset() + BLOCK);
        let (text, grammar) = (&mut self.text, &mut *self.grammar);
        while text.offset() < stop && block.count() < BLOCK_RECORDS {
            let extent = match text.peek(|text, ended| grammar.measure(text, ended)) {
                Ok(extent) => extent.filter(|it| !self.may_grow || it.len < it.next),
                Err(FileError::Unclosed(_) | FileError::OpenArray(_))
                    if self.may_grow
                        && matches!(
                            grammar.measure(text.window(), false),
                            Err(NoRecord::Partial)
                        ) =>
                {
                    None
                }
                Err(error) => return Err(error),
            };
            let Some(extent) = extent else {
                self.has_ended = true;
                break;
            };
            let record = &text.window()[..extent.len];
            if !grammar.is_blank(record) {
                self.utf8.add(text, extent);
                grammar.survey(record, text.line())?;
                block.push(text.line(), record);
                self.records += 1;
            }
            text.consume(extent.next, extent.lines);
        }
        self.utf8.check(0, self.has_ended.then_some(self.records))?;
        Ok(block)
    }
}

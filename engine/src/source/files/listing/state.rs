//! What one listing knows so far, and how it notes each file: as seen, refused or deferred.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use braidway_store::RunId;
use xxhash_rust::xxh3::xxh3_64;

use crate::BoxError;
use crate::source::effect::Effect;
use crate::source::files::copies::{namesakes, unzipped};
use crate::source::files::format1::Format1;
use crate::source::files::input::{FilePath, Settings};
use crate::source::files::position::{Entry, Stored, Summary, Unreported, location};
use crate::source::files::scan::Scanner;
use crate::source::files::seen::SeenFile;
use crate::source::files::workbook::Workbooks;
use crate::source::files::{FileError, FilePosition};
use crate::source::{InputFile, Splits, blocking};
use crate::storage::Folder;

/// The most files that are looked up, or saved, at once.
pub(super) const PAGE: usize = 256;
/// A watched file's fault may be that it is half written, until the fault or the file is this old.
pub(super) const QUIET: Duration = Duration::from_secs(10);

pub(super) struct FileListing<'a> {
    pub(super) settings: &'a Settings,
    pub(super) scanner: Scanner,
    pub(super) splits: &'a mut Splits<FilePosition>,
    pub(super) folder: &'a Folder,
    /// When the stamps in `folder` had all been taken.
    pub(super) found_at: Instant,
    /// The ids of the run's unfinished entries whose files have not been seen.
    pub(super) unseen: HashSet<String>,
    /// The refusals of vanished files that this call is to make, and the row that keeps them.
    pub(super) unreported: Unreported,
    pub(super) stored_unreported: Option<Stored<Unreported>>,
    /// What a watch found last time. None unless it will look again, and has looked before.
    pub(super) last: Option<LeftOut>,
    /// The locations whose files could not be judged, so that their entries stay as they are.
    pub(super) deferred: HashSet<String>,
    /// The locations where a corrected copy takes the place of a half-read file.
    pub(super) replaced: HashSet<String>,
    /// Fingerprints whose entries all have their files, and so need not be looked up again.
    pub(super) in_use: HashSet<String>,
    /// Those that the pipeline's files have had. They are loaded when a zip archive is met.
    pub(super) extensions: Vec<String>,
    /// Those that the pipeline has named. They are loaded only if it names none now.
    pub(super) sheets: Vec<String>,
    /// Each file's index, by the hash of its location. It is filled when first needed.
    indexes: HashMap<u64, usize>,
    /// The input as it was last found again, and whether that has had an object which is not there.
    again: Option<(Folder, bool)>,
    pub(super) writers: Option<HashSet<PathBuf>>,
    pub(super) format1: Option<Format1>,
    /// The [`Summary::texts`] of the files so far.
    pub(super) texts: Option<u64>,
    /// Whether a later listing would find the same, unless a stamp changes.
    pub(super) is_settled: bool,
    /// Whether the files after one that cannot be loaded must wait for it.
    pub(super) is_halted: bool,
    pub(super) left_out: LeftOut,
}

/// The files that a listing has not taken.
#[derive(Clone, Default)]
pub(super) struct LeftOut {
    pub(super) skipped: Vec<(InputFile, RunId)>,
    pub(super) refusals: Vec<String>,
    /// Since when the file at each of these locations has had a fault.
    faults: HashMap<String, Instant>,
}

/// Why a file has not been listed.
pub(super) enum ListingError {
    File(FileError),
    Ledger(BoxError),
}

impl From<FileError> for ListingError {
    fn from(error: FileError) -> Self {
        Self::File(error)
    }
}

impl From<BoxError> for ListingError {
    fn from(error: BoxError) -> Self {
        Self::Ledger(error)
    }
}

impl<'a> FileListing<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        scanner: Scanner,
        splits: &'a mut Splits<FilePosition>,
        folder: &'a Folder,
    ) -> Self {
        Self {
            settings,
            scanner,
            splits,
            folder,
            found_at: Instant::now(),
            unseen: HashSet::new(),
            unreported: Unreported::default(),
            stored_unreported: None,
            last: None,
            deferred: HashSet::new(),
            replaced: HashSet::new(),
            in_use: HashSet::new(),
            extensions: Vec::new(),
            sheets: Vec::new(),
            indexes: HashMap::new(),
            again: None,
            writers: None,
            format1: None,
            texts: Some(0),
            is_settled: true,
            is_halted: false,
            left_out: LeftOut::default(),
        }
    }

    /// Notes that a file is that of an entry of the run.
    pub(super) fn note_seen(&mut self, index: usize, id: &str, entry: &Entry) {
        self.unseen.remove(id);
        self.unreported.0.remove(id);
        let text = entry.hash.map(|hash| Summary::share(index, hash));
        self.texts = self
            .texts
            .zip(text)
            .map(|(sum, text)| sum.wrapping_add(text));
        if let Some(run) = entry.loaded_by {
            let name = entry.range.name.clone();
            let hash = format!("{:016x}", entry.hash.unwrap_or_default());
            self.left_out
                .skipped
                .push((InputFile { index, name, hash }, RunId(run)));
        }
    }

    /// Refuses a file, unless it has only gone, or is watched and may be half written. An outage ends
    /// the listing, which is then made again.
    pub(super) async fn refuse(
        &mut self,
        index: usize,
        error: &FileError,
        has_changes: bool,
    ) -> Result<(), BoxError> {
        let (path, watch) = (self.path(index), self.settings.watch);
        let is_misnamed = matches!(error, FileError::NotFound)
            && path.is_object()
            && self.settings.input.is_glob()
            && self.is_still_listed(index).await?;
        let error = if is_misnamed {
            &FileError::Misnamed
        } else {
            error
        };
        let reason = path.explain(error);
        // If there is nothing else to read, a wrong file should leave no run behind.
        if error.is_outage() || (!watch && !self.settings.input.is_glob() && !has_changes) {
            return Err(reason);
        }
        let is_young = move || SeenFile::find(path).is_ok_and(|file| file.age() < QUIET);
        let is_gone =
            matches!(error, FileError::NotFound) && self.splits.effect() != Effect::Replaces;
        let location = self.location(index);
        let since = self
            .last
            .as_ref()
            .and_then(|last| last.faults.get(&location));
        let since = since.copied().unwrap_or(self.found_at);
        self.left_out.faults.insert(location, since);
        let waits = is_gone || (watch && since.elapsed() < QUIET && blocking(is_young).await);
        if waits || !matches!(error, FileError::Overlaps(_) | FileError::Extended(_)) {
            self.defer(index);
        }
        self.is_settled &= !waits && !error.is_transient();
        self.is_halted |= !is_gone && self.splits.needs_order();
        if !waits {
            self.left_out.refusals.push(reason.to_string());
        }
        Ok(())
    }

    /// Whether a later listing has the same version of an object that could not be found.
    async fn is_still_listed(&mut self, index: usize) -> Result<bool, BoxError> {
        let file = &self.folder.files[index];
        let has_it = |folder: &Folder| {
            let mut files = folder.files.iter();
            files.any(|it| {
                it.name == file.name && it.state.as_ref().ok() == file.state.as_ref().ok()
            })
        };
        // One listing serves for all that it lacks, and for all others once it has proved one.
        if let Some((folder, has_proved)) = &self.again
            && (*has_proved || !has_it(folder))
        {
            return Ok(has_it(folder));
        }
        let folder = self.settings.input.search().await?;
        let is_listed = has_it(&folder);
        self.again = Some((folder, is_listed));
        Ok(is_listed)
    }

    /// Leaves a file, and its entries, to a later listing.
    pub(super) fn defer(&mut self, index: usize) {
        self.deferred.insert(self.location(index));
        self.texts = None;
    }

    pub(super) fn is_own<T>(&self, row: &Stored<T>) -> bool {
        Some(row.known.run) == self.splits.run()
    }

    pub(super) fn path(&self, index: usize) -> FilePath {
        self.settings.path_in(self.folder, index)
    }

    pub(super) fn location(&self, index: usize) -> String {
        self.with_sheet(location(&self.folder.real_path(&self.folder.files[index])))
    }

    /// Where the file's name is, which differs from [`Self::location`] if that is a link.
    pub(super) fn name_location(&self, index: usize) -> String {
        self.with_sheet(self.file_location(&self.folder.files[index].name))
    }

    fn file_location(&self, name: &str) -> String {
        location(&self.folder.real_name(name))
    }

    fn with_sheet(&self, location: String) -> String {
        self.settings.decoding.workbooks.qualify(location)
    }

    /// Where the file's [`namesakes`] would be, if the input is a glob. A file may be a copy of what
    /// those names have had, and a named sheet of what its workbook gave while it had no other. A
    /// sheet that is not named may be any that has been.
    pub(super) fn namesake_locations(&self, index: usize) -> Vec<String> {
        let name = &self.folder.files[index].name;
        let names = namesakes(name);
        let names = names.chain(unzipped(&self.folder.files[index].name, &self.extensions));
        let names = names.filter(|_| self.settings.input.is_glob());
        let sheet = self.settings.decoding.workbooks.sheet.as_ref();
        let names = names.chain(sheet.map(|_| name.to_string()));
        let named = self.sheets.iter();
        let named = named.map(|sheet| Workbooks::sheet_of(&self.file_location(name), sheet));
        Vec::from_iter(names.map(|name| self.file_location(&name)).chain(named))
    }

    /// The path of the input's file that is where an entry was last seen, if there is one.
    pub(super) fn path_at(&mut self, entry: &Stored<Entry>) -> Option<FilePath> {
        let key = |location: &str| xxh3_64(location.as_bytes());
        if self.indexes.is_empty() {
            let indexes = 0..self.folder.files.len();
            self.indexes = indexes
                .map(|index| (key(&self.location(index)), index))
                .collect();
        }
        let index = self.indexes.get(&key(entry.known.location.as_deref()?))?;
        Some(self.path(*index))
    }
}

//! The encodings, extensions and sheets that a pipeline's files have had, by which they are known in other forms.
//!
//! The ledger finds only exact keys. A [`Tag`] says which others are worth trying.

use std::collections::{BTreeSet, HashSet};

use encoding_rs::{Encoding, UTF_8};

use super::state::{FileListing, ListingError};
use crate::BoxError;
use crate::source::effect::Effect;
use crate::source::files::copies::extension;
use crate::source::files::ledger::Listed;
use crate::source::files::position::{ENCODING, EXTENSION, Entry, Row, SHEET, Stored, Tag, tag_id};
use crate::source::files::prefix::Prefixes;
use crate::source::files::scan::Scan;
use crate::source::files::seen::unless_faulty;
use crate::source::files::{FileError, FilePosition};
use crate::source::{Known, Split, blocking};

/// The most extensions under which the file of a zip archive is looked for.
const MAX_EXTENSIONS: usize = 64;
/// The most sheets under which a workbook is looked for when none is named.
const MAX_SHEETS: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error(
    "the file was loaded as {0}, so loading it in another encoding would repeat its records; set \
     `encoding` as it was, or leave the file out, or write with `upsert` or `replace`"
)]
struct Recoded(&'static str);

/// The values of the tags among these rows, in the order of their first coming.
pub(super) fn values(rows: &[Known<FilePosition>]) -> impl Iterator<Item = &String> {
    let mut seen = BTreeSet::new();
    rows.iter().filter_map(move |row| match &row.position {
        Some(FilePosition(Row::Tag(Tag(value)))) => seen.insert(value).then_some(value),
        _ => None,
    })
}

impl FileListing<'_> {
    fn encoding(&self) -> &'static Encoding {
        let encoding = self.settings.decoding.encoding();
        encoding.ok().flatten().unwrap_or(UTF_8)
    }

    /// The kinds and values of a file's tags. UTF-8 is always tried, and needs none.
    pub(super) fn tags(
        &self,
        index: usize,
    ) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let encoding = Some(self.encoding()).filter(|&it| it != UTF_8);
        let extension = extension(&self.folder.files[index].name);

        let encoding = encoding.map(|it| (ENCODING, it.name().to_owned()));
        let sheet = self.settings.decoding.workbooks.sheet.as_deref();
        encoding
            .into_iter()
            .chain(extension.map(|it| (EXTENSION, it.to_owned())))
            .chain(sheet.map(|it| (SHEET, it.to_owned())))
    }

    /// Those of a file's tags that are not among the run's `ids`, with their own.
    pub(super) fn new_tags(
        &self,
        index: usize,
        ids: &HashSet<String>,
    ) -> (Vec<String>, Vec<Split<FilePosition>>) {
        let new = self.tags(index).filter_map(|(kind, value)| {
            let id = Some(tag_id(kind, &value)).filter(|id| !ids.contains(id))?;
            let tag = Split::new(id.clone(), FilePosition(Row::Tag(Tag(value))));
            Some((id, tag.fingerprint(kind).ended(true)))
        });
        new.unzip()
    }

    pub(super) async fn load_extensions(&mut self) -> Result<(), BoxError> {
        let rows = self.splits.holding(&[EXTENSION.to_owned()]).await?;
        self.extensions = values(&rows).take(MAX_EXTENSIONS).cloned().collect();
        Ok(())
    }

    pub(super) async fn load_sheets(&mut self) -> Result<(), BoxError> {
        let rows = self.splits.holding(&[SHEET.to_owned()]).await?;
        self.sheets = values(&rows).take(MAX_SHEETS).cloned().collect();
        Ok(())
    }

    /// Fails if a file that seems new has been loaded in UTF-8 or in one of the tagged encodings.
    /// `has_matches` says whether any entry has its location or one of its fingerprints.
    pub(super) async fn check_other_encodings(
        &mut self,
        scan: &Scan,
        location: &str,
        tagged: &[String],
        has_matches: bool,
    ) -> Result<(), ListingError> {
        if matches!(self.splits.effect(), Effect::Upserts | Effect::Replaces) {
            return Ok(());
        }
        let tagged = tagged
            .iter()
            .filter_map(|name| Encoding::for_label(name.as_bytes()));
        for encoding in tagged.chain([UTF_8]) {
            // Then it has the same fingerprints there, and those have been looked up.
            let reads_alike = scan.begins_in_ascii
                && encoding.is_ascii_compatible()
                && self.encoding().is_ascii_compatible();
            let is_ruled_out = encoding == self.encoding() || (reads_alike && !has_matches);
            if !is_ruled_out && self.was_loaded_as(scan, location, encoding).await? {
                return Err(FileError::Format(Recoded(encoding.name()).into()).into());
            }
        }
        Ok(())
    }

    async fn was_loaded_as(
        &mut self,
        scan: &Scan,
        location: &str,
        encoding: &'static Encoding,
    ) -> Result<bool, ListingError> {
        let (scanner, mut path) = (self.scanner.clone(), scan.file.path.clone());
        (path.listed, path.decoding.label) = (scan.file.object(), Some(encoding.name().into()));
        let Some(other) = unless_faulty(blocking(move || scanner.fingerprint(path)).await)? else {
            return Ok(false);
        };
        let entries = Stored::<Entry>::all(self.splits.holding(&other.fingerprints).await?);
        let entries = entries.filter(|entry| !entry.known.all_rejected).collect();
        let mut entries = Listed::complete(self.splits, entries).await?;
        // Two files side by side are two files.
        entries
            .retain(|it| !it.is_unread() && (it.is_at(location) || !self.has_own_file(&it.entry)));
        if entries.is_empty() {
            return Ok(false);
        }
        let offsets = Vec::from_iter(entries.iter().flat_map(Listed::offsets));
        let then = Prefixes::read(&other.file, offsets.clone()).await?;
        let now = Prefixes::read(&scan.file, offsets).await?;
        Ok((entries.iter()).any(|it| it.compare(&then).is_some() && it.compare(&now).is_none()))
    }

    /// Whether an entry is the run's, and its file was found untouched.
    fn has_own_file(&mut self, entry: &Stored<Entry>) -> bool {
        let found = self.path_at(entry).and_then(|path| path.listed);
        self.is_own(entry) && found.is_some_and(|file| file.stamp == entry.value.range.stamp)
    }
}

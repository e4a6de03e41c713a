//! The rows of the ledger that a group of new or changed files may have to do with, in a few queries.

use std::collections::{HashMap, HashSet};

use braidway_store::RunId;

use super::state::FileListing;
use super::tags;
use crate::BoxError;
use crate::source::blocking;
use crate::source::effect::Effect;
use crate::source::files::input::FilePath;
use crate::source::files::ledger::distinct;
use crate::source::files::position::{ENCODING, Entry, Sample, Stored, sample_location, tag_id};
use crate::source::files::scan::OpenedFile;
use crate::source::files::seen::{SeenFile, unless_faulty};

/// What the ledger has for a group of files.
#[derive(Default)]
pub(super) struct Lookups {
    /// Entries, by their location and by their fingerprint.
    pub(super) entries: HashMap<String, Vec<Stored<Entry>>>,
    /// Samples, by their location.
    pub(super) samples: HashMap<String, Vec<Stored<Sample>>>,
    /// The names and tags that are ids in the run.
    pub(super) ids: HashSet<String>,
    /// The encodings that the pipeline's runs are tagged with.
    pub(super) encodings: Vec<String>,
    /// The entries that have been changed since.
    pub(super) changed: HashSet<(RunId, String)>,
}

impl FileListing<'_> {
    pub(super) async fn look_up(
        &mut self,
        group: &[(usize, OpenedFile)],
    ) -> Result<Lookups, BoxError> {
        let (mut locations, mut names, mut fingerprints) = (Vec::new(), Vec::new(), Vec::new());
        let is_zip = |(index, _): &(usize, _)| self.folder.files[*index].name.ends_with(".zip");
        if self.settings.input.is_glob() && group.iter().any(is_zip) {
            self.load_extensions().await?;
        }
        let workbooks = &self.settings.decoding.workbooks;
        if workbooks.are_read && workbooks.sheet.is_none() {
            self.load_sheets().await?;
        }
        for (index, opened) in group {
            if let Ok(Some(scan)) = opened {
                let sample = sample_location(&self.name_location(*index));
                locations.extend([sample, self.location(*index)]);
                let namesakes = self.namesake_locations(*index);
                locations.extend(namesakes.iter().map(|name| sample_location(name)));
                names.push(self.folder.files[*index].name.to_string());
                names.extend(self.tags(*index).map(|(kind, value)| tag_id(kind, &value)));
                let open = scan
                    .fingerprints
                    .iter()
                    .filter(|&key| !self.in_use.contains(key));
                fingerprints.extend(open.cloned());
            }
        }
        let mut lookups = Lookups::default();
        let ids = self.splits.with_ids(&distinct(names)).await?;
        lookups.ids.extend(ids.into_iter().map(|known| known.id));
        let rows = self.splits.at(&locations).await?.into_iter();
        let (samples, here) = rows.partition(|row| {
            row.position
                .as_ref()
                .is_some_and(|row| row.entry_id().is_some())
        });
        for sample in Stored::<Sample>::all(samples) {
            let location = sample.known.location.clone().unwrap_or_default();
            lookups.samples.entry(location).or_default().push(sample);
        }
        for entry in Stored::<Entry>::all(here).filter(|entry| self.counts(entry)) {
            let location = entry.known.location.clone().unwrap_or_default();
            lookups.entries.entry(location).or_default().push(entry);
        }

        let mut alike = Vec::new();
        let mut texts = HashSet::new();
        fingerprints.push(ENCODING.to_owned());
        let rows = self.splits.holding(&distinct(fingerprints)).await?;
        lookups.encodings.extend(tags::values(&rows).cloned());
        for entry in Stored::<Entry>::all(rows) {
            let (run, Entry { listed, hash, .. }) = (entry.known.run, &entry.value);
            if self.is_own(&entry) {
                alike.push((self.path_at(&entry), entry));
            } else if self.counts(&entry) && texts.insert((run, listed.offset, *hash)) {
                alike.push((None, entry));
            }
        }
        // Stamps are taken anew, since a file that has just been compressed is removed just after.
        let (mut there, mut free) = (Vec::new(), Vec::new());
        if !alike.is_empty() {
            (there, free) = blocking(move || part_by_presence(alike)).await?;
        }
        for entry in free {
            let fingerprint = entry.known.fingerprint.clone().unwrap_or_default();
            lookups.entries.entry(fingerprint).or_default().push(entry);
        }
        let in_use = there
            .into_iter()
            .filter_map(|entry| entry.known.fingerprint);
        self.in_use
            .extend(in_use.filter(|key| !lookups.entries.contains_key(key)));
        Ok(lookups)
    }

    /// Whether an entry can keep a file of this run from loading.
    fn counts(&self, entry: &Stored<Entry>) -> bool {
        let stands_for_text = entry.value.loaded_by.is_none() && !entry.is_blank();
        self.is_own(entry) || (stands_for_text && self.splits.effect() != Effect::Replaces)
    }
}

type Entries = Vec<Stored<Entry>>;

/// The entries whose files are at these paths with their stamps, and the others.
fn part_by_presence(
    entries: Vec<(Option<FilePath>, Stored<Entry>)>,
) -> Result<(Entries, Entries), BoxError> {
    let (mut there, mut free) = (Vec::new(), Vec::new());
    for (path, entry) in entries {
        let find = |path: FilePath| {
            unless_faulty(SeenFile::find(path.clone())).map_err(|error| path.explain(&error))
        };
        match path.map(find).transpose()?.flatten() {
            Some(file) if file.stamp == entry.value.range.stamp => there.push(entry),
            _ => free.push(entry),
        }
    }
    Ok((there, free))
}

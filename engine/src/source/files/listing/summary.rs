//! Which run an input belongs to, when its name does not settle that.
//!
//! Each run keeps a [`Summary`] of its files. The same texts in the same order are the same input,
//! under any path or pattern.

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64_with_seed};

use super::state::FileListing;
use crate::BoxError;
use crate::source::effect::Effect;
use crate::source::files::input::FilePath;
use crate::source::files::position::{Row, SUMMARY, Stored, Summary};
use crate::source::files::scan::Scanner;
use crate::source::files::seen::{SeenFile, unless_faulty};
use crate::source::files::text::{Hashes, STEP};
use crate::source::files::{FileError, FilePosition, Text};
use crate::source::{Split, blocking};
use crate::storage::Folder;
use crate::storage::in_steps;

/// How many of an input's first files are asked whether the ledger may know the input.
const FIRST_FILES: usize = 8;

fn texts(hashes: &[Hashes]) -> u64 {
    let shares = hashes
        .iter()
        .enumerate()
        .map(|(index, &(hash, _))| Summary::share(index, hash));
    shares.fold(0, u64::wrapping_add)
}

impl Summary {
    pub(super) fn of(folder: &Folder) -> Self {
        let (mut stamps, mut bytes) = (Xxh3Default::new(), 0_u64);
        for file in &folder.files {
            let (stamp, size) = file.state.as_ref().map_or((0, 0), |it| (it.stamp, it.size));
            stamps.update(&xxh3_64_with_seed(file.name.as_bytes(), stamp).to_le_bytes());
            bytes = bytes.wrapping_add(size);
        }
        Self {
            stamps: stamps.digest(),
            bytes,
            texts: None,
        }
    }
}

impl FileListing<'_> {
    /// Restarts or resumes a run, if the input as a whole calls for that.
    pub(super) async fn choose_run(&mut self, now: Summary) -> Result<(), BoxError> {
        let effect = self.splits.effect();
        // A single file may go back to an earlier content, unless it must then be written again.
        let may_return =
            !self.settings.input.is_glob() && !self.settings.watch && effect != Effect::Upserts;
        if self.folder.files.is_empty()
            || (self.splits.run().is_some() && effect != Effect::Replaces && !may_return)
        {
            return Ok(());
        }
        let stored = self.summary().await?.map(|stored| stored.value);
        if stored.is_some_and(|stored| stored.stamps == now.stamps) {
            return Ok(());
        }
        if effect == Effect::Replaces {
            let before = stored
                .filter(|stored| stored.bytes == now.bytes)
                .and_then(|stored| stored.texts);
            if before.is_none() || before != self.hashes().await?.as_deref().map(texts) {
                self.splits.restart();
                // Whoever joins the run must see from its first save that it is of their input.
                self.store_summary(now).await?;
            }
        } else if self.may_be_known().await?
            && let Some(hashes) = self.hashes().await?
        {
            let keys = [
                self.fingerprint(texts(&hashes)),
                self.format1_fingerprint(&hashes),
            ];
            let runs = Vec::from_iter(
                self.splits
                    .holding(&keys)
                    .await?
                    .into_iter()
                    .map(|row| row.run),
            );
            if let Some(&run) = runs
                .last()
                .filter(|_| self.splits.run().is_none_or(|own| !runs.contains(&own)))
            {
                self.splits.resume(run).await?;
            }
        }
        Ok(())
    }

    /// Whether another run has a file that begins as one of the first does. Only then is it worth
    /// reading all of the input before any of it is loaded.
    async fn may_be_known(&mut self) -> Result<bool, BoxError> {
        let paths = Vec::from_iter(
            (0..self.folder.files.len().min(FIRST_FILES)).map(|index| self.path(index)),
        );
        let fingerprints = |scanner: &Scanner, path: FilePath| {
            let scan = unless_faulty(scanner.fingerprint(path.clone()));
            let scan = scan.map_err(|error| path.explain(&error))?;
            let keys = scan.map(|scan| scan.fingerprints);
            Ok::<_, BoxError>(keys.filter(|keys| !keys.is_empty()))
        };
        let scanner = self.scanner.clone();
        let first = blocking(move || {
            paths
                .into_iter()
                .find_map(|path| fingerprints(&scanner, path).transpose())
        });
        let Some(keys) = first.await.transpose()? else {
            return Ok(false);
        };
        let alike = self.splits.holding(&keys).await?;
        let run = self.splits.run();
        Ok(alike.iter().any(|row| Some(row.run) != run)
            || (run.is_none() && !self.format1().await?.is_empty()))
    }

    /// The hashes of the input's files, unless one cannot be read.
    async fn hashes(&self) -> Result<Option<Vec<Hashes>>, BoxError> {
        let paths = (0..self.folder.files.len())
            .rev()
            .map(|index| self.path(index));
        let hashing = Hashing {
            paths: paths.collect(),
            text: None,
            hashes: Vec::new(),
        };
        let hashed = unless_faulty(in_steps(hashing, Hashing::step).await);
        let hashed = hashed.map_err(|error| self.path(0).explain(&error))?;
        Ok(hashed.map(|hashing| hashing.hashes))
    }

    async fn summary(&self) -> Result<Option<Stored<Summary>>, BoxError> {
        Ok(Stored::all(self.splits.with_ids(&[SUMMARY.into()]).await?).next())
    }

    pub(super) async fn store_summary(&mut self, summary: Summary) -> Result<(), BoxError> {
        let mut split = Split::new(SUMMARY, FilePosition(Row::Summary(summary))).ended(true);
        if let Some(texts) = summary.texts {
            split = split.fingerprint(self.fingerprint(texts));
        }
        if self.splits.effect() == Effect::Replaces && summary.texts.is_some() {
            // The one that the run began with may not have been saved yet.
            self.splits.save().await?;
        }
        match self.summary().await? {
            Some(stored) if stored.value == summary => {}
            Some(stored) => self.splits.update(&stored.known, split),
            None => self.splits.add(split),
        }
        Ok(())
    }

    fn fingerprint(&self, texts: u64) -> String {
        let kind = if self.settings.input.is_glob() {
            "files"
        } else {
            "file"
        };
        format!("{kind}:{texts:016x}")
    }
}

struct Hashing {
    /// Those still to be read, with the next last.
    paths: Vec<FilePath>,
    text: Option<Text>,
    hashes: Vec<Hashes>,
}

impl Hashing {
    fn step(&mut self) -> Result<bool, FileError> {
        let mut work = 0;
        while work < STEP {
            let mut text = match self.text.take() {
                Some(text) => text,
                None => match self.paths.pop() {
                    Some(path) => SeenFile::open(path, 0)?.1,
                    None => return Ok(true),
                },
            };
            if !text.pass(u64::MAX)? {
                self.text = Some(text);
                break;
            }
            self.hashes
                .extend(text.hash().map(|hash| (hash.digest(), hash.digest128())));
            // Opening a file costs about as much as hashing this much.
            work += text.offset() + (16 << 10);
        }
        Ok(false)
    }
}

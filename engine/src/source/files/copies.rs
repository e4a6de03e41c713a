//! Leaving out the copy where a file lies beside its compressed form, as after `gzip -k`.
//!
//! Of two [`namesakes`], one is a copy if the other has all of its text. The ledger sees only the other, so
//! to it the pair is one file, which at times changes its name.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::iter;

use super::input::{FilePath, Settings};
use super::seen::{SeenFile, unless_faulty};
use super::text::STEP;
use super::{FileError, Text};
use crate::BoxError;
use crate::source::blocking;
use crate::storage::Folder;
use crate::storage::in_steps;

#[derive(Clone, Copy)]
enum Form {
    Plain,
    Packed,
}

/// What compressing a file adds to its name.
const SUFFIXES: [&str; 4] = [".gz", ".zst", ".bz2", ".zip"];

/// What zipping a file may take from its name.
const EXTENSIONS: [&str; 6] = [".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"];

fn without_suffix(name: &str) -> Option<&str> {
    SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))
}

/// The other names that a file would have if it were compressed or unpacked.
pub(super) fn namesakes(name: &str) -> impl Iterator<Item = String> {
    let plain = without_suffix(name).unwrap_or(name);
    let suffixed = iter::once("").chain(SUFFIXES);
    // Desktops zip `x.csv` as `x.zip`.
    let stem = plain.rsplit_once('.').filter(|(_, end)| !end.contains('/'));
    let zipped = name.strip_suffix(".zip").into_iter();
    let unzipped = zipped.flat_map(|stem| EXTENSIONS.map(|extension| format!("{stem}{extension}")));
    (suffixed.map(move |suffix| format!("{plain}{suffix}")))
        .chain(stem.map(|(stem, _)| format!("{stem}.zip")))
        .chain(unzipped)
        .filter(move |other| other != name)
}

pub(super) async fn without_copies(
    settings: &Settings,
    mut folder: Folder,
) -> Result<Folder, BoxError> {
    let files = || (folder.files.iter().enumerate()).filter(|(_, file)| file.state.is_ok());
    let compressed = files().filter(|(_, file)| without_suffix(&file.name).is_some());
    let compressed = HashMap::<&str, _>::from_iter(compressed.map(|(at, it)| (&*it.name, at)));
    if compressed.is_empty() {
        return Ok(folder);
    }
    let mut pairs = Vec::new();
    for (plain, file) in files() {
        let others = namesakes(&file.name).filter_map(|name| compressed.get(&*name).copied());
        let is_plain = without_suffix(&file.name).is_none();
        // Of two compressed files, the first stands for the plain one.
        let others = others.filter(|&packed| is_plain || plain < packed);
        pairs.extend(others.map(|packed| [plain, packed]));
    }
    let mut is_copy = vec![false; folder.files.len()];
    for pair @ [plain, packed] in pairs {
        if !is_copy[plain] && !is_copy[packed] {
            let paths = pair.map(|index| settings.path_in(&folder, index));
            let copy = unless_faulty(find_copy(paths.clone()).await);
            match copy.map_err(|error| paths[0].explain(&error))?.flatten() {
                Some(Form::Plain) => is_copy[plain] = true,
                Some(Form::Packed) => is_copy[packed] = true,
                None => {}
            }
        }
    }
    let mut is_copy = is_copy.into_iter();
    folder.files.retain(|_| is_copy.next() == Some(false));
    Ok(folder)
}

async fn find_copy([plain, packed]: [FilePath; 2]) -> Result<Option<Form>, FileError> {
    let begin = move || {
        let (original, plain) = SeenFile::open(plain, 0)?;
        let (own, packed) = SeenFile::open(packed, 0)?;
        Ok::<_, FileError>(Comparison {
            plain,
            packed,
            is_kept: is_as_gzip_left_it(&original, &own)?,
            copy: None,
        })
    };
    let comparison = in_steps(blocking(begin).await?, Comparison::step);
    Ok(comparison.await?.copy)
}

/// Whether `packed` has the time of `plain`, and ends in its size. That spares reading all of a kept
/// pair at every listing. An object's time is only that of its upload.
fn is_as_gzip_left_it(plain: &SeenFile, packed: &SeenFile) -> io::Result<bool> {
    let mut size = [0; 4];
    if packed.path.is_object() || packed.modified() != plain.modified() || packed.size() < 4 {
        return Ok(false);
    }
    let mut file = File::open(&*packed.path)?;
    file.seek(SeekFrom::End(-4))?;
    file.read_exact(&mut size)?;
    Ok(u32::from_le_bytes(size) == plain.size() as u32)
}

struct Comparison {
    plain: Text,
    packed: Text,
    /// Whether the pair is as `gzip` leaves one, so that its first block decides.
    is_kept: bool,
    copy: Option<Form>,
}

impl Comparison {
    fn step(&mut self) -> Result<bool, FileError> {
        let Self {
            plain,
            packed,
            is_kept,
            copy,
        } = self;
        let stop = plain.offset() + STEP;
        while plain.offset() < stop {
            // A compression that is under way, or was interrupted, has its text up to there.
            let is_last = match packed.fill(1) {
                Err(FileError::Damaged(..)) => true,
                filled => filled.map(|()| packed.ended())?,
            };
            let length = packed.window().len();
            plain.fill(length)?;
            if !plain.window().starts_with(packed.window()) {
                *copy = (packed.window().starts_with(plain.window())).then_some(Form::Plain);
                return Ok(true);
            } else if is_last || *is_kept {
                *copy = Some(Form::Packed);
                return Ok(true);
            }
            plain.consume(length, 0);
            packed.consume(length, 0);
        }
        Ok(false)
    }
}

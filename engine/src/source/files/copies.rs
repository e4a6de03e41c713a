//! Leaving out the copy where a file lies beside its compressed form, as after `gzip -k`.
//!
//! Of two [`namesakes`], one is a copy if the other has all of its text. The ledger sees only the other, so
//! to it the pair is one file, which at times changes its name.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::iter;

use super::disk::in_steps;
use super::folder::Folder;
use super::input::{FilePath, Settings};
use super::text::STEP;
use super::{FileError, Text};
use crate::source::blocking;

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

pub(super) async fn without_copies(settings: &Settings, mut folder: Folder) -> Folder {
    let files = || (folder.files.iter().enumerate()).filter(|(_, file)| file.state.is_ok());
    let compressed = files().filter(|(_, file)| without_suffix(&file.name).is_some());
    let compressed = HashMap::<&str, _>::from_iter(compressed.map(|(at, it)| (&*it.name, at)));
    if compressed.is_empty() {
        return folder;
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
            // What is wrong with a file is reported when it is listed.
            match find_copy(pair.map(|index| settings.path(&folder.files[index].name))).await {
                Ok(Some(Form::Plain)) => is_copy[plain] = true,
                Ok(Some(Form::Packed)) => is_copy[packed] = true,
                Ok(None) | Err(_) => {}
            }
        }
    }
    let mut is_copy = is_copy.into_iter();
    folder.files.retain(|_| is_copy.next() == Some(false));
    folder
}

async fn find_copy([plain, packed]: [FilePath; 2]) -> Result<Option<Form>, FileError> {
    let begin = move || {
        let decoding = &plain.decoding;
        let (plain, mut packed) = (File::open(&*plain)?, File::open(&*packed)?);
        let is_kept = is_as_gzip_left_it(&plain, &mut packed)?;
        let text = |file: File| {
            let size = file.metadata()?.len();
            Text::decode(file, size, 0, decoding)
        };
        Ok::<_, FileError>(Comparison {
            plain: text(plain)?,
            packed: text(packed)?,
            is_kept,
            copy: None,
        })
    };
    let comparison = in_steps(blocking(begin).await?, Comparison::step);
    Ok(comparison.await?.copy)
}

/// Whether `packed` has the time of `plain`, and ends in its size. That spares reading all of a kept
/// pair at every listing.
fn is_as_gzip_left_it(plain: &File, packed: &mut File) -> io::Result<bool> {
    let (original, own, mut size) = (plain.metadata()?, packed.metadata()?, [0; 4]);
    if own.modified()? != original.modified()? || own.len() < size.len() as u64 {
        return Ok(false);
    }
    packed.seek(SeekFrom::End(-4))?;
    packed.read_exact(&mut size)?;
    packed.rewind()?;
    Ok(u32::from_le_bytes(size) == original.len() as u32)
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

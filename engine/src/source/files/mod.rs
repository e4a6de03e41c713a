//! What the file sources share: finding files, knowing them again, and reading ranges of them.
//!
//! A listing scans whatever text is new, and stores ranges of it with their checksums. A reader reads
//! one range, and no more. So only the listing decides what a file is, and where it ends for now.
//!
//! | Modules | Do |
//! | --- | --- |
//! | `compression`, `transcode`, `stream`, `extent`, `text` | Turn bytes into text, and find its records |
//! | `input`, `seen`, `copies` | Open the files that [`storage`](crate::storage) finds |
//! | `format`, `sample`, `utf8`, `scan`, `prefix` | Pass over a file's text |
//! | `position`, `format1`, `ledger` | Say what is stored, and which stored text a file goes on with |
//! | `reader` | Reads a range |
//! | `listing` | Lists an input |

mod compression;
mod copies;
mod error;
mod extent;
mod format;
mod format1;
mod input;
mod ledger;
mod listing;
mod position;
mod prefix;
mod reader;
mod sample;
mod scan;
mod seen;
mod stream;
mod text;
mod transcode;
mod utf8;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

pub(super) use self::error::FileError;
pub(super) use self::extent::{Extent, NoRecord, line};
pub(super) use self::format::{Format, Grammar, Parser};
use self::input::{Decoding, Settings};
use self::listing::CachedListing;
pub(super) use self::position::FilePosition;
pub(super) use self::reader::FileReader;
use self::scan::Scanner;
use self::seen::SeenFile;
pub(super) use self::text::{Mark, Text};
use super::Splits;
use crate::BoxError;
use crate::storage::FileSet;

/// What the sources of all formats have in common.
pub(super) struct Files {
    pub(super) settings: Settings,
    /// The last listing of a watched input.
    cache: Mutex<Option<CachedListing>>,
}

impl Files {
    pub(super) fn new(input: FileSet) -> Self {
        let settings = Settings {
            input,
            watch: false,
            max_record_bytes: 16 << 20,
            decoding: Decoding::default(),
        };
        Self {
            settings,
            cache: Mutex::default(),
        }
    }

    pub(super) async fn list(
        &self,
        format: impl Format,
        splits: &mut Splits<FilePosition>,
    ) -> Result<(), BoxError> {
        self.settings.decoding.encoding()?;
        let scanner = Scanner {
            begin: Arc::new(move |text| Ok(format.begin(text)? as Box<dyn Grammar>)),
            max_record: self.settings.max_record_bytes,
        };
        listing::list(&self.settings, &self.cache, scanner, splits).await
    }

    /// The names of the files that a listing would take, in order. Only a watched input may have none.
    pub(super) async fn names(&self) -> Result<Vec<String>, BoxError> {
        let folder = self.settings.input.search().await?;
        if folder.files.is_empty() && !self.settings.watch {
            return Err(self.settings.input.nothing_there());
        }
        let folder = copies::without_copies(&self.settings, folder).await?;
        Ok(folder.files.into_iter().map(|it| it.name.into()).collect())
    }

    /// Fails unless the input has a file, and the first begins as it must.
    pub(super) fn check(&self, format: &impl Format) -> Result<(), BoxError> {
        let folder = self.settings.input.search_at_once()?;
        let first = folder
            .files
            .first()
            .ok_or_else(|| self.settings.input.nothing_there())?;
        self.begin(&first.name, |text| format.begin(text).map(drop))
    }

    /// Shows `look` the text of the file with this name. It blocks.
    pub(super) fn begin<T>(
        &self,
        name: &str,
        look: impl FnOnce(&mut Text) -> Result<T, FileError>,
    ) -> Result<T, BoxError> {
        let path = self.settings.path(name);
        let text = SeenFile::open_for(path.clone(), self.settings.max_record_bytes, 0..0);
        let seen = text.and_then(|(_, mut text)| Ok(scan::begin(&mut text, look)?.0));
        seen.map_err(|error| path.explain(&error))
    }
}

impl Clone for Files {
    fn clone(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            cache: Mutex::default(),
        }
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.settings, f)
    }
}

/// Makes a [`Source`](super::Source) of a [`Format`] that has `files`, `of` and `parse_record`.
macro_rules! file_source {
    ($format:ident $(<$parameter:ident>)?, $item:ty) => {
        impl $(<$parameter>)? $format $(<$parameter>)? {
            /// Names the file, by its path or its address. Nothing is read until the pipeline runs.
            pub fn open(path: impl Into<std::path::PathBuf>) -> Self {
                Self::of(Files::new(crate::storage::FileSet::open(path)))
            }

            /// Names the files that match a [pattern](super#globs).
            pub fn glob(pattern: impl Into<String>) -> Self {
                Self::of(Files::new(crate::storage::FileSet::glob(pattern)))
            }

            /// Gives the [storage](super#object-storage) that an address such as `s3://lake/*.csv` is in.
            /// A path stays on the local disk.
            #[must_use]
            pub fn storage(mut self, storage: impl crate::storage::Storage) -> Self {
                self.files.settings.input = self.files.settings.input.storage(storage);
                self
            }

            /// [Keeps reading](super#files-that-are-being-written) as files appear and grow, until the
            /// call is stopped.
            #[must_use]
            pub fn watch(mut self) -> Self {
                self.files.settings.watch = true;
                self
            }

            /// Sets the size of the longest record: 16 MiB by default, and never more than 1 GiB.
            ///
            /// A file with a longer one is refused at that line, having taken little more than this in
            /// memory.
            #[must_use]
            pub fn max_record_bytes(mut self, bytes: usize) -> Self {
                self.files.settings.max_record_bytes = bytes.min(1 << 30);
                self
            }

            /// Names the [encoding](super#encodings) of files that have no byte-order mark, by a
            /// [label](https://encoding.spec.whatwg.org/#names-and-labels) such as `windows-1252` or
            /// `shift_jis`. By default they are UTF-8. An unknown label fails the call.
            #[must_use]
            pub fn encoding(mut self, label: &str) -> Self {
                self.files.settings.decoding.label = Some(label.into());
                self
            }

            /// Sets how many times its size [compressed data](super#compression) may inflate to: 1,000
            /// by default. A file is refused as soon as it passes both this and 64 MiB.
            #[must_use]
            pub fn max_inflation(mut self, times: u32) -> Self {
                self.files.settings.decoding.max_inflation = times;
                self
            }
        }

        impl $(<$parameter: serde::de::DeserializeOwned + Send + 'static>)? $format $(<$parameter>)? {
            /// Fails if there is no file, or if the first cannot be opened or does not begin as it must.
            ///
            /// This blocks. It lets a program give up on a wrong path before it opens a database.
            pub fn check(&self) -> Result<(), BoxError> {
                self.files.check(self)
            }
        }

        impl $(<$parameter: serde::de::DeserializeOwned + Send + 'static>)? super::Source
            for $format $(<$parameter>)?
        {
            type Item = $item;
            type Position = FilePosition;
            type Reader = super::files::FileReader<$item>;

            fn name(&self) -> String {
                self.files.settings.input.name()
            }

            async fn splits(&self, splits: &mut super::Splits<FilePosition>) -> Result<(), BoxError> {
                self.files.list(self.clone(), splits).await
            }

            async fn open(&self, _: &str, position: FilePosition) -> Result<Self::Reader, BoxError> {
                super::files::FileReader::open(&self.files.settings, self.clone(), position).await
            }

            async fn read(
                &self,
                reader: &mut Self::Reader,
                limits: ChunkLimits,
            ) -> Result<super::Batch<$item, FilePosition>, BoxError> {
                reader.read(limits).await
            }

            fn parse(&self, record: super::Record<'_>) -> Result<$item, BoxError> {
                self.parse_record(record)
            }
        }
    };
}
pub(super) use file_source;

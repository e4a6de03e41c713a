//! Compressed files, which are known by their first bytes.
//!
//! Inflating takes bounded memory, and gives all of the data or an error: never a short file.

mod zip;
mod zstd;

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder};
use parking_lot::Mutex;

use self::zip::{Member, Method};
use self::zstd::Frames;
use super::FileError;

/// Any data may inflate to this size.
const ALWAYS_ALLOWED: u64 = 64 << 20;
/// How much compressed data is read at a time.
const BUFFER: usize = 32 << 10;

pub(in crate::source) trait Bytes: Read + Seek + Send + Sync + 'static {}
impl<T: Read + Seek + Send + Sync + 'static> Bytes for T {}

type Decoder = Box<dyn Read + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Zip,
}

impl Compression {
    pub(super) fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a skippable frame, with which `pzstd` begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            // Text may begin like this too, but not go on with the mark of a block or of the end.
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..] => [b"1AY&SY", b"\x17rE8P\x90"]
                .iter()
                .any(|mark| mark.starts_with(&rest[..rest.len().min(mark.len())]))
                .then_some(Self::Bzip2),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] | [b'P', b'K', 7, 8, ..] => {
                Some(Self::Zip)
            }
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Zip => "zip",
        }
    }

    /// What the first `size` of these bytes hold.
    pub(super) fn inflate<B: Bytes>(
        self,
        mut bytes: B,
        size: u64,
        max_inflation: u32,
    ) -> Result<Contents<B>, FileError> {
        let member = match (self == Self::Zip).then(|| Member::find(&mut bytes)) {
            Some(Err(FileError::Workbook)) => return Ok(Contents::Workbook(bytes)),
            member => member.transpose()?,
        };
        let range = member.as_ref().map_or(0..size, |it| it.range.clone());
        bytes.seek(SeekFrom::Start(range.start))?;
        let meter = Arc::<Mutex<Meter>>::default();
        let bytes = Metered(bytes.take(range.end - range.start), meter.clone());
        let bytes = BufReader::with_capacity(BUFFER, bytes);
        let decoder: Decoder = match (self, member.as_ref().map(|member| member.method)) {
            (Self::Gzip, _) => Box::new(MultiGzDecoder::new(bytes)),
            (Self::Zstd, _) | (_, Some(Method::Zstd)) => Box::new(Frames::new(bytes)),
            (Self::Bzip2, _) | (_, Some(Method::Bzip2)) => Box::new(MultiBzDecoder::new(bytes)),
            (Self::Zip, Some(Method::Deflate)) => Box::new(DeflateDecoder::new(bytes)),
            (Self::Zip, _) => Box::new(bytes),
        };
        Ok(Contents::Data(Inflated {
            compression: self,
            decoder: match member {
                Some(member) => Box::new(member.verified(decoder)),
                None => decoder,
            },
            meter,
            given: 0,
            max_inflation,
        }))
    }
}

/// What a compressed file holds.
pub(super) enum Contents<B> {
    Data(Inflated),
    /// The parts of an `.xlsx` workbook, in these bytes.
    Workbook(B),
}

/// The most that this many bytes may inflate to.
pub(super) fn allowed_size(bytes: u64, max_inflation: u32) -> u64 {
    (bytes.saturating_mul(max_inflation.into())).max(ALWAYS_ALLOWED)
}

/// Fails if a text begins as an archive or an Office document does.
pub(super) fn check_is_unpacked(start: &[u8]) -> Result<(), FileError> {
    let what = match (start, Compression::of(start)) {
        (_, Some(inner)) => format!("{} data inside other compression", inner.name()),
        ([0xd0, 0xcf, 0x11, 0xe0, 0xa1, 0xb1, 0x1a, 0xe1, ..], _) => {
            return Err(FileError::Document(
                "an .xls workbook, a workbook with a password or an old Office document",
            ));
        }
        ([0xfd, b'7', b'z', b'X', b'Z', 0, ..], _) => "xz data".to_owned(),
        ([0x04, 0x22, 0x4d, 0x18, ..], _) => "LZ4 data".to_owned(),
        ([b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..], _) => "a 7z archive".to_owned(),
        ([b'R', b'a', b'r', b'!', 0x1a, 0x07, ..], _) => "a RAR archive".to_owned(),
        _ if matches!(start.get(257..265), Some(b"ustar\x0000" | b"ustar  \0")) => {
            "a tar archive".to_owned()
        }
        _ => return Ok(()),
    };
    Err(FileError::Packed(what))
}

/// What a decoder has taken from its file.
#[derive(Default)]
struct Meter {
    taken: u64,
    /// Why the file could not be read. A decoder might make that look like damage.
    failure: Option<io::Error>,
}

struct Metered<R>(R, Arc<Mutex<Meter>>);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (outcome, mut meter) = (self.0.read(into), self.1.lock());
        match outcome {
            Ok(read) => {
                meter.taken += read as u64;
                Ok(read)
            }
            Err(error) => Err(meter.failure.insert(error).kind().into()),
        }
    }
}

/// Inflated data. Each of its errors is the file's own, or holds a [`FileError`].
pub(super) struct Inflated {
    compression: Compression,
    decoder: Decoder,
    meter: Arc<Mutex<Meter>>,
    given: u64,
    max_inflation: u32,
}

impl Read for Inflated {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (outcome, mut meter) = (self.decoder.read(into), self.meter.lock());
        let failure = meter.failure.take();
        let read = outcome.map_err(|error| {
            let damaged =
                |error: io::Error| FileError::Damaged(self.compression.name(), error.into());
            failure.unwrap_or_else(|| io::Error::other(error.downcast().unwrap_or_else(damaged)))
        })?;
        self.given += read as u64;
        match self.given > allowed_size(meter.taken, self.max_inflation) {
            true => Err(io::Error::other(FileError::Inflates(self.max_inflation))),
            false => Ok(read),
        }
    }
}

//! The frames of a zstd file, one after another, each checked against its size and checksum.

use std::io::{self, BufRead, ErrorKind, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::source::files::FileError;

/// The most past data that a frame may need in memory. It is the limit of the `zstd` command too.
const MAX_WINDOW: u64 = 128 << 20;

pub(super) struct Frames<R> {
    bytes: R,
    decoder: FrameDecoder,
    /// What the frame has given. None before the first.
    given: Option<u64>,
}

impl<R: BufRead> Frames<R> {
    pub(super) fn new(bytes: R) -> Self {
        let mut decoder = FrameDecoder::new();
        decoder.set_max_window_size(MAX_WINDOW);
        Self {
            bytes,
            decoder,
            given: None,
        }
    }

    /// Checks the frame that has ended, and says whether another with data has begun.
    fn next_frame(&mut self) -> io::Result<bool> {
        if let Some(given) = self.given {
            let (size, sum) = (
                self.decoder.content_size(),
                self.decoder.get_checksum_from_data(),
            );
            // A frame need have neither.
            if (size != 0 && size != given)
                || (sum.is_some() && sum != self.decoder.get_calculated_checksum())
            {
                return Err(io::Error::other("a frame has the wrong size or checksum"));
            }
        }
        while self.given.is_none() || !self.bytes.fill_buf()?.is_empty() {
            match self.decoder.reset(&mut self.bytes) {
                Ok(()) => {
                    self.given = Some(0);
                    return Ok(true);
                }
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    let mut skipped = self.bytes.by_ref().take(length.into());
                    if io::copy(&mut skipped, &mut io::sink())? < length.into() {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                }
                Err(FrameDecoderError::WindowSizeTooBig { requested, max }) => {
                    let (needed, limit) = (requested, max);
                    return Err(io::Error::other(FileError::Window { needed, limit }));
                }
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        Ok(false)
    }
}

impl<R: BufRead> Read for Frames<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if !self.decoder.is_finished() {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                let decoded = self.decoder.decode_blocks(&mut self.bytes, one);
                decoded.map_err(io::Error::other)?;
            } else if !self.next_frame()? {
                return Ok(0);
            }
        }
        let read = self.decoder.read(into)?;
        self.given = self.given.map(|given| given + read as u64);
        Ok(read)
    }
}

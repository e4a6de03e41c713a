//! Another encoding as UTF-8, in which whatever was malformed stays invalid.
//!
//! A malformed sequence, such as an unpaired surrogate, becomes U+FFFD with its first byte spoilt.
//! So its record is rejected, while offsets and checksums are those of the usual, lossy decoding.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding};

const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();
/// No UTF-8 has its first byte.
const SPOILT: [u8; 3] = [0xff, REPLACEMENT[1], REPLACEMENT[2]];

/// The most text that is decoded at a time.
const PIECE: usize = 16 << 10;

pub(super) struct Transcoded<R> {
    bytes: BufReader<R>,
    /// None once the bytes have ended.
    decoder: Option<Decoder>,
    text: Vec<u8>,
    /// The part of `text` that has yet to be given.
    left: Range<usize>,
}

impl<R: Read> Transcoded<R> {
    /// `bytes` follow any byte-order mark. A second mark is dropped too.
    pub(super) fn new(encoding: &'static Encoding, bytes: R) -> Self {
        Self {
            bytes: BufReader::new(bytes),
            decoder: Some(encoding.new_decoder_with_bom_removal()),
            text: vec![0; PIECE + SPOILT.len()],
            left: 0..0,
        }
    }
}

impl<R: Read> Read for Transcoded<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.left.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let (bytes, room) = (self.bytes.fill_buf()?, &mut self.text[..PIECE]);
            let is_last = bytes.is_empty();
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, room, is_last);
            self.bytes.consume(read);
            self.left = 0..written;
            match result {
                DecoderResult::Malformed(..) => {
                    self.left.end += SPOILT.len();
                    self.text[written..self.left.end].copy_from_slice(&SPOILT);
                }
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
            }
        }
        let mut left = &self.text[self.left.clone()];
        let given = left.read(into)?;
        self.left.start += given;
        Ok(given)
    }
}

/// Gives `sum` the lossy decoding, in pieces, for any part of the text of a [`Transcoded`].
pub(super) fn lossily(mut text: &[u8], mut sum: impl FnMut(&[u8])) {
    while let Some(at) = memchr::memchr(SPOILT[0], text) {
        sum(&text[..at]);
        sum(&REPLACEMENT[..1]);
        text = &text[at + 1..];
    }
    sum(text);
}

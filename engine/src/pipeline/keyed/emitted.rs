//! What a keyed stage has emitted, as the input of the stages after it.
//!
//! An output is encoded as if it had crossed a durable edge. If it is then rejected, its retry begins with
//! those bytes, and does not change the state again. For the same reason it has no record to mend.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::pipeline::process::{Entries, Input, MessagePack, Origin, Span, SplitName, encode};
use crate::pipeline::state::{Fault, Stored, Time};
use crate::round_trip;
use crate::source::ChunkLimits;

/// The most outputs of one item or timer, and their most bytes.
const MAX_OUTPUTS: usize = 1 << 22;
const MAX_BYTES: usize = 512 << 20;

/// What has made an output. The outputs go on in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Maker {
    /// With a hash of its key and its time.
    Timer(Time, u64),
    /// By its entry in the round's input.
    Item(usize),
}

#[derive(Default)]
pub(in crate::pipeline) struct Emitted {
    bytes: Vec<u8>,
    outputs: Vec<(Maker, Range<usize>)>,
    again: Vec<u8>,
    /// The size past which it takes no more, if that is less than the limits.
    room: Option<usize>,
}

impl Emitted {
    pub(super) fn new(room: Option<usize>) -> Self {
        Self {
            room,
            ..Self::default()
        }
    }

    pub(super) fn count(&self) -> usize {
        self.outputs.len()
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len() + self.outputs.len() * size_of::<(Maker, Range<usize>)>()
    }

    /// Takes the outputs of one item or timer.
    #[inline]
    pub(super) fn take<U: Stored>(&mut self, by: Maker, outputs: &mut Vec<U>) -> Result<(), Fault> {
        for output in outputs.drain(..) {
            let start = self.bytes.len();
            encode(&output, &mut self.bytes).map_err(Fault::Item)?;
            round_trip::check::<U, MessagePack>(&output, &self.bytes[start..], &mut self.again)
                .map_err(|unfit| Fault::State(format!("cannot give its output: {unfit}")))?;
            self.outputs.push((by, start..self.bytes.len()));
        }
        if self.outputs.len() > MAX_OUTPUTS || self.size() > self.room.unwrap_or(MAX_BYTES) {
            return Err(Fault::State(format!(
                "makes over {MAX_OUTPUTS} outputs or {} MiB of one item or timer; emit fewer, or give \
                 a join a finer key",
                MAX_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// Forgets the last outputs, for as long as `is_undone` says so of their makers.
    pub(super) fn undo(&mut self, is_undone: impl Fn(Maker) -> bool, kept: usize) {
        while self.outputs.len() > kept && self.outputs.pop_if(|(by, _)| is_undone(*by)).is_some() {
        }
        let end = self.outputs.last().map_or(0, |(_, bytes)| bytes.end);
        self.bytes.truncate(end);
    }

    /// Cuts the outputs into the inputs of chunks. Each keeps the split and the line of its item in `input`.
    pub(super) fn into_inputs(
        mut self,
        stage: &str,
        input: &Input,
        limits: ChunkLimits,
    ) -> Vec<Input> {
        self.outputs.sort_by_key(|&(by, _)| by);
        let of_timers = Arc::new(SplitName::default());
        let (mut inputs, mut spans) = (Vec::new(), Vec::<(Arc<SplitName>, Outputs)>::new());
        let (mut records, mut bytes) = (0, 0);
        for siblings in self.outputs.chunk_by(|a, b| a.0 == b.0) {
            let (split, line, ordinal) = match siblings[0].0 {
                Maker::Timer(_, hash) => (&of_timers, 0, hash),
                Maker::Item(entry) => {
                    let (Span { split, entries }, index) = input.entry(entry);
                    (split, entries.line(index), entries.ordinal(index))
                }
            };
            for (nth, (_, range)) in siblings.iter().enumerate() {
                if !limits.has_room(records, bytes) {
                    inputs.push(input_of(std::mem::take(&mut spans)));
                    (records, bytes) = (0, 0);
                }
                if spans.last().is_none_or(|(last, _)| last.row != split.row) {
                    spans.push((split.clone(), Outputs::default()));
                }
                let (_, outputs) = spans.last_mut().expect("the split has one");
                outputs.bytes.extend_from_slice(&self.bytes[range.clone()]);
                let ordinal = Origin::new(0, ordinal).output(stage, nth).ordinal;
                outputs.items.push((line, ordinal, outputs.bytes.len()));
                (records, bytes) = (records + 1, bytes + range.len());
            }
        }
        inputs.extend((records > 0).then(|| input_of(spans)));
        inputs
    }
}

fn input_of(spans: Vec<(Arc<SplitName>, Outputs)>) -> Input {
    let span = |(split, outputs)| Span {
        split,
        entries: Box::new(outputs),
    };
    Input::new(spans.into_iter().map(span).collect())
}

#[derive(Default)]
struct Outputs {
    bytes: Vec<u8>,
    /// The line and the ordinal of each, and its end in `bytes`.
    items: Vec<(u64, u64, usize)>,
}

impl Entries for Outputs {
    fn count(&self) -> usize {
        self.items.len()
    }

    fn line(&self, index: usize) -> u64 {
        self.items[index].0
    }

    fn record(&self, _: usize) -> Option<Cow<'_, [u8]>> {
        None
    }

    fn header(&self) -> &[u8] {
        &[]
    }

    fn item(&self, index: usize) -> Option<&[u8]> {
        let start = index.checked_sub(1).map_or(0, |last| self.items[last].2);
        Some(&self.bytes[start..self.items[index].2])
    }

    fn ordinal(&self, index: usize) -> u64 {
        self.items[index].1
    }
}

//! Making a rejected item again, and no other.
//!
//! A reject keeps the input of its segment that it was made from, and its *path*: which output it
//! was at each stage or branch that made several. A retry sends that input through the segment, and
//! at each of those forks lets only that output on. Its siblings were accounted for the first time.
//! It also keeps which parts its input had passed, so that a deploy cannot make it skip or repeat one.
//!
//! A chunk of retries is the byte [`FORMAT`], and then each [`Replay`] as MessagePack, after its
//! length (8 bytes, little-endian). Each is [sealed](super::seal) as its reject is made, and so is the whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use braidway_store::Counts;
use serde::{Deserialize, Serialize};

use super::chunk::{Chunk, Ledger, Origins};
use super::origin::Origin;
use super::seal::{seal, unseal};
use super::segment::Ticket;
use super::{Part, PartKind, Reject};

pub(super) const FORMAT: u8 = 2;

/// The name of a fork, and the output taken there.
type Turn = (String, Pick);

/// One of several outputs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pick {
    /// From 0.
    pub(super) nth: usize,
    pub(super) of: usize,
}

/// Each part's name, and whether it comes before a segment's input.
type Sides = BTreeMap<String, bool>;

fn sides(shape: &[Part], start: usize) -> Sides {
    let parts = shape.iter().enumerate();
    parts
        .filter(|(_, part)| part.kind != PartKind::Edge)
        .map(|(at, part)| (part.name.clone(), at < start))
        .collect()
}

#[derive(Serialize, Deserialize)]
struct Replay {
    file: Option<String>,
    line: u64,
    /// That of the segment's input.
    ordinal: u64,
    path: Vec<Turn>,
    sides: Sides,
    /// The parts of its segment that have counted it as passed.
    passed: Vec<String>,
    /// A source's record, or an item as a durable edge stores it.
    #[serde(with = "serde_bytes")]
    input: Vec<u8>,
}

impl Replay {
    /// Fails if this item cannot be made again, and alone, by `segment` among parts on these `sides`.
    fn check(&self, segment: &[&Part], sides: &Sides) -> Result<(), String> {
        let mut parts = segment.iter();
        let is_gone = |(name, _): &&Turn| !parts.any(|part| part.name == *name);
        if let Some((name, _)) = self.path.iter().find(is_gone) {
            return Err(format!(
                "it is one of several items that `{name}` made of its record, and this \
                 segment no longer has that part in its place; restore it to retry this item alone"
            ));
        }
        let has_moved =
            |(name, was): &(&String, &bool)| sides.get(*name).is_some_and(|is| is != *was);
        self.sides
            .iter()
            .find(has_moved)
            .map_or(Ok(()), |(name, _)| {
                Err(format!(
                    "`{name}` has moved across the durable edge that this item came from, so the \
                 item would skip it or pass it twice; move it back to retry this item"
                ))
            })
    }
}

pub(super) fn pack(replays: &[Vec<u8>]) -> Vec<u8> {
    let mut payload = vec![FORMAT];
    for replay in replays {
        payload.extend((replay.len() as u64).to_le_bytes());
        payload.extend(replay);
    }
    seal(payload)
}

/// Takes the next replay off a chunk of retries.
fn take(rest: &mut &[u8]) -> Option<Replay> {
    let length = u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?);
    let sealed = rest.split_off(..usize::try_from(length).ok()?)?;
    rmp_serde::from_slice(unseal(sealed)?).ok()
}

/// The forks that a chunk's items have passed. It stays empty while each stage makes at most one
/// item of one.
#[derive(Default)]
pub(super) struct Lineage {
    /// [`Origin::fork`] counts these from 1.
    forks: Vec<Fork>,
    /// In a retry, the path that is wanted of each input.
    wanted: Vec<Vec<Turn>>,
    /// In a retry, those of each input.
    sides: Vec<Sides>,
    /// In a retry, the part that begins the segment.
    start: Option<String>,
    shape: Arc<[Part]>,
}

struct Fork {
    previous: u32,
    name: Arc<str>,
    pick: Pick,
    /// The turns of the wanted path that have been taken, up to here.
    followed: usize,
}

impl Lineage {
    pub(super) fn new(shape: Arc<[Part]>) -> Self {
        Self {
            shape,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn is_retry(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// The only output that may go on from `stage`, if this item is on its way to a retry.
    pub(super) fn wanted(&self, origin: Origin, stage: &str) -> Option<Pick> {
        let (name, pick) = self.ahead(origin).first()?;
        (**name == *stage).then_some(*pick)
    }

    /// The origin of one of several outputs that `stage` makes of an item.
    pub(super) fn fork(&mut self, origin: Origin, stage: &str, pick: Pick) -> Origin {
        let name = match self.forks.last() {
            Some(last) if *last.name == *stage => last.name.clone(),
            _ => stage.into(),
        };
        self.forks.push(Fork {
            previous: origin.fork,
            name,
            pick,
            followed: self.followed(origin) + usize::from(self.wanted(origin, stage).is_some()),
        });
        let fork = self.forks.len() as u32;
        Origin {
            fork,
            ..origin.output(stage, pick.nth)
        }
    }

    /// A reject from which this item can be made again.
    pub(super) fn reject(
        &self,
        input: &dyn Origins,
        stage: &str,
        origin: Origin,
        reason: &str,
    ) -> Reject {
        let taken = std::iter::successors(self.at(origin.fork), |fork| self.at(fork.previous));
        let mut path: Vec<_> = taken
            .map(|fork| (fork.name.to_string(), fork.pick))
            .collect();
        path.reverse();
        path.extend_from_slice(self.ahead(origin));
        let (ordinal, bytes) = input.stored(origin.index);
        let replay = Replay {
            file: input.file().map(str::to_owned),
            line: input.line(origin.index),
            ordinal,
            path,
            sides: self.sides(origin, stage),
            passed: self.passed(stage),
            input: bytes,
        };
        let stored = rmp_serde::to_vec(&replay).expect("numbers, text and bytes serialise");
        let content = input.content(origin.index);
        Reject::new(stage, input.file(), replay.line, &content, reason).with_replay(seal(stored))
    }

    /// Those of the input of an item that has come to `stage`.
    fn sides(&self, origin: Origin, stage: &str) -> Sides {
        self.sides.get(origin.index).cloned().unwrap_or_else(|| {
            let passed = self.shape.iter().take_while(|part| part.name != stage);
            let edges = passed
                .enumerate()
                .filter(|(_, part)| part.kind == PartKind::Edge);
            sides(&self.shape, edges.last().map_or(0, |(at, _)| at))
        })
    }

    /// The parts of this segment that an item comes through on its way to `stage`.
    fn passed(&self, stage: &str) -> Vec<String> {
        let mut passed = Vec::new();
        if self.start.as_deref() == Some(stage) {
            return passed;
        }
        let own = self.shape.iter().find(|part| part.name == stage);
        let mut feeder = own.and_then(|part| part.fed_by);
        while let Some(part) = feeder.map(|index| &self.shape[index]) {
            passed.push(part.name.clone());
            feeder = part.fed_by.filter(|_| part.kind != PartKind::Edge);
        }
        passed
    }

    fn at(&self, fork: u32) -> Option<&Fork> {
        self.forks.get(fork.checked_sub(1)? as usize)
    }

    fn followed(&self, origin: Origin) -> usize {
        self.at(origin.fork).map_or(0, |fork| fork.followed)
    }

    fn ahead(&self, origin: Origin) -> &[Turn] {
        let wanted = self.wanted.get(origin.index);
        wanted.map_or(&[], |path| &path[self.followed(origin)..])
    }
}

/// A chunk of retries, decoded and not yet in its segment.
pub(super) struct Retries<T> {
    inputs: Inputs,
    items: Vec<Result<T, String>>,
}

/// Replays of one file, each with its content as a reject shows it.
struct Inputs(Vec<(Replay, String)>);

impl<T> Retries<T> {
    /// `decode` is given a file and a stored input. It returns the item or why there is none, and
    /// the input as text.
    pub(super) fn decode(
        payload: &[u8],
        decode: impl Fn(Option<&str>, &[u8]) -> (Result<T, String>, String),
    ) -> Result<Self, String> {
        let corrupt = || "a reject was damaged before it was retried; cancel the run".to_owned();
        let mut rest = payload.strip_prefix(&[FORMAT]).ok_or_else(corrupt)?;
        let (mut inputs, mut items) = (Vec::new(), Vec::new());
        while !rest.is_empty() {
            let replay = take(&mut rest).ok_or_else(corrupt)?;
            let (item, content) = decode(replay.file.as_deref(), &replay.input);
            inputs.push((replay, content));
            items.push(item);
        }
        let inputs = Inputs(inputs);
        Ok(Self { inputs, items })
    }

    /// Begins the segment whose first part is `start`. What cannot be made again is rejected there.
    pub(super) fn into_chunk(self, start: &str, ticket: Ticket) -> Chunk<T> {
        let shape = ticket.shape.clone();
        let after = shape.iter().skip_while(|part| part.name != start).skip(1);
        let segment: Vec<&Part> = after
            .take_while(|part| part.kind != PartKind::Edge)
            .collect();
        let now = sides(
            &shape,
            shape.iter().take_while(|part| part.name != start).count(),
        );

        let replays = || self.inputs.0.iter().map(|(replay, _)| replay);
        let wanted: Vec<_> = replays().map(|replay| replay.path.clone()).collect();
        let ordinals: Vec<_> = replays().map(|replay| replay.ordinal).collect();
        let checks: Vec<_> = replays()
            .map(|replay| replay.check(&segment, &now))
            .collect();
        // A part keeps the side on which the item first saw it.
        let known = |replay: &Replay| {
            now.clone()
                .into_iter()
                .chain(replay.sides.clone())
                .collect()
        };
        let sides = replays().map(known).collect();
        // The parts that they had passed count them again, if they pass again.
        let mut passed = Counts::default();
        for part in replays().flat_map(|replay| &replay.passed) {
            passed.add(part, -1);
        }
        let mut ledger = Ledger::new(self.inputs, ticket);
        ledger.output.passed = passed;
        ledger.lineage.start = Some(start.to_owned());
        ledger.consumed = wanted.len() as u64;
        ledger.lineage.wanted = wanted;
        ledger.lineage.sides = sides;
        let (mut items, mut origins) = (Vec::new(), Vec::new());
        for (index, (item, ordinal)) in self.items.into_iter().zip(ordinals).enumerate() {
            let origin = Origin::new(index, ordinal);
            match checks[index].clone().and(item) {
                Ok(item) => {
                    items.push(item);
                    origins.push(origin);
                }
                Err(reason) => ledger.reject(start, origin, &reason),
            }
        }
        ledger.output.pass(start, items.len());
        Chunk {
            items,
            origins,
            ledger,
        }
    }
}

impl Origins for Inputs {
    fn file(&self) -> Option<&str> {
        self.0.first()?.0.file.as_deref()
    }

    fn line(&self, origin: usize) -> u64 {
        self.0[origin].0.line
    }

    fn content(&self, origin: usize) -> String {
        self.0[origin].1.clone()
    }

    fn stored(&self, origin: usize) -> (u64, Vec<u8>) {
        let (replay, _) = &self.0[origin];
        (replay.ordinal, replay.input.clone())
    }
}

#[cfg(test)]
mod tests {
    use braidway_testbed::fuzz;

    use super::*;

    #[test]
    fn fuzzed_replays_never_yield_another_item() {
        let replay = Replay {
            file: Some("a.csv".to_owned()),
            line: 3,
            ordinal: 0,
            path: vec![("split".to_owned(), Pick { nth: 1, of: 2 })],
            sides: Sides::from([("split".to_owned(), false)]),
            passed: vec!["split".to_owned()],
            input: b"1,2".to_vec(),
        };
        let plain = rmp_serde::to_vec(&replay).unwrap();
        let read = |sealed: &[u8]| {
            let retries = Retries::decode(unseal(sealed)?, |_, input| {
                (Ok(input.to_vec()), String::new())
            });
            Some(retries.ok()?.items)
        };
        let valid = seal(plain.clone());
        fuzz::bytes(&[&valid], |stored| {
            let expected = (stored == valid).then(|| vec![Ok(b"1,2".to_vec())]);
            assert_eq!(read(&pack(&[stored.to_vec()])), expected);
        });
        // Behind a checksum that holds, lengths may still lie.
        fuzz::bytes(&[plain], |plain| drop(read(&pack(&[seal(plain.to_vec())]))));
        let chunk = pack(&[valid.clone(), valid]);
        fuzz::bytes(&[unseal(&chunk).unwrap()], |chunk| {
            drop(read(&seal(chunk.to_vec())))
        });
    }
}

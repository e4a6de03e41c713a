//! Making a rejected item again, and no other.
//!
//! A reject keeps the input of its segment that it was made from, and its *path*: which output it
//! was at each stage or branch that made several. A retry sends that input through the segment, and
//! at each of those forks lets only that output on. Its siblings were accounted for the first time.
//!
//! A chunk of retries is the byte [`FORMAT`], and then each [`Replay`] as MessagePack.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chunk::{Chunk, Ledger, Origins};
use super::origin::Origin;
use super::segment::Ticket;
use super::{Part, PartKind, Reject};

pub(super) const FORMAT: u8 = 2;

/// The name of a fork, and the output taken there, from 0.
type Turn = (String, usize);

#[derive(Serialize, Deserialize)]
struct Replay {
    file: Option<String>,
    line: u64,
    /// That of the segment's input.
    ordinal: u64,
    path: Vec<Turn>,
    /// A source's record, or an item as a durable edge stores it.
    #[serde(with = "serde_bytes")]
    input: Vec<u8>,
}

pub(super) fn pack(replays: &[Vec<u8>]) -> Vec<u8> {
    [&[FORMAT], &*replays.concat()].concat()
}

/// The forks that a chunk's items have passed. It stays empty while each stage makes at most one
/// item of one.
#[derive(Default)]
pub(super) struct Lineage {
    /// [`Origin::fork`] counts these from 1.
    forks: Vec<Fork>,
    /// In a retry, the path that is wanted of each input.
    wanted: Vec<Vec<Turn>>,
}

struct Fork {
    previous: u32,
    name: Arc<str>,
    nth: usize,
    /// The turns of the wanted path that have been taken, up to here.
    followed: usize,
}

impl Lineage {
    #[inline]
    pub(super) fn is_retry(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// The only output that may go on from `stage`, if this item is on its way to a retry.
    pub(super) fn wanted(&self, origin: Origin, stage: &str) -> Option<usize> {
        let (name, nth) = self.ahead(origin).first()?;
        (**name == *stage).then_some(*nth)
    }

    /// The origin of the `nth` of several outputs that `stage` makes of an item.
    pub(super) fn fork(&mut self, origin: Origin, stage: &str, nth: usize) -> Origin {
        let name = match self.forks.last() {
            Some(last) if *last.name == *stage => last.name.clone(),
            _ => stage.into(),
        };
        self.forks.push(Fork {
            previous: origin.fork,
            name,
            nth,
            followed: self.followed(origin) + usize::from(self.wanted(origin, stage).is_some()),
        });
        let fork = self.forks.len() as u32;
        Origin {
            fork,
            ..origin.output(stage, nth)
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
            .map(|fork| (fork.name.to_string(), fork.nth))
            .collect();
        path.reverse();
        path.extend_from_slice(self.ahead(origin));
        let (ordinal, bytes) = input.stored(origin.index);
        let replay = Replay {
            file: input.file().map(str::to_owned),
            line: input.line(origin.index),
            ordinal,
            path,
            input: bytes,
        };
        let stored = rmp_serde::to_vec(&replay).expect("numbers, text and bytes serialise");
        let content = input.content(origin.index);
        Reject::new(stage, input.file(), replay.line, &content, reason).with_replay(stored)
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
        let corrupt = || "a chunk of retried rejects is corrupt".to_owned();
        let mut rest = payload.strip_prefix(&[FORMAT]).ok_or_else(corrupt)?;
        let (mut inputs, mut items) = (Vec::new(), Vec::new());
        while !rest.is_empty() {
            let replay: Replay = rmp_serde::from_read(&mut rest).map_err(|_| corrupt())?;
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
        let is_gone = |(name, _): &&Turn| !segment.iter().any(|part| part.name == **name);

        let replays = || self.inputs.0.iter().map(|(replay, _)| replay);
        let wanted: Vec<_> = replays().map(|replay| replay.path.clone()).collect();
        let ordinals: Vec<_> = replays().map(|replay| replay.ordinal).collect();
        let mut ledger = Ledger::new(self.inputs, ticket);
        ledger.consumed = wanted.len() as u64;
        ledger.lineage.wanted = wanted;
        let (mut items, mut origins) = (Vec::new(), Vec::new());
        for (index, (item, ordinal)) in self.items.into_iter().zip(ordinals).enumerate() {
            let item = match ledger.lineage.wanted[index].iter().find(is_gone) {
                None => item,
                Some((name, _)) => Err(format!(
                    "it is one of several items that `{name}` made of its record, and this \
                     segment no longer has that part; restore it to retry this item alone"
                )),
            };
            let origin = Origin::new(index, ordinal);
            match item {
                Ok(item) => {
                    items.push(item);
                    origins.push(origin);
                }
                Err(reason) => ledger.reject(start, origin, &reason),
            }
        }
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

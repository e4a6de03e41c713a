//! Which of several outputs each item was, at every stage or branch that made several.
//!
//! That is its *path*. A retry lets only the output on its reject's path go on from each such fork,
//! since the others were accounted for the first time.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Origin;

/// The name of a fork, and the output taken there.
pub(super) type Choice = (String, Pick);

/// Each part's name, and whether it comes before the edge that an item is retried from.
pub(super) type Sides = BTreeMap<String, bool>;

/// One of several outputs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pick {
    /// From 0.
    pub(super) nth: usize,
    pub(super) of: usize,
}

/// What a retry wants of one entry.
pub(super) struct Wanted {
    pub(super) path: Vec<Choice>,
    pub(super) sides: Sides,
    /// Why its item cannot be made again, alone.
    pub(super) obstacle: Option<String>,
}

/// The forks that a chunk's items have passed. It stays empty while each stage makes at most one
/// item of one.
#[derive(Default)]
pub(super) struct Lineage {
    /// [`Origin::fork`] counts these from 1.
    forks: Vec<Fork>,
    /// In a retry, one for each entry.
    pub(super) wanted: Vec<Wanted>,
}

struct Fork {
    previous: u32,
    name: Arc<str>,
    pick: Pick,
    /// The choices of the wanted path that have been made, up to here.
    followed: usize,
}

impl Lineage {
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

    #[inline]
    pub(super) fn check(&self, entry: usize) -> Result<(), String> {
        let obstacle = self
            .wanted
            .get(entry)
            .and_then(|wanted| wanted.obstacle.clone());
        obstacle.map_or(Ok(()), Err)
    }

    /// The choices that an item has made since its input and, in a retry, those that it is yet to.
    pub(super) fn path(&self, origin: Origin) -> Vec<Choice> {
        let taken = std::iter::successors(self.at(origin.fork), |fork| self.at(fork.previous));
        let mut path = Vec::from_iter(taken.map(|fork| (fork.name.to_string(), fork.pick)));
        path.reverse();
        path.extend_from_slice(self.ahead(origin));
        path
    }

    /// Appends the choices that an item has made since its input, each as MessagePack.
    #[inline]
    pub(super) fn encode_path(&self, fork: u32, bytes: &mut Vec<u8>) {
        if let Some(fork) = self.at(fork) {
            self.encode_path(fork.previous, bytes);
            let choice = (&*fork.name, fork.pick);
            rmp_serde::encode::write(bytes, &choice).expect("text and numbers serialise");
        }
    }

    fn at(&self, fork: u32) -> Option<&Fork> {
        self.forks.get(fork.checked_sub(1)? as usize)
    }

    fn followed(&self, origin: Origin) -> usize {
        self.at(origin.fork).map_or(0, |fork| fork.followed)
    }

    fn ahead(&self, origin: Origin) -> &[Choice] {
        let wanted = self.wanted.get(origin.index);
        wanted.map_or(&[], |wanted| &wanted.path[self.followed(origin)..])
    }
}

/// The reverse of [`Lineage::encode_path`].
pub(super) fn decode_path(mut bytes: &[u8]) -> Option<Vec<Choice>> {
    let mut path = Vec::new();
    while !bytes.is_empty() {
        path.push(rmp_serde::from_read(&mut bytes).ok()?);
    }
    Some(path)
}

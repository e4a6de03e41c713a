//! What each kind of stage keeps in its cells. A reader has no pipeline, so it goes by the signature.

use braidway_store::CellKind;
use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, IntoDeserializer, SeqAccess,
};

use crate::pipeline::process::decode;
use crate::pipeline::state::{Slot, Time, key_json};
use crate::pipeline::write::AGGREGATION;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    /// One state for each key.
    States,
    Aggregation,
    Windows,
    Sessions,
    LatestJoin,
    IntervalJoin,
}

impl Contents {
    pub(super) fn of(signature: &str) -> Self {
        let words = [
            (AGGREGATION, Self::Aggregation),
            ("windows of", Self::Windows),
            ("sessions with", Self::Sessions),
            ("join with the latest", Self::LatestJoin),
            ("join from", Self::IntervalJoin),
        ];
        let found = words.into_iter().find(|it| signature.contains(it.0));
        found.map_or(Self::States, |(_, contents)| contents)
    }

    /// The cells that have its entries. The others only say when to act.
    pub(super) fn kind(self) -> CellKind {
        match self {
            Self::Windows => CellKind::Timer,
            Self::IntervalJoin => CellKind::Kept,
            _ => CellKind::State,
        }
    }

    /// The JSON of a key as its cell's name has it, unless it is damaged.
    pub(super) fn key_json(self, key: &[u8]) -> Option<String> {
        match self {
            Self::Aggregation => String::from_utf8(key.to_vec()).ok(),
            _ => key_json(key),
        }
    }

    /// The values in one cell, each with its time.
    pub(super) fn values<V: DeserializeOwned>(
        self,
        slot: Slot,
        cell: &[u8],
    ) -> Result<Vec<(Option<Time>, V)>, rmp_serde::decode::Error> {
        #[derive(Deserialize)]
        struct Session<V> {
            end: Time,
            value: V,
            #[serde(default)]
            has_gone: bool,
        }
        #[derive(Deserialize)]
        struct Latest<V> {
            values: Vec<(Time, V)>,
        }
        type Lefts<V> = Vec<(Time, (OneSide<0, V>, IgnoredAny))>;
        type Rights<V> = Vec<(Time, OneSide<1, V>)>;

        Ok(match self {
            Self::States | Self::Aggregation | Self::Windows => vec![(slot.time(), decode(cell)?)],
            Self::Sessions => {
                let sessions = decode::<Vec<Session<V>>>(cell)?.into_iter();
                let open = sessions.filter(|it| !it.has_gone);
                open.map(|it| (Some(it.end), it.value)).collect()
            }
            Self::LatestJoin => {
                let values = decode::<Latest<V>>(cell)?.values.into_iter();
                values.map(|(time, value)| (Some(time), value)).collect()
            }
            Self::IntervalJoin => {
                let (lefts, rights) = decode::<(Lefts<V>, Rights<V>)>(cell)?;
                let lefts = lefts.into_iter().map(|(time, (it, _))| (Some(time), it.0));
                let rights = rights.into_iter().map(|(time, it)| (Some(time), it.0));
                let mut items = Vec::from_iter(lefts.chain(rights));
                items.sort_by_key(|(time, _)| *time);
                items
            }
        })
    }
}

/// A join's item, read as a pair `V` that has it at this place and nothing at the other.
struct OneSide<const PLACE: usize, V>(V);

impl<'de, const PLACE: usize, V: Deserialize<'de>> Deserialize<'de> for OneSide<PLACE, V> {
    fn deserialize<D: Deserializer<'de>>(item: D) -> Result<Self, D::Error> {
        let mut pair = [None, None];
        pair[PLACE] = Some(item);
        V::deserialize(SeqAccessDeserializer::new(Pair(pair.into_iter()))).map(Self)
    }
}

struct Pair<D>(std::array::IntoIter<Option<D>, 2>);

impl<'de, D: Deserializer<'de>> SeqAccess<'de> for Pair<D> {
    type Error = D::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, D::Error> {
        let read = |side| match side {
            Some(item) => seed.deserialize(item),
            None => seed.deserialize(IntoDeserializer::<D::Error>::into_deserializer(())),
        };
        self.0.next().map(read).transpose()
    }
}

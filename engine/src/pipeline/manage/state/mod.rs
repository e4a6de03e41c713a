//! Reading what a stage keeps, by key or by range.

mod contents;
mod keys;
mod scan;

use std::fmt;
use std::ops::RangeBounds;
use std::time::Duration;

use braidway_store::{Access, PartKind, RunRow, StageRow};
use futures_util::{Stream, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::contents::Contents;
use self::keys::Keys;
use self::scan::{Cell, Scan};
use crate::pipeline::RunId;
use crate::pipeline::state::{Slot, unseal};
use crate::{Engine, Error};

const DAMAGED: &str = "is damaged; restore its row in `braidway_state` from a backup, or begin the \
                       stage afresh with `Engine::drop_state` or `braidway runs drop-state`";

/// One value that a stage keeps. See [`Engine::state`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateEntry<K, V> {
    /// Its key.
    pub key: K,
    /// The end of a window, or the time of a join's item.
    pub time: Option<Duration>,
    /// The value.
    pub value: V,
}

/// Some or all of a stage's state, from [`Engine::state`].
#[must_use = "nothing is read until its `entries` are"]
pub struct StateQuery {
    engine: Engine,
    run: RunId,
    stage: String,
    /// Or what is wrong with one of them.
    keys: Result<Keys, String>,
}

impl Engine {
    /// The state of a run's keyed stage or aggregation, as it has been committed. Any process can read it.
    ///
    /// ```
    /// # use braidway::{Engine, pipeline::RunId};
    /// # use futures_util::TryStreamExt;
    /// # async fn show(engine: Engine, run: RunId) -> Result<(), braidway::Error> {
    /// let windows = engine.state(run, "hourly").key("JFK").entries::<String, u32>();
    /// for window in windows.try_collect::<Vec<_>>().await? {
    ///     println!("{} so far in the hour that ends at {:?}", window.value, window.time);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// | Stage | An entry for each | Its value | In the order of |
    /// | --- | --- | --- | --- |
    /// | `keyed`, `scan` | Key | The state | The keys |
    /// | `distinct` | Key | `()` | The keys |
    /// | `aggregate` | Key | The state | The keys' JSON |
    /// | Tumbling or sliding windows | Open window | The fold's | Their ends, then the keys |
    /// | Sessions | Open session | The fold's | The keys, then their ends |
    /// | `latest_join` | Recent right item that time has passed | The item | The keys, then their times |
    /// | An interval join | Item that is kept | `(Option<L>, Option<R>)` | Spans of time, then the keys |
    ///
    /// What has expired is left out. Keys that are integers, strings, or tuples or structs of those, have
    /// their own order. Others go by their spelling as JSON.
    pub fn state(&self, run: RunId, stage: &str) -> StateQuery {
        StateQuery {
            engine: self.clone(),
            run,
            stage: stage.to_owned(),
            keys: Ok(Keys::ALL),
        }
    }

    /// The keys and states of a run's [aggregation](crate::Pipeline::aggregate), ordered by the keys' JSON.
    ///
    /// These are its [entries](StateQuery::entries), as pairs. An aggregation that no item has reached is
    /// empty, and a name that the run does not have is an error.
    pub fn aggregate<K: DeserializeOwned, A: DeserializeOwned>(
        &self,
        run: RunId,
        name: &str,
    ) -> impl Stream<Item = Result<(K, A), Error>> {
        let entries = self.state(run, name).entries();
        entries.map_ok(|entry| (entry.key, entry.value))
    }

    /// The stage with this name. It is `None` for what may be an empty aggregation of format 1, which
    /// stored nothing to tell one from another sink.
    pub(super) async fn stage_row(
        &self,
        run: &RunRow,
        name: &str,
    ) -> Result<Option<StageRow>, Error> {
        let mut session = self.store().session(Access::Read).await?;
        let stages = session.stages().stages_of(run.id).await?;
        if let Some(stage) = stages.iter().find(|stage| stage.name == name) {
            return Ok(Some(stage.clone()));
        }
        let parts = &run.terms.shape;
        if parts.iter().all(|part| part.state.is_none())
            && (parts.iter()).any(|part| part.name == name && part.kind == PartKind::Sink)
            && run.counts.passed.of(name) == 0
        {
            return Ok(None);
        }
        let names = Vec::from_iter(stages.iter().map(|stage| format!("`{}`", stage.name)));
        let others = match names.is_empty() {
            true => "it has neither a keyed stage nor an aggregation".to_owned(),
            false => format!("it has {}", names.join(", ")),
        };
        let problem = format!("has no stage `{name}` that keeps state; {others}");
        Err(Error::invalid(format!("run {}", run.id), problem))
    }
}

impl StateQuery {
    /// Reads only this key, in place of any range. The index finds it, however large the state is.
    pub fn key(self, key: &(impl Serialize + ?Sized)) -> Self {
        let keys = Keys::one(key);
        Self { keys, ..self }
    }

    /// Reads only the keys in a range, in place of any one key. It goes by their own order, in which 9 is
    /// before 10. The index finds them, but an aggregation is read whole and filtered.
    pub fn range<K: Serialize>(self, keys: impl RangeBounds<K>) -> Self {
        let keys = Keys::range(keys);
        Self { keys, ..self }
    }

    /// The entries, with keys of type `K` and values of type `V`.
    ///
    /// They are read in pages, so while the run goes on, later ones may be more up to date. The pages take
    /// about 20 MiB at most, besides the one value that is being read. No connection is kept between two.
    ///
    /// A stage that the run does not have is an error. So is each key whose state is damaged or does not
    /// fit the types, and the entries after it follow.
    pub fn entries<K: DeserializeOwned, V: DeserializeOwned>(
        self,
    ) -> impl Stream<Item = Result<StateEntry<K, V>, Error>> + use<K, V> {
        let entries_of = |(stage, scan): (String, Scan)| {
            let contents = scan.contents;
            let cells = stream::try_unfold(scan, async |mut scan| {
                Ok::<_, Error>(scan.next().await?.map(|cell| (cell, scan)))
            });
            let entries = cells.map_ok(move |cell| {
                stream::iter(match decode(&stage, contents, &cell) {
                    Ok(entries) => Vec::from_iter(entries.into_iter().map(Ok)),
                    Err(error) => vec![Err(error)],
                })
            });
            entries.try_flatten()
        };
        stream::once(self.begin()).map_ok(entries_of).try_flatten()
    }

    async fn begin(self) -> Result<(String, Scan), Error> {
        let (engine, name) = (self.engine, self.stage);
        let unfit = |problem| Error::invalid(format!("a key to read of `{name}`"), problem);
        let keys = self.keys.map_err(unfit)?;
        let run = engine.run_row(self.run).await?;
        let stage = engine.stage_row(&run, &name).await?;
        Ok((name, Scan::new(engine, stage, run.seen_at, keys)))
    }
}

fn decode<K: DeserializeOwned, V: DeserializeOwned>(
    stage: &str,
    contents: Contents,
    Cell { name, value }: &Cell,
) -> Result<Vec<StateEntry<K, V>>, Error> {
    let parsed = Slot::parse(name);
    let json = parsed.and_then(|(_, key)| contents.key_json(key));
    let what = || {
        let key = (json.clone()).unwrap_or_else(|| name.escape_ascii().to_string());
        match contents {
            Contents::Aggregation => format!("key {key} of aggregation `{stage}`"),
            _ => format!("key {key} of `{stage}`"),
        }
    };
    let unfit = |error: &dyn std::error::Error| {
        Error::invalid(what(), format!("does not fit the types asked for: {error}"))
    };
    let (Some((slot, _)), Some(key), Some(value)) = (parsed, &json, unseal(name, value)) else {
        return Err(Error::invalid(what(), DAMAGED));
    };
    let values = contents.values(slot, value).map_err(|it| unfit(&it))?;
    let entry = |(time, value): (Option<i64>, V)| {
        Ok(StateEntry {
            key: serde_json::from_str(key).map_err(|it| unfit(&it))?,
            time: time.map(|time| Duration::from_nanos(time.max(0).unsigned_abs())),
            value,
        })
    };
    values.into_iter().map(entry).collect()
}

impl fmt::Debug for StateQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateQuery")
            .field("run", &self.run)
            .field("stage", &self.stage)
            .finish_non_exhaustive()
    }
}

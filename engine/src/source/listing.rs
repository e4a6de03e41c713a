//! One listing of a source's splits against the pipeline's ledger.
//!
//! A listing holds no lock, since it may read large files. It notes how many listings of the
//! pipeline had been saved when it began, and is void if it finds another number when it saves or
//! ends. So each change to the ledger was decided from the ledger as it is.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use braidway_store::{
    Access, Change, Changes, Lookup, NewRun, RunId, RunRow, Session, SplitRow, Store, WorkerId,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::effect::Effect;
use super::skipped::Skipped;
use crate::BoxError;
use crate::checksum;

/// The most splits that one statement looks up.
pub(super) const PAGE: usize = 1000;

/// The call for which a source is listed.
pub(crate) struct Request {
    pub(crate) store: Store,
    pub(crate) new_run: NewRun,
    pub(crate) effect: Effect,
    pub(crate) needs_order: bool,
    pub(crate) worker: WorkerId,
    /// Told of the run once that has splits to work on.
    pub(crate) found: watch::Sender<Option<RunId>>,
}

impl Request {
    pub(crate) fn announce(&self, run: RunId) {
        self.found
            .send_if_modified(|found| found.replace(run) != Some(run));
    }
}

/// [`Splits`](super::Splits) without the type of its positions.
pub(crate) struct Listing {
    pub(super) request: Arc<Request>,
    listings: i64,
    pub(super) run: Option<RunRow>,
    /// Whether anything was decided from the database. It orders nothing, so it is relaxed.
    has_looked: AtomicBool,
    pub(super) changes: Changes,
    /// Why a change cannot be made.
    pub(super) unfit: Option<BoxError>,
    pub(super) outcome: Outcome,
}

/// What a listing leaves for its call.
#[derive(Clone, Default)]
pub(crate) struct Outcome {
    /// Whether it must be made again.
    pub(crate) is_void: bool,
    /// Whether that one must begin a new run.
    pub(crate) must_restart: bool,
    pub(crate) refusals: Vec<String>,
    pub(crate) skipped: Vec<Skipped>,
    pub(crate) again: Option<Duration>,
    /// The sources that may yet list more splits.
    pub(crate) watched: Vec<u32>,
}

#[derive(Debug, thiserror::Error)]
#[error("another process has listed this pipeline's input meanwhile")]
struct Void;

impl Listing {
    pub(crate) async fn begin(request: Arc<Request>, must_restart: bool) -> Result<Self, BoxError> {
        let NewRun { pipeline, key, .. } = &request.new_run;
        let mut session = request.store.session(Access::Read).await?;
        let listings = session.splits().listings(pipeline).await?;
        let run = session.runs().run_with_key(pipeline, key).await?;
        // Once another input has replaced this one's rows, it has to be loaded again.
        let is_outdated = match &run {
            Some(run) if request.effect == Effect::Replaces && run.state.is_over() => {
                session.runs().is_outdated(run.id).await?
            }
            _ => false,
        };
        let mut listing = Self {
            request,
            listings,
            run,
            has_looked: AtomicBool::new(true),
            changes: Changes::default(),
            unfit: None,
            outcome: Outcome::default(),
        };
        if must_restart || is_outdated {
            listing.restart();
        }
        Ok(listing)
    }

    pub(super) async fn session(&self) -> Result<Session<'static>, BoxError> {
        self.has_looked.store(true, Relaxed);
        Ok(self.request.store.session(Access::Read).await?)
    }

    pub(super) fn restart(&mut self) {
        let replaces = self.request.effect == Effect::Replaces;
        let is_free = |run: &mut RunRow| run.state.is_over() && !self.request.new_run.is_named;
        if self.run.take_if(|run| replaces || is_free(run)).is_some() {
            self.changes.cancels = replaces;
        }
    }

    pub(super) async fn find(
        &self,
        by: Lookup<'_>,
        keys: &[String],
    ) -> Result<Vec<SplitRow>, BoxError> {
        let mut rows = Vec::new();
        for keys in keys.chunks(PAGE) {
            rows.extend(self.session().await?.splits().find_splits(by, keys).await?);
        }
        rows.sort_unstable_by_key(|row| row.id);
        Ok(rows)
    }

    /// Ends a listing for which the source has returned `listed`. It can then be used for the next
    /// round, which costs no call if the source finds nothing to look up.
    pub(crate) async fn end(&mut self, listed: Result<(), BoxError>) -> Result<Outcome, BoxError> {
        let ended = match listed {
            Ok(()) => self.save(true).await,
            failed => failed,
        };
        if self.has_looked.swap(false, Relaxed) && !self.outcome.is_void {
            let mut session = self.request.store.session(Access::Read).await?;
            let listings = session
                .splits()
                .listings(&self.request.new_run.pipeline)
                .await?;
            self.outcome.is_void = listings != self.listings;
        }
        if !self.outcome.is_void {
            ended?;
            self.announce();
        }
        Ok(std::mem::take(&mut self.outcome))
    }

    pub(super) async fn save(&mut self, is_last: bool) -> Result<(), BoxError> {
        let replaces = self.request.effect == Effect::Replaces;
        if let Some(unfit) = self.unfit.take() {
            return Err(unfit);
        } else if replaces && self.outcome.again.is_some() {
            return Err(
                "an input that is watched has no end, at which a table could be replaced; \
                        use `upsert`, or run the pipeline once for each new input"
                    .into(),
            );
        } else if self.outcome.is_void {
            return Err(Void.into());
        }
        self.drop_known_adds().await?;
        let Outcome {
            refusals, again, ..
        } = &self.outcome;
        self.changes.listed = is_last && refusals.is_empty() && again.is_none();
        let changes = &self.changes;
        let is_needed = match &self.run {
            _ if !changes.splits.is_empty() => true,
            _ if !is_last => false,
            None => refusals.is_empty() || again.is_some(),
            Some(run) => {
                changes.takes_key || (!run.state.is_over() && run.listed != changes.listed)
            }
        };
        if !is_needed {
            return Ok(());
        }
        let has_work = |change: &Change| match change {
            Change::Add(split) | Change::Update(.., split) => !split.ended,
            Change::Remove(..) => false,
        };
        let has_finished = self
            .run
            .as_ref()
            .is_some_and(|run| run.finished_at.is_some());
        self.outcome.must_restart = replaces && has_finished && changes.splits.iter().any(has_work);
        let mut saved = None;
        if !self.outcome.must_restart {
            let (request, run) = (&self.request, self.run.as_ref().map(|run| run.id));
            let mut session = request.store.session(Access::Write).await?;
            saved = session
                .splits()
                .save_listing(&request.new_run, self.listings, run, changes)
                .await?;
        }
        self.outcome.is_void = saved.is_none();
        self.run = Some(saved.ok_or(Void)?);
        self.listings += 1;
        self.changes = Changes::default();
        self.announce();
        Ok(())
    }

    /// A source that adds the same splits each time then writes nothing.
    async fn drop_known_adds(&mut self) -> Result<(), BoxError> {
        let name = |change: &Change| match change {
            Change::Add(split) => Some(split.name.clone()),
            _ => None,
        };
        let names: Option<Vec<_>> = self.changes.splits.iter().map(name).collect();
        if let (Some(run), Some(names)) = (&self.run, names) {
            let known = self.find(Lookup::Name(run.id), &names).await?;
            let known: HashSet<_> = known.into_iter().map(|split| split.name).collect();
            let mut names = names.iter();
            let is_new = |_: &Change| names.next().is_some_and(|name| !known.contains(name));
            self.changes.splits.retain(is_new);
        }
        Ok(())
    }

    fn announce(&self) {
        if let Some(run) = &self.run {
            self.request.announce(run.id);
        }
    }

    /// How many listings had been saved when it last saved or began.
    pub(crate) fn listings(&self) -> i64 {
        self.listings
    }
}

pub(crate) fn encode_position(position: &impl Serialize) -> Result<String, BoxError> {
    let json = serde_json::to_string(position);
    let json = json.map_err(|error| format!("a position cannot be stored as JSON: {error}"))?;
    Ok(checksum::append_text(&json))
}

/// The outer error says that it is damaged, and the inner one that it has another type.
pub(crate) fn decode_position<P: DeserializeOwned>(
    split: &SplitRow,
) -> Result<Result<P, String>, BoxError> {
    let what = || {
        let name = split.file.as_ref().or(split.location.as_ref());
        format!(
            "the stored position of run {} in {}",
            split.run,
            name.map_or_else(|| format!("split {:?}", split.name), String::clone)
        )
    };
    let Some(checksummed) = &split.position else {
        return Ok(Err(format!("{} is missing", what())));
    };
    let json = checksum::verify_text(checksummed).ok_or_else(|| {
        format!(
            "{} is damaged, so it is not known what has been read; restore it in `braidway_split` \
             from a backup and run again, or remove what was loaded and delete that run",
            what()
        )
    })?;
    let unfit = |error| format!("{} is not one of this source: {error}", what());
    Ok(serde_json::from_str(json).map_err(unfit))
}

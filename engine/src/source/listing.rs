//! One listing of the splits of a pipeline's sources, each in its turn, against the pipeline's ledger.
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
use tokio::sync::watch;

use super::effect::Effect;
use super::skipped::Skipped;
use crate::BoxError;

/// The most splits that one statement looks up.
pub(super) const PAGE: usize = 1000;

/// What the rest of a pipeline makes of one source's items.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub(crate) effect: Effect,
    pub(crate) needs_order: bool,
}

/// The call for which sources are listed.
pub(crate) struct Request {
    pub(crate) store: Store,
    pub(crate) new_run: NewRun,
    /// That of each source.
    pub(crate) roles: Vec<Role>,
    /// How the input's name ends: with the names of the joined sources, if there are any.
    pub(crate) joined: String,
    /// Whether a run has keyed state, which a new one would lack.
    pub(crate) has_state: bool,
    pub(crate) worker: WorkerId,
    /// Told of the run once that has splits to work on.
    pub(crate) found: watch::Sender<Option<RunId>>,
}

impl Request {
    /// If one source is read for that, all are.
    fn replaces(&self) -> bool {
        self.roles[0].effect == Effect::Replaces
    }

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
    /// The source whose turn it is.
    pub(super) source: u32,
    /// Whether that is a joined one, of which the run has no split yet.
    is_new: bool,
    /// What each source said when it last had its turn.
    notes: Vec<Option<Notes>>,
    is_void: bool,
    must_restart: bool,
}

/// What one source says beside its splits.
#[derive(Clone, Default)]
pub(super) struct Notes {
    pub(super) refusals: Vec<String>,
    pub(super) skipped: Vec<Skipped>,
    /// How long it is until its next turn, if it is watched.
    pub(super) again: Option<Duration>,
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
    /// Those from which the refusals come.
    pub(crate) refusing: Vec<u32>,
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
            Some(run) if request.replaces() && run.state.is_over() => {
                session.runs().is_outdated(run.id).await?
            }
            _ => false,
        };
        let mut listing = Self {
            notes: vec![None; request.roles.len()],
            request,
            listings,
            run,
            has_looked: AtomicBool::new(true),
            changes: Changes::default(),
            unfit: None,
            source: 0,
            is_new: false,
            is_void: false,
            must_restart: false,
        };
        if must_restart || is_outdated {
            listing.restart();
        }
        Ok(listing)
    }

    /// Gives a source its turn. Returns `false` if it needs none in this round.
    pub(crate) async fn turn_to(&mut self, source: u32) -> Result<bool, BoxError> {
        let notes = &mut self.notes[source as usize];
        if self.is_void
            || notes
                .as_ref()
                .is_some_and(|it| it.again != Some(Duration::ZERO))
        {
            return Ok(false);
        }
        (*notes, self.source) = (Some(Notes::default()), source);
        self.is_new = match &self.run {
            Some(run) if source > 0 && self.request.replaces() => {
                !self
                    .session()
                    .await?
                    .splits()
                    .has_listed(run.id, source)
                    .await?
            }
            _ => false,
        };
        Ok(true)
    }

    pub(super) fn role(&self) -> Role {
        self.request.roles[self.source as usize]
    }

    pub(super) fn notes(&mut self) -> &mut Notes {
        self.notes[self.source as usize].get_or_insert_default()
    }

    fn outcome(&self) -> Outcome {
        let mut all = Outcome {
            is_void: self.is_void,
            must_restart: self.must_restart,
            ..Outcome::default()
        };
        for (source, notes) in (0..).zip(self.notes.iter().flatten()) {
            all.refusals.extend_from_slice(&notes.refusals);
            all.refusing
                .extend((!notes.refusals.is_empty()).then_some(source));
            all.skipped.extend_from_slice(&notes.skipped);
            all.watched.extend(notes.again.map(|_| source));
            all.again = all.again.into_iter().chain(notes.again).min();
        }
        all
    }

    pub(super) async fn session(&self) -> Result<Session<'static>, BoxError> {
        self.has_looked.store(true, Relaxed);
        Ok(self.request.store.session(Access::Read).await?)
    }

    pub(super) fn restart(&mut self) {
        let (request, replaces) = (&self.request, self.request.replaces());
        let is_free = |run: &mut RunRow| {
            run.state.is_over() && !request.new_run.is_named && !request.has_state
        };
        if !self.is_new && self.run.take_if(|run| replaces || is_free(run)).is_some() {
            self.changes.cancels = replaces;
            // The sources before this one have been listed for the run that is left.
            if self.source > 0 {
                (self.is_void, self.must_restart) = (true, true);
            }
        }
    }

    pub(super) async fn resume(&mut self, run: RunId) -> Result<(), BoxError> {
        let request = self.request.clone();
        let stays = |own: &RunRow| own.id == run || request.has_state;
        if request.new_run.is_named || self.source > 0 || self.run.as_ref().is_some_and(stays) {
            return Ok(());
        }
        let run = self.session().await?.runs().run(run).await?;
        // Otherwise its joined sources' positions are in other inputs.
        if run
            .as_ref()
            .is_none_or(|run| run.input_name.ends_with(&request.joined))
        {
            (self.run, self.changes.takes_key) = (run, true);
        }
        Ok(())
    }

    pub(super) async fn find(
        &self,
        by: Lookup<'_>,
        among: (u32, Option<RunId>),
        keys: &[String],
    ) -> Result<Vec<SplitRow>, BoxError> {
        let mut rows = Vec::new();
        for keys in keys.chunks(PAGE) {
            rows.extend(
                self.session()
                    .await?
                    .splits()
                    .find_splits(by, among, keys)
                    .await?,
            );
        }
        rows.sort_unstable_by_key(|row| row.id);
        Ok(rows)
    }

    /// Ends a round for which the sources have returned `listed`. The next one, after the outcome's pause,
    /// costs no call if they find nothing to look up.
    pub(crate) async fn end(&mut self, listed: Result<(), BoxError>) -> Result<Outcome, BoxError> {
        let ended = match listed {
            Ok(()) => self.save(true).await,
            failed => failed,
        };
        if self.has_looked.swap(false, Relaxed) && !self.is_void {
            let mut session = self.request.store.session(Access::Read).await?;
            let listings = session
                .splits()
                .listings(&self.request.new_run.pipeline)
                .await?;
            self.is_void = listings != self.listings;
        }
        if !self.is_void {
            ended?;
            self.announce();
        }
        let outcome = self.outcome();
        for pause in self.notes.iter_mut().flatten().flat_map(|it| &mut it.again) {
            *pause -= outcome.again.unwrap_or_default();
        }
        Ok(outcome)
    }

    pub(super) async fn save(&mut self, is_last: bool) -> Result<(), BoxError> {
        let replaces = self.request.replaces();
        let notes = || self.notes.iter().flatten();
        let is_watched = notes().any(|it| it.again.is_some());
        let has_refusals = notes().any(|it| !it.refusals.is_empty());
        if let Some(unfit) = self.unfit.take() {
            return Err(unfit);
        } else if replaces && is_watched {
            return Err(
                "an input that is watched has no end, at which a table could be replaced; \
                        use `upsert`, or run the pipeline once for each new input"
                    .into(),
            );
        } else if self.is_void {
            return Err(Void.into());
        }
        self.drop_known_adds().await?;
        self.changes.listed = is_last && !has_refusals && !is_watched;
        let changes = &self.changes;
        let is_needed = match &self.run {
            _ if !changes.splits.is_empty() => true,
            _ if !is_last => false,
            None => !has_refusals || is_watched,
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
        self.must_restart = replaces && has_finished && changes.splits.iter().any(has_work);
        let mut saved = None;
        if !self.must_restart {
            let (request, run) = (&self.request, self.run.as_ref().map(|run| run.id));
            let mut session = request.store.session(Access::Write).await?;
            saved = session
                .splits()
                .save_listing(&request.new_run, self.listings, run, changes)
                .await?;
        }
        self.is_void = saved.is_none();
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
            let mut known = HashSet::new();
            for source in 0..self.request.roles.len() as u32 {
                let is_its =
                    |change: &Change| matches!(change, Change::Add(it) if it.source == source);
                if self.changes.splits.iter().any(is_its) {
                    let rows = self
                        .find(Lookup::Name(run.id), (source, None), &names)
                        .await?;
                    known.extend(rows.into_iter().map(|split| split.name));
                }
            }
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

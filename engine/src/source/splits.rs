//! What a source sees of a listing.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use braidway_store::{Change, Lookup, NewSplit, RunId, RunState, SplitRow};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::effect::Effect;
use super::listing::{Listing, PAGE, Request};
use super::skipped::{InputFile, Skipped};
use super::stored::{decode_position, encode_position, split_id, split_name};
use super::{Known, Split};
use crate::BoxError;

/// A listing of a source's splits, from [`Source::splits`](super::Source::splits).
///
/// Most sources only [add](Self::add). One whose input changes between calls also looks at the
/// pipeline's *ledger*: the splits of all its runs, with their positions. Changes take effect
/// together, at [`Self::save`] or when the listing ends.
///
/// A source sees only its own splits. One on the right side of a join sees only those of the present
/// run, so a new run reads it again.
pub struct Splits<P> {
    pub(crate) listing: Listing,
    pub(crate) position: PhantomData<fn(P) -> P>,
}

impl<P: Serialize + DeserializeOwned> Splits<P> {
    /// Adds a split to the run, unless that has one with its id.
    pub fn add(&mut self, split: Split<P>) {
        if let Some(split) = self.encode(split) {
            self.listing.changes.splits.push(Change::Add(split));
        }
    }

    /// Replaces one of the run's splits, which keeps its id. If it had ended and now has not, it
    /// follows all those that have been listed so far.
    ///
    /// A reader that works on it starts over, and the listing does if that reader has moved it.
    pub fn update(&mut self, known: &Known<P>, split: Split<P>) {
        if self.run() != Some(known.run) {
            let problem = format!(
                "split {:?} is of run {}, and only this run's can be updated",
                known.id, known.run
            );
            self.listing.unfit = Some(problem.into());
        } else if let Some(split) = self.encode(split) {
            let change = Change::Update(known.row, known.version, split);
            self.listing.changes.splits.push(change);
        }
    }

    /// Takes a split of any run out of the ledger. If it was [`Known::all_rejected`], its rejects go
    /// too, and leave their run's account.
    pub fn remove(&mut self, known: &Known<P>) {
        let change = Change::Remove(known.row, known.version);
        self.listing.changes.splits.push(change);
    }

    /// Fails the call with this reason, once all else of this source has been read.
    pub fn refuse(&mut self, reason: impl fmt::Display) {
        self.listing.notes().refusals.push(reason.to_string());
    }

    /// Whether a sink needs order. If so, whatever would follow a split that has been
    /// [refused](Self::refuse) is to be left for a later call.
    pub fn needs_order(&self) -> bool {
        self.listing.role().needs_order
    }

    /// Reports a file as left out, since another run has loaded it.
    pub fn skip(&mut self, file: InputFile, loaded_by: RunId) {
        let skipped = Skipped { file, loaded_by };
        self.listing.notes().skipped.push(skipped);
    }

    /// Says that more splits may appear, so the run does not finish, and is listed again after `pause`.
    pub fn again_after(&mut self, pause: Duration) {
        self.listing.notes().again = Some(pause);
    }

    /// Stores the changes so far, so that their splits are read while the listing goes on. A source
    /// with thousands of splits calls this now and then.
    pub async fn save(&mut self) -> Result<(), BoxError> {
        self.listing.save(false).await
    }

    /// The run's splits that have one of these ids.
    pub async fn with_ids(&self, ids: &[String]) -> Result<Vec<Known<P>>, BoxError> {
        match self.run() {
            Some(run) => self.of_run(run, ids).await,
            None => Ok(Vec::new()),
        }
    }

    /// The splits of another run that have one of these ids.
    pub(super) async fn of_run(
        &self,
        run: RunId,
        ids: &[String],
    ) -> Result<Vec<Known<P>>, BoxError> {
        let name = |id: &String| split_name(self.listing.source, id.clone());
        self.find(
            Lookup::Name(run),
            None,
            &Vec::from_iter(ids.iter().map(name)),
        )
        .await
    }

    /// The pipeline's splits that have one of these [locations](Split::location).
    pub async fn at(&self, locations: &[String]) -> Result<Vec<Known<P>>, BoxError> {
        let pipeline = &self.listing.request.new_run.pipeline;
        self.find_in_ledger(Lookup::Location(pipeline), locations)
            .await
    }

    /// The same in every run, even for a joined source. That is for an input which cannot be read again.
    pub(super) async fn in_any_run_at(
        &self,
        locations: &[String],
    ) -> Result<Vec<Known<P>>, BoxError> {
        let pipeline = &self.listing.request.new_run.pipeline;
        self.find(Lookup::Location(pipeline), None, locations).await
    }

    /// The pipeline's splits that have one of these [fingerprints](Split::fingerprint).
    pub async fn holding(&self, fingerprints: &[String]) -> Result<Vec<Known<P>>, BoxError> {
        let pipeline = &self.listing.request.new_run.pipeline;
        self.find_in_ledger(Lookup::Fingerprint(pipeline), fingerprints)
            .await
    }

    /// The next 1,000 of the run's splits that have not ended, in the order in which they were added.
    pub async fn unfinished(&self, after: Option<&Known<P>>) -> Result<Vec<Known<P>>, BoxError> {
        let Some(run) = self.run() else {
            return Ok(Vec::new());
        };
        let after = after.map_or(0, |known| known.row);
        let mut session = self.listing.session().await?;
        let rows = session
            .splits()
            .open_splits(run, self.listing.source, after, PAGE)
            .await?;
        rows.into_iter().map(|row| self.decode(row)).collect()
    }

    /// The run's splits that are [`Known::all_rejected`], unless the run has finished since.
    pub async fn all_rejected(&self) -> Result<Vec<Known<P>>, BoxError> {
        // No index serves this, and most listings are of a run that has finished.
        let run = self.listing.run.as_ref();
        let Some(run) = run.filter(|run| run.state != RunState::Finished) else {
            return Ok(Vec::new());
        };
        let mut session = self.listing.session().await?;
        let rows = session
            .splits()
            .all_rejected_splits(run.id, self.listing.source)
            .await?;
        rows.into_iter().map(|row| self.decode(row)).collect()
    }

    /// Whether another call reads this run now, and has not failed to open any of these splits. It
    /// may be able to read them where this one cannot.
    pub async fn is_shared(&self, splits: &[&Known<P>]) -> Result<bool, BoxError> {
        let Some(run) = self.run() else {
            return Ok(false);
        };
        let Request { store, worker, .. } = &*self.listing.request;
        let rows = Vec::from_iter(splits.iter().map(|known| known.row));
        let mut session = self.listing.session().await?;
        let readers = session.runs().other_readers(run, *worker, &rows).await?;
        Ok(readers.iter().any(|it| !store.locks().is_released(it)))
    }

    /// Whether the run's last call failed with this reason, among any others. A refusal that is to be
    /// made once is repeated until then, since a call may be killed before it fails.
    pub fn has_reported(&self, reason: &str) -> bool {
        let state = self.listing.run.as_ref().map(|run| &run.state);
        matches!(state, Some(RunState::Failed(reasons)) if reasons.contains(reason))
    }

    /// The run that is being listed, unless this listing is to begin it.
    pub fn run(&self) -> Option<RunId> {
        self.listing.run.as_ref().map(|run| run.id)
    }

    /// What the pipeline's sinks, together, make of a record that is read twice.
    pub fn effect(&self) -> Effect {
        self.listing.role().effect
    }

    /// Says, before any change, that this name now stands for another input. That gets a new run if
    /// the present one is over, the user has not [named](crate::pipeline::Run::run_key) it, and the
    /// pipeline has no keyed stage, whose state it would lose. Under [`Effect::Replaces`] it always does,
    /// and an unfinished run is cancelled. [`Self::run`] tells which has happened.
    pub fn restart(&mut self) {
        self.listing.restart();
    }

    /// Says, before any change, that this input is that of `run` under another name. The listing goes
    /// on with that run, unless the user has named one, the present one has keyed state, or the two
    /// have different joined sources. A joined source never chooses the run.
    pub async fn resume(&mut self, run: RunId) -> Result<(), BoxError> {
        self.listing.resume(run).await
    }

    async fn find_in_ledger(
        &self,
        by: Lookup<'_>,
        keys: &[String],
    ) -> Result<Vec<Known<P>>, BoxError> {
        match (self.listing.source, self.run()) {
            (0, _) => self.find(by, None, keys).await,
            (_, None) => Ok(Vec::new()),
            (_, run) => self.find(by, run, keys).await,
        }
    }

    async fn find(
        &self,
        by: Lookup<'_>,
        only: Option<RunId>,
        keys: &[String],
    ) -> Result<Vec<Known<P>>, BoxError> {
        let rows = self
            .listing
            .find(by, (self.listing.source, only), keys)
            .await?;
        rows.into_iter().map(|row| self.decode(row)).collect()
    }

    fn decode(&self, row: SplitRow) -> Result<Known<P>, BoxError> {
        Ok(Known {
            position: decode_position(&row)?.ok(),
            id: split_id(&row.name).to_owned(),
            run: row.run,
            file: row.file,
            location: row.location,
            fingerprint: row.fingerprint,
            read: row.read,
            ended: row.ended,
            cancelled: row.cancelled,
            all_rejected: row.all_rejected,
            row: row.id,
            version: row.version,
        })
    }

    fn encode(&mut self, split: Split<P>) -> Option<NewSplit> {
        let listing = &mut self.listing;
        let position = encode_position(&split.position);
        let position = position.map_err(|error| listing.unfit = Some(error)).ok()?;
        Some(NewSplit {
            source: listing.source,
            name: split_name(listing.source, split.id),
            part_of: split.part_of.map(|id| split_name(listing.source, id)),
            file: split.file,
            location: split.location,
            fingerprint: split.fingerprint,
            position,
            remaining: split.size,
            in_sequence: split.in_sequence,
            whole_file: split.whole_file,
            endless: split.endless,
            ended: split.ended,
        })
    }
}

impl<P> fmt::Debug for Splits<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Splits").finish_non_exhaustive()
    }
}

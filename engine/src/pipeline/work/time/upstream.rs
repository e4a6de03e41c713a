//! What is still to come from the parts before a keyed stage.

use std::sync::Arc;

use braidway_store::{OpenSplit, RunStatus};

use crate::pipeline::plan::{Plan, Start};
use crate::pipeline::work::listing::Lister;
use crate::source::Outcome;

pub(super) struct Upstream<'a> {
    plan: &'a Plan,
    status: &'a RunStatus,
    /// What the call's listing has found, if it reads: `None` until that has ended once.
    listing: Option<Option<Arc<Outcome>>>,
    splits: Vec<OpenSplit>,
}

impl<'a> Upstream<'a> {
    /// What a listing saves must be in `splits` by the time that it says so, so they are read after this.
    pub(super) fn new(plan: &'a Plan, lister: Option<&Lister>, status: &'a RunStatus) -> Self {
        Self {
            plan,
            status,
            listing: lister.map(Lister::outcome),
            splits: Vec::new(),
        }
    }

    pub(super) fn with(self, splits: Vec<OpenSplit>) -> Self {
        Self { splits, ..self }
    }

    pub(super) fn as_of(self, status: &'a RunStatus) -> Self {
        Self { status, ..self }
    }

    /// The number of the source that begins a segment, if one does.
    pub(super) fn source(&self, segment: u32) -> Option<u32> {
        let place = self.plan.sources().position(|(its, _)| its == segment);
        place.map(|place| place as u32)
    }

    pub(super) fn splits(&self, source: u32) -> impl Iterator<Item = &OpenSplit> {
        self.splits.iter().filter(move |it| it.source == source)
    }

    /// Whether all the splits are known that there are for now. A file that is refused is yet to come.
    pub(super) fn is_listed(&self) -> bool {
        match &self.listing {
            None => self.status.run.listed,
            Some(None) => false,
            Some(Some(it)) => {
                it.refusals.is_empty() && (self.status.run.listed || it.again.is_some())
            }
        }
    }

    pub(super) fn is_watched(&self, source: u32) -> bool {
        matches!(&self.listing, Some(Some(outcome)) if outcome.watched.contains(&source))
    }

    fn sources(&self, segment: u32) -> impl Iterator<Item = u32> {
        let segments = self.plan.upstream(segment).into_iter();
        segments.filter_map(|segment| self.source(segment))
    }

    /// Whether the items of a segment come from any source that is known to have no end.
    pub(super) fn is_endless(&self, segment: u32) -> bool {
        (self.sources(segment))
            .any(|source| self.is_watched(source) || self.splits(source).any(|it| it.endless))
    }

    /// Whether nothing more will come out of a segment.
    pub(super) fn has_ended(&self, segment: u32) -> bool {
        let stage = self.status.stages.get(self.plan.start(segment));
        self.is_drained(segment) && stage.is_none_or(|stage| !stage.is_open)
    }

    /// Whether nothing waits for a segment, and nothing more will come to it.
    pub(super) fn is_drained(&self, segment: u32) -> bool {
        let is_empty = match (&self.plan.segment(segment).start, self.source(segment)) {
            (_, Some(source)) => {
                self.is_listed() && !self.is_watched(source) && self.splits(source).next().is_none()
            }
            (Start::Edge(_), _) => !self.status.edges.contains_key(&segment),
            _ => (self.status.stages.get(self.plan.start(segment)))
                .is_some_and(|stage| stage.backlog().items == 0),
        };
        let mut feeders = self.plan.feeders(segment).into_iter();
        is_empty && !self.status.has_retries && feeders.all(|feeder| self.has_ended(feeder))
    }
}

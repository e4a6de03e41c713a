//! The input that a commit uses up. That write is its fence: a worker that has lost the input to
//! another changes no row with it, and rolls back.

use braidway_store::{Access, CellWrites, KeyGroup, Move, Session, ShuffleRow, Tally, WorkerId};

use crate::Error;
use crate::pipeline::context::Context;
use crate::pipeline::read::Release;

pub(in crate::pipeline) enum Fence {
    Splits {
        moves: Vec<Move>,
        /// What the splits that move then have.
        version: i64,
        releases: Vec<(i64, Release)>,
        /// How much of the input's size they move by.
        progress: i64,
    },
    Chunks {
        ids: Vec<i64>,
        items: u64,
    },
    Groups {
        /// The row of their stage.
        stage: i64,
        /// The number of each, the version that it must have, and what becomes of its cells.
        groups: Vec<(u8, i64, CellWrites)>,
        /// What they then have.
        version: i64,
        /// The rows of items that they have taken.
        rows: Vec<ShuffleRow>,
        items: u64,
    },
    Rejects {
        ids: Vec<i64>,
        /// The part that had rejected each.
        stages: Vec<String>,
        /// The latest revision at which one of them was marked.
        marked: i64,
        overwrite: bool,
    },
}

impl Fence {
    /// Writes the state that the input has changed. That may be much, so it does not wait for the run's lock.
    pub(super) async fn write(&self, session: &mut Session<'_>) -> Result<(), Error> {
        if let Self::Groups { stage, groups, .. } = self {
            for (number, _, writes) in groups {
                let (stage, number) = (*stage, *number);
                let group = KeyGroup { stage, number };
                session.stages().write_cells(group, writes).await?;
            }
        }
        Ok(())
    }

    /// Returns whether the input was still the worker's. The run's lock must have been taken.
    pub(super) async fn apply(
        &self,
        session: &mut Session<'_>,
        worker: WorkerId,
    ) -> Result<bool, Error> {
        Ok(match self {
            Self::Splits {
                moves,
                version,
                releases,
                ..
            } => {
                let moved = moves.is_empty()
                    || session
                        .splits()
                        .move_splits(worker, moves, *version)
                        .await?;
                for (split, release) in releases {
                    match release {
                        Release::Yield => session.splits().yield_split(*split, worker).await?,
                        Release::Decline(why) => {
                            session
                                .splits()
                                .decline_split(*split, worker, why.as_deref())
                                .await?
                        }
                    }
                }
                moved
            }
            Self::Chunks { ids, .. } => session.chunks().consume(worker, ids).await?,
            Self::Groups {
                stage,
                groups,
                version,
                rows,
                ..
            } => {
                let groups = Vec::from_iter(groups.iter().map(|group| (group.0, group.1)));
                let stages = session.stages();
                stages
                    .move_groups(worker, *stage, &groups, *version)
                    .await?
                    && session.stages().take_shuffled(*stage, rows).await?
            }
            Self::Rejects { ids, marked, .. } => {
                session.rejects().remove_rejects(ids, *marked).await?
            }
        })
    }

    /// Whether a try that seemed to fail has committed, as far as that matters for what comes next.
    pub(super) async fn has_committed(&self, context: &Context) -> Result<bool, Error> {
        let mut session = context.session(Access::Read).await?;
        Ok(match self {
            Self::Splits { moves, version, .. } => {
                let splits = Vec::from_iter(moves.iter().map(|moved| moved.split));
                let versions = session.splits().split_versions(&splits).await?;
                versions.iter().any(|(_, stored)| stored == version)
            }
            Self::Chunks { ids, .. } => session.chunks().count_chunks(ids).await? == 0,
            Self::Groups { stage, version, .. } => {
                session.stages().has_version(*stage, *version).await?
            }
            Self::Rejects { .. } => false,
        })
    }

    /// What using the input up takes out of the run's counts.
    pub(super) fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        match self {
            Self::Splits {
                moves, progress, ..
            } => {
                tally.account.read = moves.iter().map(|moved| moved.read).sum();
                tally.progress = *progress;
            }
            Self::Chunks { items, .. } | Self::Groups { items, .. } => tally.consumed = *items,
            Self::Rejects { stages, .. } => {
                tally.retried = stages.len() as u64;
                for stage in stages {
                    tally.counts.rejected.add(stage, -1);
                }
            }
        }
        tally
    }

    pub(in crate::pipeline) fn may_be_stale(&self) -> bool {
        matches!(
            self,
            Self::Rejects {
                overwrite: false,
                ..
            }
        )
    }
}

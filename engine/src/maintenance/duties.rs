//! The upkeep that an engine does with its settings as leader.

use std::sync::Arc;

use braidway_actors::{Candidacy, Duties};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::Maintenance;
use crate::Engine;
use crate::job::Workers;
use crate::periodic::{PeriodicJobs, enqueue};

impl Engine {
    /// How a start of this engine stands for leader, unless it is never to lead.
    pub(crate) fn candidacy(&self, periodic: &PeriodicJobs) -> Option<Candidacy> {
        let settings: &Maintenance = self.part();
        settings.leads.then(|| Candidacy {
            elect_interval: settings.elect_interval,
            rescue_interval: settings.rescue_interval,
            rescue_age: settings.rescue_age(self.part()),
            cleanings: settings.cleanings(),
            indexes: settings.indexes.clone(),
            reindex_timeout: settings.reindex_timeout,
            duties: Arc::new(Leader {
                engine: self.clone(),
                periodic: periodic.clone(),
            }),
        })
    }
}

/// An engine, as its leader's services see it.
struct Leader {
    engine: Engine,
    periodic: PeriodicJobs,
}

impl Duties for Leader {
    fn lead(&self, ended: CancellationToken) -> BoxFuture<'_, ()> {
        enqueue(&self.engine, &self.periodic, ended).boxed()
    }

    fn knows(&self, kind: &str) -> bool {
        self.engine.part::<Workers>().has(kind)
    }

    fn next_reindex(&self, time: Timestamp) -> Option<Timestamp> {
        self.engine
            .part::<Maintenance>()
            .reindex_schedule
            .next(time)
    }
}

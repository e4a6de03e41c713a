//! The items that a commit hands on to a durable edge, and to keyed stages.

use std::collections::BTreeMap;

use braidway_store::Session;
use jiff::Timestamp;

use super::Commit;
use crate::Error;
use crate::pipeline::keyed::{Shuffled, rows};

impl Commit<'_> {
    fn shuffled(&self, stage: &str) -> Vec<&Shuffled> {
        let all = self.outputs.iter().flat_map(|output| &output.shuffled);
        all.filter(|chunk| chunk.stage == stage).collect()
    }

    pub(super) async fn hand_on(&self, session: &mut Session<'_>) -> Result<(), Error> {
        let run = self.context.run;
        for output in self.outputs {
            let next = self.plan.segment(self.segment).next;
            if let Some((payload, next)) = output.payload.as_ref().zip(next) {
                let chunks = session.chunks();
                (chunks.enqueue(run, next, payload.items, &payload.bytes)).await?;
            }
        }
        for (segment, _) in self.plan.keyed() {
            let stage = self.plan.start(segment);
            let rows = rows(&self.shuffled(stage));
            session.stages().shuffle(run, stage, rows).await?;
        }
        Ok(())
    }

    /// Moves the clocks of the splits whose items reach keyed stages. The run's lock must have been taken.
    pub(super) async fn move_clocks(
        &self,
        session: &mut Session<'_>,
        now: Timestamp,
    ) -> Result<(), Error> {
        let run = self.context.run;
        for (segment, keyed) in self.plan.keyed() {
            let (stage, mut arrivals) = (self.plan.start(segment), Vec::new());
            for chunk in self.shuffled(stage) {
                arrivals.extend(&chunk.arrivals);
            }
            let Some(timing) = keyed.timing().filter(|_| !arrivals.is_empty()) else {
                continue;
            };
            let mut splits = Vec::from_iter(arrivals.iter().map(|it| it.split));
            splits.sort_unstable();
            splits.dedup();
            let stored = session.stages().clocks(run, stage, &splits, false).await?;
            let stored = BTreeMap::from_iter(stored.iter().map(|it| ((it.input, it.split), *it)));
            let mut moved = BTreeMap::new();
            for arrivals in arrivals {
                let which = (arrivals.input, arrivals.split);
                let before = stored.get(&which).copied().unwrap_or_default();
                let clock = moved.entry(which).or_insert(before);
                arrivals.advance(timing, clock, now.as_millisecond());
            }
            let moved = Vec::from_iter(moved.into_values());
            session.stages().save_clocks(run, stage, &moved).await?;
        }
        Ok(())
    }
}

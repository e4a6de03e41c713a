//! Stopping a run in which some stage or sink has begun to reject nearly everything.
//!
//! Each part is judged by what entered it, so neither a branch's copies nor the items that loaded
//! earlier hide a part that is broken.

use std::collections::BTreeMap;

use braidway_store::RunRow;
use parking_lot::Mutex;

use super::Reject;
use super::segment::Output;
use super::writing::Refused;
use crate::Error;

/// A streak with fewer rejects than this never stops a run.
const FEW: u64 = 1000;

#[derive(Clone, Copy, Default)]
struct Tally {
    entered: u64,
    rejected: u64,
}

/// For each part, this process's latest chunks that together reject more than the limit.
#[derive(Default)]
pub(super) struct Streaks(Mutex<BTreeMap<String, Tally>>);

/// What one part did with one chunk.
pub(super) struct Verdict<'a> {
    part: &'a str,
    tally: Tally,
    example: Option<&'a Reject>,
}

/// The verdicts of a commit, chunk by chunk, so that its good chunks do not hide its bad ones.
/// Retried rejects are left out: they were picked for having failed.
pub(super) fn verdicts<'a>(outputs: &'a [Output], refused: &'a Refused) -> Vec<Verdict<'a>> {
    let (mut verdicts, mut batches) = (Vec::new(), 0..0);
    for output in outputs {
        batches = batches.end..batches.end + output.batches.len();
        if output.is_retry() {
            continue;
        }
        let late = refused.range((batches.start, 0)..(batches.end, 0));
        let rejects = output.rejects.iter().chain(late.map(|(_, reject)| reject));
        for (part, entered) in &output.entered {
            let mut own = rejects.clone().filter(|reject| reject.stage == *part);
            let (entered, rejected) = (*entered, own.clone().count() as u64);
            verdicts.push(Verdict {
                part,
                tally: Tally { entered, rejected },
                example: own.next(),
            });
        }
    }
    verdicts
}

impl Verdict<'_> {
    /// Extends the streak of its part, or ends it, and returns what it then is.
    fn extend(&self, streaks: &mut BTreeMap<String, Tally>, limit: f64) -> Tally {
        let streak = streaks.entry(self.part.to_owned()).or_default();
        streak.entered += self.tally.entered;
        streak.rejected += self.tally.rejected;
        if streak.rejected as f64 <= limit * streak.entered as f64 {
            *streak = Tally::default();
        }
        *streak
    }
}

impl Streaks {
    /// Refuses a commit that would make a streak too long.
    ///
    /// The commit is then rolled back. So once the cause is put right, its items load like any others.
    pub(super) fn check(&self, run: &RunRow, verdicts: &[Verdict<'_>]) -> Result<(), Error> {
        let mut streaks = self.0.lock().clone();
        for verdict in verdicts {
            let Tally { entered, rejected } = verdict.extend(&mut streaks, run.reject_limit);
            if rejected >= FEW
                && let Some(Reject {
                    stage,
                    file,
                    line,
                    reason,
                    ..
                }) = verdict.example
            {
                let file = file.as_deref().unwrap_or("the input");
                return Err(Error::run(
                    &run.pipeline,
                    format!(
                        "it would have rejected {rejected} of the last {entered} items, such as \
                         line {line} of {file}, at `{stage}`: {reason}; put that right or raise \
                         `reject_limit`, and run again to resume"
                    ),
                ));
            }
        }
        Ok(())
    }

    /// Adds a commit that has been made.
    pub(super) fn add(&self, run: &RunRow, verdicts: &[Verdict<'_>]) {
        let mut streaks = self.0.lock();
        for verdict in verdicts {
            verdict.extend(&mut streaks, run.reject_limit);
        }
    }
}

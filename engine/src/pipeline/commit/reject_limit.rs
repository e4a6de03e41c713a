//! Stopping a run that has too many rejects, or in which some part rejects nearly everything.
//!
//! Each part is judged by what entered it, so neither a branch's copies nor the items that loaded
//! earlier hide a part that is broken.

use std::collections::BTreeMap;

use braidway_store::{Reject, RunRow};
use parking_lot::Mutex;

use super::Output;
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
pub(in crate::pipeline) struct Streaks(Mutex<BTreeMap<String, Tally>>);

/// What one part did with one chunk.
pub(super) struct Verdict<'a> {
    part: &'a str,
    tally: Tally,
    example: Option<&'a Reject>,
}

/// The verdicts of a commit, chunk by chunk, so that its good chunks do not hide its bad ones.
/// Retried rejects are left out: they were picked for having failed.
pub(super) fn verdicts<'a>(outputs: &'a [Output], refused: &'a Refused) -> Vec<Verdict<'a>> {
    let (mut verdicts, mut pieces) = (Vec::new(), 0..0);
    for output in outputs {
        pieces = pieces.end..pieces.end + output.pieces.len();
        if output.ledger.is_retry() {
            continue;
        }
        let late = refused.range((pieces.start, 0)..(pieces.end, 0));
        let rejects = output
            .ledger
            .rejects
            .iter()
            .chain(late.map(|(_, reject)| reject));
        for (part, entered) in &output.ledger.entered {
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
    /// Refuses a commit that would make a streak too long, or that adds more `rejects` than it has
    /// `retried` to a run that then has too many.
    ///
    /// The commit is then rolled back. So once the cause is put right, its items load like any others.
    pub(super) fn check(
        &self,
        run: &RunRow,
        verdicts: &[Verdict<'_>],
        retried: u64,
        rejects: &[&Reject],
    ) -> Result<(), Error> {
        let stop = |how_many: String, example: &Reject, setting: &str| {
            let Reject {
                stage,
                line,
                reason,
                ..
            } = example;
            let file = example.file.as_deref().unwrap_or("the input");
            let reason = format!(
                "it would have rejected {how_many} items, such as line {line} of {file}, at \
                 `{stage}`: {reason}; put that right or raise `{setting}`, and run again to resume"
            );
            Err(Error::run(&run.pipeline, reason))
        };
        if let Some(most) = run.max_rejects.filter(|&most| run.account.rejected > most)
            && rejects.len() as u64 > retried
        {
            return stop(format!("over {most}"), rejects[0], "max_rejects");
        }
        let mut streaks = self.0.lock().clone();
        for verdict in verdicts {
            let Tally { entered, rejected } = verdict.extend(&mut streaks, run.reject_limit);
            if let Some(example) = verdict.example.filter(|_| rejected >= FEW) {
                return stop(
                    format!("{rejected} of the last {entered}"),
                    example,
                    "reject_limit",
                );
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

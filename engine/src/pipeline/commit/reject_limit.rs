//! Stopping a run that has too many rejects, or in which some part rejects nearly everything.
//!
//! Each part is judged by what entered it, so neither a branch's copies nor the items that loaded
//! earlier hide a part that is broken.

use std::collections::BTreeMap;

use braidway_store::{Reject, RunRow};
use parking_lot::Mutex;

use super::output::{Output, Refused};
use crate::Error;

/// A streak with fewer rejects than this never stops a run.
const FEW: u64 = 1000;

/// How many of the items that entered a part it rejected.
#[derive(Clone, Copy, Default)]
struct Share {
    entered: u64,
    rejected: u64,
}

/// For each part, this process's latest chunks that together reject more than the limit.
#[derive(Default)]
pub(in crate::pipeline) struct Streaks(Mutex<BTreeMap<String, Share>>);

/// What one part did with one chunk.
pub(super) struct PartShare<'a> {
    part: &'a str,
    share: Share,
    example: Option<&'a Reject>,
}

/// What the parts did in a commit, chunk by chunk, so that its good chunks do not hide its bad ones.
/// Retried rejects are left out: they were picked for having failed.
pub(super) fn shares<'a>(outputs: &'a [Output], refused: &'a Refused) -> Vec<PartShare<'a>> {
    let (mut shares, mut pieces) = (Vec::new(), 0..0);
    for output in outputs {
        pieces = pieces.end..pieces.end + output.pieces.len();
        if output.accounting.is_retry() {
            continue;
        }
        let late = refused.range((pieces.start, 0)..(pieces.end, 0));
        let rejects = output
            .accounting
            .rejects
            .iter()
            .chain(late.map(|(_, reject)| reject));
        for (part, entered) in &output.accounting.entered {
            let mut own = rejects.clone().filter(|reject| reject.stage == *part);
            let (entered, rejected) = (*entered, own.clone().count() as u64);
            shares.push(PartShare {
                part,
                share: Share { entered, rejected },
                example: own.next(),
            });
        }
    }
    shares
}

impl PartShare<'_> {
    /// Extends the streak of its part, or ends it, and returns what it then is.
    fn extend(&self, streaks: &mut BTreeMap<String, Share>, limit: f64) -> Share {
        let streak = streaks.entry(self.part.to_owned()).or_default();
        streak.entered += self.share.entered;
        streak.rejected += self.share.rejected;
        if streak.rejected as f64 <= limit * streak.entered as f64 {
            *streak = Share::default();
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
        shares: &[PartShare<'_>],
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
        for part in shares {
            let Share { entered, rejected } = part.extend(&mut streaks, run.reject_limit);
            if let Some(example) = part.example.filter(|_| rejected >= FEW) {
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
    pub(super) fn add(&self, run: &RunRow, shares: &[PartShare<'_>]) {
        let mut streaks = self.0.lock();
        for part in shares {
            part.extend(&mut streaks, run.reject_limit);
        }
    }
}

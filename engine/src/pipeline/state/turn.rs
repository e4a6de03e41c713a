//! One key's turn: its items change its cells in order, and one that fails is undone alone.
//!
//! The cells are read once and written once for all the items. After a failure they are read again, and
//! the items before it are repeated.

use super::scope::KeyCells;
use super::{Cache, Fault, Layout, Scope, Time};
use crate::pipeline::process::panic_to_reason;

/// What a key has to do in its turn, numbered from 0.
pub(in crate::pipeline) trait Steps<L: Layout + ?Sized> {
    fn take(&mut self, step: usize, scope: &mut Scope<'_, L>) -> Result<(), Fault>;

    /// Forgets what has come of this step and the later ones, which may be taken again.
    fn undo(&mut self, from: usize);

    /// Hears that a step has failed for good. All before it stand.
    fn reject(&mut self, step: usize, reason: String);
}

pub(in crate::pipeline) struct Turn<'a> {
    /// It has all the cells that the steps read.
    pub(in crate::pipeline) cache: &'a mut Cache,
    /// As it is stored.
    pub(in crate::pipeline) key: &'a [u8],
    pub(in crate::pipeline) watermark: Time,
    pub(in crate::pipeline) closing: Option<Time>,
    pub(in crate::pipeline) may_revise: bool,
}

impl Turn<'_> {
    /// Takes `count` steps. An error is a [`Fault::State`].
    pub(in crate::pipeline) fn run<L: Layout + ?Sized>(
        &mut self,
        key: &L::Key,
        count: usize,
        steps: &mut impl Steps<L>,
    ) -> Result<(), String> {
        // The ends of the spans that are left, the next one last, each with why its last step failed.
        let (mut start, mut ends) = (0, Vec::<(usize, Option<String>)>::new());
        while start < count {
            let (end, failure) = ends.pop().unwrap_or((count, None));
            let sound = start..end - usize::from(failure.is_some());
            let cells = KeyCells {
                cache: self.cache,
                key: self.key,
            };
            let mut scope = Scope::new(cells, key, self.watermark, self.closing, self.may_revise);
            let mut at = None;
            let tried = panic_to_reason(|| {
                let taken =
                    (sound.clone()).try_for_each(|step| steps.take(*at.insert(step), &mut scope));
                Ok(taken.and_then(|()| {
                    at = None;
                    scope.close()
                }))
            });
            match tried.unwrap_or_else(|panic| Err(Fault::Item(panic))) {
                Ok(changes) => {
                    for (name, cell) in changes {
                        self.cache.change(name, cell);
                    }
                    if let Some(reason) = failure {
                        steps.reject(sound.end, reason);
                    }
                    start = end;
                }
                Err(Fault::State(problem)) => return Err(problem),
                Err(Fault::Item(reason)) => {
                    steps.undo(start);
                    // The last step may yet pass, once this one is out of its way.
                    ends.push((end, None));
                    ends.push(match at.or((sound.len() == 1).then_some(start)) {
                        Some(step) => (step + 1, Some(reason)),
                        None => (start.midpoint(sound.end), None),
                    });
                }
            }
        }
        Ok(())
    }
}

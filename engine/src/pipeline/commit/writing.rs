//! Giving a commit's items to their sinks.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use braidway_store::{Blame, Reject};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::output::{Output, Refused, extend};
use crate::pipeline::context::Context;
use crate::pipeline::plan::{Plan, Step};
use crate::pipeline::process::{Accounting, panic_to_error};
use crate::pipeline::stop::Tracker;
use crate::pipeline::write::{
    AnySink, Piece, Refusals, Selection, SinkCall, SinkContext, sink_failed,
};
use crate::{BoxError, DatabaseError, Error, Transaction};

/// A sink that is slow this often is slow by nature, and not a process that was frozen.
const SLOW_CALLS: u32 = 3;

const MAX_TOKEN: usize = 16 << 20;

/// Each sink that has staged something, with its token.
pub(super) type Tokens = Vec<(Arc<str>, Vec<u8>)>;

/// The writing of one commit, over all its tries.
pub(super) struct Writing<'a> {
    pub(super) context: &'a Context,
    pub(super) plan: &'a Plan,
    /// See [`SinkContext::may_be_stale`].
    may_be_stale: bool,
    pieces: Vec<(&'a Output, &'a Piece)>,
    /// Says where the commit is, in case a stop cuts it off.
    tracker: Tracker,
    /// The items that some sink has not had, and so must be kept from every other.
    pub(super) withheld: Refused,
    has_dry_run: bool,
    /// The sink whose `write` is under way.
    writer: Mutex<Option<Arc<str>>>,
    /// The calls that took longer than a transaction may sit idle. It orders nothing.
    slow_calls: AtomicU32,
}

impl<'a> Writing<'a> {
    pub(super) fn new(
        context: &'a Context,
        plan: &'a Plan,
        segment: u32,
        outputs: &'a [Output],
        may_be_stale: bool,
    ) -> Self {
        let of = |output: &'a Output| output.pieces.iter().map(move |piece| (output, piece));
        let end = match (
            plan.segment(segment).next,
            plan.segment(segment).steps.last(),
        ) {
            (Some(next), _) => plan.start(next),
            (None, Some(Step::Shuffle(shuffle))) => &shuffle.stage,
            (None, Some(Step::Sinks(own, _))) => plan.sinks[own.end - 1].name(),
            (None, _) => plan.start(segment),
        };
        let tracker = context.in_flight.track();
        let items = |Output { accounting, .. }: &Output| {
            accounting.tracker.enter(end, 0);
            (accounting.account.written + accounting.account.held) as usize
        };
        tracker.enter(end, outputs.iter().map(items).sum());
        Self {
            context,
            plan,
            may_be_stale,
            pieces: outputs.iter().flat_map(of).collect(),
            tracker,
            withheld: Refused::new(),
            has_dry_run: false,
            writer: Mutex::default(),
            slow_calls: AtomicU32::new(0),
        }
    }

    pub(super) fn accounting(&self, piece: usize) -> &'a Accounting {
        &self.pieces[piece].0.accounting
    }

    /// Whether an item could be staged for good and then be refused by another sink.
    pub(super) fn needs_dry_run(&self) -> bool {
        let is_mixed = |(_, piece): &(_, &Piece)| {
            let sinks = &self.plan.sinks[piece.sinks.clone()];
            let has = |is_final| sinks.iter().any(|sink| sink.stage_is_final() == is_final);
            has(true) && has(false)
        };
        !self.has_dry_run && self.pieces.iter().any(is_mixed)
    }

    pub(super) fn end_dry_run(&mut self, refused: Option<Refused>) {
        if let Some(refused) = refused {
            (self.withheld, self.has_dry_run) = (refused, true);
        }
    }

    /// The error for a try that was given up for making no progress.
    pub(super) fn stalled(&self, cause: DatabaseError) -> Error {
        match (self.writer.lock().take(), &cause) {
            (Some(sink), DatabaseError::Stalled { was_idle: true }) => {
                sink_failed(&sink, self.idled(cause))
            }
            _ => cause.into(),
        }
    }

    /// Counts a call that outlasted its transaction, which ended with `cause`.
    fn idled(&self, cause: DatabaseError) -> BoxError {
        let limit = Transaction::IDLE_LIMIT;
        match self.slow_calls.fetch_add(1, Relaxed) + 1 {
            SLOW_CALLS => format!("it idled for over {limit:?}; move slow work to a stage").into(),
            _ => cause.into(),
        }
    }

    /// The selections between the refused items.
    pub(super) fn selections(&self, refused: &Refused) -> Vec<Selection<'a>> {
        let mut selections = Vec::new();
        for (index, &(_, piece)) in self.pieces.iter().enumerate() {
            let gaps = refused
                .range((index, 0)..(index + 1, 0))
                .map(|(&(_, item), _)| item);
            let mut start = 0;
            for end in gaps.chain([piece.origins.len()]) {
                selections.extend((start < end).then_some((index, piece, start..end)));
                start = end + 1;
            }
        }
        selections
    }

    /// Each sink that has any of `selections`, in the order of their declaration, with its own.
    fn sinks(
        &self,
        selections: &[Selection<'a>],
    ) -> Vec<(&'a (dyn AnySink + 'static), Vec<Selection<'a>>)> {
        let of_sink = |(index, sink): (usize, &'a Arc<dyn AnySink>)| {
            let own = selections
                .iter()
                .filter(|(_, piece, _)| piece.sinks.contains(&index));
            Some((&**sink, Vec::from_iter(own.cloned()))).filter(|(_, own)| !own.is_empty())
        };
        self.plan
            .sinks
            .iter()
            .enumerate()
            .filter_map(of_sink)
            .collect()
    }

    /// Calls the sinks whose staging is final, or the others, until one refuses an item.
    pub(super) async fn stage(
        &mut self,
        are_final: bool,
        tokens: &mut Tokens,
    ) -> Result<(), Error> {
        for (sink, selections) in self.sinks(&self.selections(&self.withheld)) {
            if sink.stage_is_final() != are_final {
                continue;
            }
            let (context, refused) = (self.context_of(sink, Blame::Alone), Refusals::default());
            let call = SinkCall {
                context: &context,
                selections: &selections,
                refused: &refused,
            };
            // It cannot be told whether a panic came before or after its effect, so that stops the run.
            let staged = panic_to_error(sink.stage(call)).await;
            let named = self.named(sink, refused);
            if !named.is_empty() {
                return extend(&mut self.withheld, named);
            }
            match staged.map_err(|cause| sink_failed(sink.name(), cause))? {
                Some(token) if token.len() > MAX_TOKEN => {
                    let cause = format!("its token is over {} MiB", MAX_TOKEN >> 20);
                    return Err(sink_failed(sink.name(), cause.into()));
                }
                token => tokens.extend(token.map(|token| (sink.name().clone(), token))),
            }
        }
        Ok(())
    }

    /// Calls the sinks until one names items that it refuses, and returns those.
    pub(super) async fn apply(
        &self,
        tx: &mut Transaction,
        selections: &[Selection<'a>],
        blame: Blame,
    ) -> Result<Refused, Error> {
        for (sink, selections) in self.sinks(selections) {
            // A later branch may yet write what a row lacks.
            let is_last = selections[0].1.sinks.end == self.plan.sinks.len();
            let blame = if is_last { blame } else { Blame::Alone };
            let (context, refused) = (self.context_of(sink, blame), Refusals::default());
            let call = SinkCall {
                context: &context,
                selections: &selections,
                refused: &refused,
            };
            let started = Instant::now();
            *self.writer.lock() = Some(sink.name().clone());
            let mut written = panic_to_error(sink.write(call, tx)).await;
            *self.writer.lock() = None;
            if started.elapsed() >= Transaction::IDLE_LIMIT
                && let Err(ended) = tx.check().await
                && DatabaseError::is_transient(&ended)
            {
                written = Err(self.idled(ended));
            }
            let named = self.named(sink, refused);
            if !named.is_empty() {
                return Ok(named);
            }
            written.map_err(|cause| sink_failed(sink.name(), cause))?;
        }
        Ok(Refused::new())
    }

    fn context_of(&self, sink: &(dyn AnySink + 'static), blame: Blame) -> SinkContext {
        self.tracker.pass(sink.name());
        let context = sink.context(self.context, self.may_be_stale);
        SinkContext { blame, ..context }
    }

    fn named(&self, sink: &dyn AnySink, refused: Refusals) -> Refused {
        let reject = |(piece, item, reason): (_, _, String)| {
            (
                (piece, item),
                self.rejection(sink.name(), piece, item, &reason),
            )
        };
        refused.into_inner().into_iter().map(reject).collect()
    }

    pub(super) fn rejection(&self, sink: &str, piece: usize, item: usize, reason: &str) -> Reject {
        let (output, piece) = self.pieces[piece];
        output
            .accounting
            .rejection(sink, piece.origins[item], reason)
    }
}

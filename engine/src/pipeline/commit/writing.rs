//! Giving a commit's items to their sinks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use braidway_store::{Blame, Reject};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::blame::{Findings, Scrutiny};
use super::{Commit, Output};
use crate::pipeline::process::{Ledger, REJECT_BYTES, guarded_call};
use crate::pipeline::stop::Marker;
use crate::pipeline::write::{AnySink, Call, Piece, Refusals, SinkContext, Stretch};
use crate::{BoxError, DatabaseError, Error, Transaction};

/// A sink that is slow this often is slow by nature, and not a process that was frozen.
const SLOW_CALLS: u32 = 3;

const MAX_TOKEN: usize = 16 << 20;

/// The rejects of the sinks, by the index of the piece and of the item in it.
pub(super) type Refused = BTreeMap<(usize, usize), Reject>;

/// Each sink that has staged something, with its token.
pub(super) type Tokens = Vec<(Arc<str>, Vec<u8>)>;

/// The writing of one commit, over all its tries.
pub(super) struct Writing<'a> {
    pub(super) commit: &'a Commit<'a>,
    pieces: Vec<(&'a Output, &'a Piece)>,
    /// Says where the commit is, in case a stop cuts it off.
    marker: Marker,
    /// The items that some sink has not had, and so must be kept from every other.
    pub(super) withheld: Refused,
    pub(super) findings: Findings,
    is_rehearsed: bool,
    /// The sink whose `write` is under way.
    writer: Mutex<Option<Arc<str>>>,
    /// The calls that took longer than a transaction may sit idle. It orders nothing.
    slow_calls: AtomicU32,
}

impl<'a> Writing<'a> {
    pub(super) fn new(commit: &'a Commit<'a>) -> Self {
        let Commit { plan, outputs, .. } = commit;
        let of = |output: &'a Output| output.pieces.iter().map(move |piece| (output, piece));
        let end = match plan.edge(commit.segment + 1) {
            Some(edge) => &edge.name,
            None => &plan.parts[plan.parts.len() - 1].name,
        };
        let marker = commit.context.whereabouts.mark();
        let items = |Output { ledger, .. }: &Output| {
            ledger.marker.enter(end, 0);
            (ledger.account.written + ledger.account.held) as usize
        };
        marker.enter(end, outputs.iter().map(items).sum());
        Self {
            commit,
            pieces: outputs.iter().flat_map(of).collect(),
            marker,
            withheld: Refused::new(),
            findings: Findings::new(),
            is_rehearsed: false,
            writer: Mutex::default(),
            slow_calls: AtomicU32::new(0),
        }
    }

    pub(super) fn ledger(&self, piece: usize) -> &'a Ledger {
        &self.pieces[piece].0.ledger
    }

    /// Whether an item could be staged for good and then be refused by another sink.
    pub(super) fn needs_rehearsal(&self) -> bool {
        let is_mixed = |(_, piece): &(_, &Piece)| {
            let sinks = &self.commit.plan.sinks[piece.sinks.clone()];
            let has = |is_final| sinks.iter().any(|sink| sink.stage_is_final() == is_final);
            has(true) && has(false)
        };
        !self.is_rehearsed && self.pieces.iter().any(is_mixed)
    }

    pub(super) fn rehearsed(&mut self, refused: Option<Refused>) {
        if let Some(refused) = refused {
            (self.withheld, self.is_rehearsed) = (refused, true);
        }
    }

    /// The error for a try that was given up for making no progress.
    pub(super) fn stalled(&self, cause: DatabaseError) -> Error {
        match (self.writer.lock().take(), &cause) {
            (Some(sink), DatabaseError::Stalled { was_idle: true }) => {
                failed(&sink, self.idled(cause))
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

    /// The stretches between the refused items.
    pub(super) fn stretches(&self, refused: &Refused) -> Vec<Stretch<'a>> {
        let mut stretches = Vec::new();
        for (index, &(_, piece)) in self.pieces.iter().enumerate() {
            let gaps = refused
                .range((index, 0)..(index + 1, 0))
                .map(|(&(_, item), _)| item);
            let mut start = 0;
            for end in gaps.chain([piece.origins.len()]) {
                stretches.extend((start < end).then_some((index, piece, start..end)));
                start = end + 1;
            }
        }
        stretches
    }

    /// Each sink that has any of `stretches`, in the order of their declaration, with its own.
    fn sinks(
        &self,
        stretches: &[Stretch<'a>],
    ) -> Vec<(&'a (dyn AnySink + 'static), Vec<Stretch<'a>>)> {
        let of_sink = |(index, sink): (usize, &'a Arc<dyn AnySink>)| {
            let own = stretches
                .iter()
                .filter(|(_, piece, _)| piece.sinks.contains(&index));
            Some((&**sink, Vec::from_iter(own.cloned()))).filter(|(_, own)| !own.is_empty())
        };
        self.commit
            .plan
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
        for (sink, stretches) in self.sinks(&self.stretches(&self.withheld)) {
            if sink.stage_is_final() != are_final {
                continue;
            }
            let (context, refused) = (self.context_of(sink, Blame::Alone), Refusals::default());
            let call = Call {
                context: &context,
                stretches: &stretches,
                refused: &refused,
            };
            // It cannot be told whether a panic came before or after its effect, so that stops the run.
            let staged = guarded_call(sink.stage(call)).await;
            let named = self.named(sink, refused);
            if !named.is_empty() {
                return extend(&mut self.withheld, named);
            }
            match staged.map_err(|cause| failed(sink.name(), cause))? {
                Some(token) if token.len() > MAX_TOKEN => {
                    let cause = format!("its token is over {} MiB", MAX_TOKEN >> 20);
                    return Err(failed(sink.name(), cause.into()));
                }
                token => tokens.extend(token.map(|token| (sink.name().clone(), token))),
            }
        }
        Ok(())
    }

    /// Writes all but the withheld items, and returns those and any that are refused. `None` means
    /// that it has learnt more of what is refused, and that `tx` must be rolled back.
    pub(super) async fn write(
        &mut self,
        tx: &mut Transaction,
        scrutiny: Scrutiny,
    ) -> Result<Option<Refused>, Error> {
        let stretches = self.stretches(&self.withheld);
        if scrutiny != Scrutiny::None {
            return self.search(tx, stretches, scrutiny).await;
        }
        let named = self.apply(tx, &stretches, self.findings.blame()).await?;
        if named.is_empty() {
            return Ok(Some(self.withheld.clone()));
        }
        self.withhold_named(named).map(|()| None)
    }

    /// Calls the sinks until one names items that it refuses, and returns those.
    pub(super) async fn apply(
        &self,
        tx: &mut Transaction,
        stretches: &[Stretch<'a>],
        blame: Blame,
    ) -> Result<Refused, Error> {
        for (sink, stretches) in self.sinks(stretches) {
            // A later branch may yet write what a row lacks.
            let is_last = stretches[0].1.sinks.end == self.commit.plan.sinks.len();
            let blame = if is_last { blame } else { Blame::Alone };
            let (context, refused) = (self.context_of(sink, blame), Refusals::default());
            let call = Call {
                context: &context,
                stretches: &stretches,
                refused: &refused,
            };
            let started = Instant::now();
            *self.writer.lock() = Some(sink.name().clone());
            let mut written = guarded_call(sink.write(call, tx)).await;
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
            written.map_err(|cause| failed(sink.name(), cause))?;
        }
        Ok(Refused::new())
    }

    fn context_of(&self, sink: &(dyn AnySink + 'static), blame: Blame) -> SinkContext {
        self.marker.pass(sink.name());
        let context = sink.context(self.commit.context, self.commit.fence.may_be_stale());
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
        output.ledger.rejection(sink, piece.origins[item], reason)
    }
}

pub(super) fn extend(refused: &mut Refused, more: Refused) -> Result<(), Error> {
    refused.extend(more);
    check_size(
        refused.values().map(Reject::size).sum(),
        refused.values().next_back(),
    )
}

pub(super) fn check_size(bytes: usize, last: Option<&Reject>) -> Result<(), Error> {
    let Some(Reject { stage, reason, .. }) = last.filter(|_| bytes > REJECT_BYTES) else {
        return Ok(());
    };
    let cause = format!(
        "the rows that it refused in one commit take over {} MiB, the last because {reason}",
        REJECT_BYTES >> 20
    );
    Err(failed(stage, cause.into()))
}

pub(in crate::pipeline) fn failed(sink: &str, cause: BoxError) -> Error {
    let sink = sink.to_owned();
    Error::Sink { sink, cause }
}

//! Where the attempts of one start wait for the rest of their batch.
//!
//! A waiting attempt has one of its queue's workers. Once every worker is waiting, whatever the
//! kind, no batch can grow, so all of them go.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use braidway_actors::Intake;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tracing::Span;

use crate::JobError;
use crate::job::Attempt;

/// An attempt in a batch.
pub(super) struct Member {
    pub(super) attempt: Attempt,
    pub(super) span: Span,
    /// Of the type that its kind's worker takes.
    pub(super) args: Box<dyn Any + Send>,
    pub(super) reply: oneshot::Sender<Result<(), JobError>>,
    /// Whether its row may say that it has [not begun](super::unbegun).
    pub(super) marked: bool,
}

struct Batch {
    number: u64,
    members: Vec<Member>,
    go: oneshot::Sender<Vec<Member>>,
    last_attempt_joined: Arc<Notify>,
}

/// The right to run a batch, which its first member is given.
pub(super) struct Ticket {
    pub(super) number: u64,
    pub(super) members: oneshot::Receiver<Vec<Member>>,
    pub(super) last_attempt_joined: Arc<Notify>,
}

#[derive(Default)]
pub(crate) struct OpenBatches {
    pub(crate) intake: OnceLock<Intake>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_queue: HashMap<String, HashMap<&'static str, Batch>>,
    opened: u64,
}

impl Batch {
    fn send(self) {
        // If the runtime is gone, so are the attempts.
        let _ = self.go.send(self.members);
    }
}

impl OpenBatches {
    /// Adds `member` to the open batch of its queue and kind, or opens one.
    pub(super) fn join(&self, kind: &'static str, size: usize, member: Member) -> Option<Ticket> {
        let queue = member.attempt.row().queue.clone();
        let workers = self.intake.get().and_then(|intake| intake.workers(&queue));
        let State { by_queue, opened } = &mut *self.state.lock();
        let (batches, mut ticket) = (by_queue.entry(queue).or_default(), None);
        let open = batches.entry(kind).or_insert_with(|| {
            *opened += 1;
            let ((go, members), number) = (oneshot::channel(), *opened);
            let last_attempt_joined = Arc::<Notify>::default();
            ticket = Some(Ticket {
                number,
                members,
                last_attempt_joined: last_attempt_joined.clone(),
            });
            let members = Vec::new();
            Batch {
                number,
                members,
                go,
                last_attempt_joined,
            }
        });
        if member.attempt.row().is_last_attempt() {
            open.last_attempt_joined.notify_one();
        }
        open.members.push(member);
        let full = open.members.len() >= size;
        let waiting: usize = batches.values().map(|open| open.members.len()).sum();
        if waiting >= workers.unwrap_or(0) {
            batches.drain().for_each(|(_, open)| open.send());
        } else if full && let Some(open) = batches.remove(kind) {
            open.send();
        }
        ticket
    }

    /// Takes an attempt out of its batch. Returns `false` if the batch has gone.
    pub(super) fn leave(&self, kind: &str, attempt: &Attempt) -> bool {
        let mut state = self.state.lock();
        let batches = state.by_queue.get_mut(&attempt.row().queue);
        let Some(open) = batches.and_then(|batches| batches.get_mut(kind)) else {
            return false;
        };
        let is_it = |member: &Member| member.attempt.identity() == attempt.identity();
        let index = open.members.iter().position(is_it);
        index.map(|index| open.members.remove(index)).is_some()
    }

    /// The last attempts in an open batch that are not marked. They count as marked from now on.
    pub(super) fn choose_to_mark(&self, queue: &str, number: u64) -> Vec<Attempt> {
        let (mut state, mut chosen) = (self.state.lock(), Vec::new());
        let batches = state.by_queue.get_mut(queue);
        let open = batches.and_then(|all| all.values_mut().find(|open| open.number == number));
        for member in open.into_iter().flat_map(|open| &mut open.members) {
            if !member.marked && member.attempt.row().is_last_attempt() {
                member.marked = true;
                chosen.push(member.attempt.clone());
            }
        }
        chosen
    }

    /// Sends a batch as it is, unless it has gone.
    pub(super) fn flush(&self, queue: &str, number: u64) {
        if let Some(batches) = self.state.lock().by_queue.get_mut(queue) {
            let due = batches.extract_if(|_, open| open.number == number);
            due.for_each(|(_, open)| open.send());
        }
    }

    /// Waits until no more jobs will be claimed from `queue`.
    pub(super) async fn closed(&self, queue: &str) {
        if let Some(intake) = self.intake.get() {
            intake.closed(queue).await;
        }
    }
}

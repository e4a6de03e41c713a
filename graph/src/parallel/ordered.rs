//! Putting the outputs of parallel copies back in order, with no buffer but their edges.
//!
//! Items are dealt in turn, and each copy marks where the outputs of one item end. The gatherer
//! reads one branch up to that mark, and then the next. So it only ever waits for the oldest item
//! in the stage, whose copy has nothing older to do and an edge that is being read: it cannot
//! deadlock.

use std::{
    task::{Poll, Waker},
    time::Instant,
};

use crate::{
    build::{Boxed, Compiler, Draft, Flow, Input, NodeId, Upstream},
    control::Halt,
    edge::Edge,
    plan::NodeKind,
    port::{Push, Receiver},
    run::{Awaiting, Task, Waiter},
    stage::{Context, Output, Stage, StageError},
};

/// What a copy sends to the gatherer.
pub(super) enum Piece<U> {
    /// An output, after which it is still this branch's turn.
    More(U),
    /// The end of a turn, with the last output if there was any.
    Last(Option<U>),
    /// The output of a timer. It belongs to no item, so it waits for no turn.
    Loose(U),
}

/// A stage whose outputs say where each item's end.
#[derive(Clone)]
pub(super) struct Marked<S>(pub(super) S);

impl<T, S: Stage<T>> Stage<T> for Marked<S> {
    type Out = Piece<S::Out>;

    #[inline]
    fn process(&mut self, item: T, out: &mut impl Output<Self::Out>) -> Result<(), StageError> {
        let last = marking(out, Piece::More, |out| self.0.process(item, out))?;
        out.push(Piece::Last(last));
        Ok(())
    }

    /// The end of the branch ends this turn.
    fn finish(&mut self, out: &mut impl Output<Self::Out>) -> Result<(), StageError> {
        if let Some(last) = marking(out, Piece::More, |out| self.0.finish(out))? {
            out.push(Piece::More(last));
        }
        Ok(())
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        self.0.deadline()
    }

    fn on_deadline(
        &mut self,
        now: Instant,
        out: &mut impl Output<Self::Out>,
    ) -> Result<(), StageError> {
        if let Some(last) = marking(out, Piece::Loose, |out| self.0.on_deadline(now, out))? {
            out.push(Piece::Loose(last));
        }
        Ok(())
    }
}

/// Passes on what `call` makes under `mark`, but returns its last output. That one can then carry
/// the end of the turn, so that a map sends one piece for each item.
#[inline]
fn marking<U, O: Output<Piece<U>>, M: Fn(U) -> Piece<U>>(
    out: &mut O,
    mark: M,
    call: impl FnOnce(&mut Marker<'_, U, O, M>) -> Result<(), StageError>,
) -> Result<Option<U>, StageError> {
    let mut marker = Marker {
        out,
        mark,
        last: None,
    };
    call(&mut marker)?;
    Ok(marker.last)
}

struct Marker<'a, U, O, M> {
    out: &'a mut O,
    mark: M,
    last: Option<U>,
}

impl<U, O: Output<Piece<U>>, M: Fn(U) -> Piece<U>> Output<U> for Marker<'_, U, O, M> {
    #[inline]
    fn push(&mut self, item: U) {
        if let Some(earlier) = self.last.replace(item) {
            self.out.push((self.mark)(earlier));
        }
    }

    fn is_closed(&self) -> bool {
        self.out.is_closed()
    }

    #[inline]
    fn context(&self) -> Context<'_> {
        self.out.context()
    }
}

/// Adds the node that reads `branches` in turn.
pub(super) fn gather<U: Send + 'static>(
    draft: &Draft,
    name: String,
    branches: Vec<Flow<Piece<U>>>,
    edge: Edge,
) -> Flow<U> {
    let node = draft.node(name, NodeKind::TaskStage);
    let inputs = branches
        .into_iter()
        .map(|branch| draft.input(node, branch.edge(edge)));
    let chain = Gathered {
        node,
        inputs: inputs.collect(),
    };
    draft.output(node, chain.boxed())
}

struct Gathered<U> {
    node: NodeId,
    inputs: Vec<Input<Boxed<Piece<U>>>>,
}

impl<U: Send + 'static> Upstream for Gathered<U> {
    type Item = U;

    fn fuse(self, down: impl Push<U>, compiler: &mut Compiler) {
        let branches = self.inputs.into_iter().map(|input| Branch {
            receiver: input.receiver(compiler),
            early: None,
        });
        let task = Gatherer {
            branches: branches.collect(),
            turn: 0,
            down: compiler.context(self.node).counted(down),
        };
        compiler.add_task(self.node, task);
    }
}

struct Branch<U> {
    receiver: Receiver<Piece<U>>,
    /// A piece that was taken in search of a loose one, and waits for its turn.
    early: Option<Piece<U>>,
}

impl<U> Branch<U> {
    #[inline]
    fn pop(&mut self) -> Option<Piece<U>> {
        self.early.take().or_else(|| self.receiver.pop())
    }

    fn poll(&mut self, waker: Option<&Waker>) -> Poll<Option<Piece<U>>> {
        match self.pop() {
            None => self.receiver.poll_recv(waker),
            piece => Poll::Ready(piece),
        }
    }
}

struct Gatherer<U, D> {
    /// Those that have not ended.
    branches: Vec<Branch<U>>,
    turn: usize,
    down: D,
}

impl<U, D: Push<U>> Gatherer<U, D> {
    /// The next piece of the branch whose turn it is, `None` at its end, or else a loose piece.
    fn poll(&mut self, waker: Option<&Waker>) -> Poll<Option<Piece<U>>> {
        if let found @ Poll::Ready(_) = self.branches[self.turn].poll(waker) {
            return found;
        }
        for (n, branch) in self.branches.iter_mut().enumerate() {
            if n != self.turn {
                match branch.poll(waker) {
                    loose @ Poll::Ready(Some(Piece::Loose(_))) => return loose,
                    Poll::Ready(piece) => branch.early = piece,
                    Poll::Pending => {}
                }
            }
        }
        Poll::Pending
    }

    #[inline]
    fn pass(&mut self, piece: Piece<U>) -> Result<(), Halt> {
        match piece {
            Piece::More(item) | Piece::Loose(item) => self.down.push(item),
            Piece::Last(item) => {
                self.move_to(self.turn + 1);
                item.map_or(Ok(()), |item| self.down.push(item))
            }
        }
    }

    #[inline]
    fn move_to(&mut self, branch: usize) {
        self.turn = if branch < self.branches.len() {
            branch
        } else {
            0
        };
    }
}

impl<U: Send + 'static, D: Push<U>> Task for Gatherer<U, D> {
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt> {
        while !self.branches.is_empty() {
            let timer = self.down.tick_if_due()?;
            match waiter.wait(Awaiting::Input, timer, |waker| self.poll(waker))? {
                None => {}
                Some(None) => {
                    self.branches.remove(self.turn);
                    self.move_to(self.turn);
                }
                Some(Some(piece)) => {
                    self.pass(piece)?;
                    while let Some(piece) = self.branches[self.turn].pop() {
                        self.pass(piece)?;
                    }
                }
            }
        }
        self.down.finish()
    }
}

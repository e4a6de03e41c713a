//! Feeding an actor from its rings. An item leaves its ring only as the actor is handed it, so a
//! panic loses no other.

use std::mem;
use std::task::{self, Poll, ready};

use actix::{Actor, AsyncContext, Context};
use braidway_graph::{Host, Inlet};

use super::port::Outputs;

/// The items of one input that are handled before the rest of the actor has its turn.
const TURN: usize = 1024;

/// An actor that takes items of type `T` from an [input](crate::ActorNode::input).
pub trait ItemHandler<T>: Actor {
    /// Handles one item. For asynchronous work, [`wait`](AsyncContext::wait) on the context, which
    /// holds the next item back.
    fn handle_item(&mut self, item: T, context: &mut Self::Context);
}

pub(super) struct Inputs<A> {
    open: Vec<Box<dyn Input<A>>>,
    /// Without inputs, the actor is a source.
    any: bool,
}

impl<A> Default for Inputs<A> {
    fn default() -> Self {
        Self {
            open: Vec::new(),
            any: false,
        }
    }
}

impl<A: Actor<Context = Context<A>>> Inputs<A> {
    pub(super) fn add<T: Send + 'static>(&mut self, inlet: Inlet<T>)
    where
        A: ItemHandler<T>,
    {
        self.open.push(Box::new(Rationed { inlet, left: TURN }));
        self.any = true;
    }

    /// Ready once the actor should stop.
    pub(super) fn poll_turn(
        &mut self,
        actor: &mut A,
        context: &mut Context<A>,
        outputs: &Outputs,
        host: &Host,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        host.busy();
        let mut turn = Turn {
            actor,
            context,
            outputs,
            host,
        };
        // An input that always fills the output would starve the others if it always came first.
        for _ in 0..self.open.len() {
            if turn.is_over() {
                break;
            }
            self.open.rotate_left(1);
            self.open
                .pop_if(|input| input.poll_feed(&mut turn, cx).is_ready());
        }
        if !turn.is_over() {
            host.idle();
        }
        if !self.any {
            host.poll_closing(cx)
        } else if self.open.is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

struct Turn<'a, A: Actor> {
    actor: &'a mut A,
    context: &'a mut A::Context,
    outputs: &'a Outputs,
    host: &'a Host,
}

impl<A: Actor<Context = Context<A>>> Turn<'_, A> {
    /// Either cause has the inputs polled again when it passes.
    #[inline]
    fn is_over(&self) -> bool {
        self.context.waiting() || self.outputs.are_congested()
    }
}

trait Input<A>: Send {
    /// Ready once the edge has ended.
    fn poll_feed(&mut self, turn: &mut Turn<'_, A>, cx: &mut task::Context<'_>) -> Poll<()>
    where
        A: Actor<Context = Context<A>>;
}

struct Rationed<T> {
    inlet: Inlet<T>,
    /// Kept between calls, because actix calls again without yielding when a wait ends at once.
    left: usize,
}

impl<T: Send, A: ItemHandler<T>> Input<A> for Rationed<T> {
    fn poll_feed(&mut self, turn: &mut Turn<'_, A>, cx: &mut task::Context<'_>) -> Poll<()>
    where
        A: Actor<Context = Context<A>>,
    {
        while self.left > 0 {
            let Some(item) = ready!(self.inlet.poll_recv(cx)) else {
                return Poll::Ready(());
            };
            self.left -= 1;
            let in_hand = InHand(turn.host);
            turn.actor.handle_item(item, turn.context);
            mem::forget(in_hand);
            if turn.is_over() {
                return Poll::Pending;
            }
        }
        self.left = TURN;
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Counts an item as lost if a panic drops it.
struct InHand<'a>(&'a Host);

impl Drop for InHand<'_> {
    fn drop(&mut self) {
        self.0.shed(1);
    }
}

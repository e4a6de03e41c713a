//! Fusion by generics, decided at build.
//!
//! A chain is compiled from its end. Each node wraps the [`Push`] that it was handed in its own
//! logic, and attaches the result to its input. Across a fused edge that goes on upstream, still
//! typed, so the whole run of nodes becomes one loop. Otherwise it becomes a worker behind a ring,
//! and the ring's sender goes upstream in its place.

use std::fmt;

use super::{Compiler, NodeId, topology::EdgeId};
use crate::{
    port::{Push, Receiver, Sender},
    run::Pump,
};

/// The chain of nodes behind a [`Flow`](crate::Flow). Only this crate implements it.
///
/// Use it as a bound to accept any flow of `T`: `Flow<T, impl Upstream<Item = T>>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the chain of a flow",
    note = "to accept any flow of `T`, take a `Flow<T, impl Upstream<Item = T>>`"
)]
pub trait Upstream: Sized + Send + 'static {
    /// What the chain's last node produces.
    type Item: Send + 'static;

    /// Whether [`Self::fuse`] may be used.
    #[doc(hidden)]
    fn can_call(&self) -> bool {
        true
    }

    /// Compiles the chain so that it calls `down` directly.
    #[doc(hidden)]
    fn fuse(self, down: impl Push<Self::Item>, compiler: &mut Compiler);

    /// Compiles the chain so that it sends into a ring.
    #[doc(hidden)]
    fn feed(self, sender: Sender<Self::Item>, compiler: &mut Compiler) {
        self.fuse(sender, compiler);
    }

    #[doc(hidden)]
    fn boxed(self) -> Boxed<Self::Item> {
        Boxed(Erased::Chain(Box::new(self)))
    }
}

/// A chain together with the edge that leads from it into `node`.
pub(crate) struct Input<C> {
    pub(crate) chain: C,
    pub(crate) edge: EdgeId,
    pub(crate) node: NodeId,
}

impl<C: Upstream> Input<C> {
    /// Has `logic` receive this input's items, by the means that the plan chose.
    pub(crate) fn attach(self, logic: impl Push<C::Item>, compiler: &mut Compiler) {
        if compiler.is_fused(self.edge) {
            self.chain.fuse(logic, compiler);
        } else {
            let (sender, input) = compiler.open(self.edge);
            compiler.add_task(self.node, Pump { input, logic });
            self.chain.feed(sender, compiler);
        }
    }

    /// Opens this input's ring and compiles its upstream, for a node that runs its own loop.
    pub(crate) fn receiver(self, compiler: &mut Compiler) -> Receiver<C::Item> {
        let (sender, receiver) = compiler.open(self.edge);
        self.chain.feed(sender, compiler);
        receiver
    }
}

/// A chain whose type has been erased.
pub struct Boxed<T>(Erased<T>);

type Feed<T> = Box<dyn FnOnce(Sender<T>, &mut Compiler) + Send>;

enum Erased<T> {
    /// An output that always has a ring. The next node's worker is typed from the ring on, so this
    /// erasure costs nothing.
    Port(Feed<T>),
    Chain(Box<dyn DynUpstream<T>>),
}

impl<T> Boxed<T> {
    /// The chain of an output that is never fused. `feed` is given the sender into its ring.
    pub(crate) fn port(feed: impl FnOnce(Sender<T>, &mut Compiler) + Send + 'static) -> Self {
        Self(Erased::Port(Box::new(feed)))
    }
}

impl<T: Send + 'static> Upstream for Boxed<T> {
    type Item = T;

    fn can_call(&self) -> bool {
        match &self.0 {
            Erased::Port(_) => false,
            Erased::Chain(chain) => chain.can_call_boxed(),
        }
    }

    fn fuse(self, down: impl Push<T>, compiler: &mut Compiler) {
        match self.0 {
            Erased::Port(_) => unreachable!("the plan never fuses a port"),
            Erased::Chain(chain) => chain.fuse_boxed(Box::new(down), compiler),
        }
    }

    fn feed(self, sender: Sender<T>, compiler: &mut Compiler) {
        match self.0 {
            Erased::Port(feed) => feed(sender, compiler),
            Erased::Chain(chain) => chain.feed_boxed(sender, compiler),
        }
    }

    fn boxed(self) -> Self {
        self
    }
}

impl<T> fmt::Debug for Boxed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Boxed").finish_non_exhaustive()
    }
}

trait DynUpstream<T>: Send {
    fn can_call_boxed(&self) -> bool;
    fn fuse_boxed(self: Box<Self>, down: Box<dyn Push<T>>, compiler: &mut Compiler);
    fn feed_boxed(self: Box<Self>, sender: Sender<T>, compiler: &mut Compiler);
}

impl<C: Upstream> DynUpstream<C::Item> for C {
    fn can_call_boxed(&self) -> bool {
        self.can_call()
    }

    fn fuse_boxed(self: Box<Self>, down: Box<dyn Push<C::Item>>, compiler: &mut Compiler) {
        (*self).fuse(down, compiler);
    }

    fn feed_boxed(self: Box<Self>, sender: Sender<C::Item>, compiler: &mut Compiler) {
        (*self).feed(sender, compiler);
    }
}

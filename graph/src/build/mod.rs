//! From a declaration to a graph, in three steps.
//!
//! 1. Declaring records the untyped `Topology`, while each [`Flow`] carries the typed chain of
//!    stages that leads to it. A node that ends a chain leaves a closure in the [`Draft`].
//! 2. `validate` and `plan` are plain functions of the topology. They make every decision.
//! 3. The closures run against a [`Compiler`], which carries the plan out from each end upstream.

mod builder;
mod chain;
mod compiler;
mod draft;
mod error;
mod flow;
mod fusion;
mod options;
mod overflow;
mod plan;
mod pools;
mod topology;
mod validate;

pub use self::{
    builder::GraphBuilder,
    chain::{Boxed, Upstream},
    error::BuildError,
    flow::Flow,
    options::Inlining,
};
pub(crate) use self::{chain::Input, compiler::Compiler, draft::Draft, topology::NodeId};

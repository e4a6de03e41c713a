//! Async stages: a call for each item, several at once, on a tokio runtime.
//!
//! ```
//! use std::time::Duration;
//!
//! use braidway_graph::{Graph, concurrent::Calls};
//!
//! async fn look_up(id: u32) -> Result<String, &'static str> {
//!     if id == 0 { Err("no such user") } else { Ok(format!("user {id}")) }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let calls = Calls::new(32).timeout(Duration::from_secs(2)).retries(3);
//!
//! let mut graph = Graph::builder("users");
//! let (ids, flow) = graph.source::<u32>("ids");
//! let (names, rejects) = flow.try_map_async("look up", calls, look_up);
//! names.sink("names", |name| assert_eq!(name, "user 7"));
//! rejects.sink("rejects", |reject| assert_eq!(reject.item, 0));
//! let running = graph.build()?.start()?;
//!
//! ids.send(7).await?;
//! ids.send(0).await?;
//! running.shutdown(Duration::from_secs(30)).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Each call is a task of its own. A full output keeps new calls from starting, but those begun run
//! to their end. The concurrency bounds the calls together with the results that wait their turn.
//!
//! A graceful stop finishes every accepted item, at the pace of the rate limit. An abort or a
//! failure cancels the calls, and the runtime then drops them. A panic in a call fails the node.
//!
//! The calls need their runtime to run. In async code, end the graph with
//! [`shutdown`](crate::Running::shutdown), as above, because [`stop`](crate::Running::stop) blocks
//! its thread.

mod node;
mod sink;

pub use braidway_admission::{CallError, Calls, InvalidCalls, Policy};

use std::{convert::Infallible, sync::Arc};

use tokio::runtime::Handle;

use self::node::{AsyncNode, counted};
use crate::{
    build::{Draft, Flow, Input, NodeId, Upstream},
    control::NodeContext,
    metrics::Counter,
    plan::NodeKind,
};

/// An item whose every attempt failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reject<T, E> {
    /// The item, as it came.
    pub item: T,
    /// What became of its last attempt.
    pub error: CallError<E>,
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Adds an [async stage](crate::concurrent) that replaces each item with the result of `call`.
    /// `calls` is a concurrency, or [`Calls`].
    ///
    /// A timeout fails the node. Retries need a copy of the item, and so [`Self::try_map_async`];
    /// here they fail the build.
    pub fn map_async<U, Fut>(
        self,
        name: impl Into<String>,
        calls: impl Into<Calls>,
        call: impl Fn(T) -> Fut + Send + Sync + 'static,
    ) -> Flow<U, impl Upstream<Item = U>>
    where
        U: Send + 'static,
        Fut: Future<Output = U> + Send + 'static,
    {
        let (draft, node, chain) =
            self.call_once(name.into(), NodeKind::TaskStage, calls.into(), call);
        draft.output(node, chain)
    }

    /// Declares a node that makes one attempt for each item.
    fn call_once<U, Fut>(
        self,
        name: String,
        kind: NodeKind,
        calls: Calls,
        call: impl Fn(T) -> Fut + Send + Sync + 'static,
    ) -> (Draft, NodeId, impl Upstream<Item = U>)
    where
        U: Send + 'static,
        Fut: Future<Output = U> + Send + 'static,
    {
        let (draft, input, setup) = self.async_node(name, kind, calls);
        let node = input.node;
        if let Some(retries @ 1..) = setup.as_ref().map(|(policy, _)| policy.retries()) {
            let method = match kind {
                NodeKind::Sink => "try_sink_async",
                _ => "try_map_async",
            };
            let problem = format!("is {retries}; use `{method}`, which keeps the item");
            draft.invalid(node, "retry count", problem);
        }
        let call = Arc::new(call);
        let run = move |item, policy: Policy, node: NodeContext| {
            let (call, mut item) = (Arc::clone(&call), Some(item));
            let attempt = move || {
                let result = call(item.take().expect("there are no retries"));
                async { Ok::<U, Infallible>(result.await) }
            };
            async move { Ok(counted(&policy, &node, attempt).await?) }
        };
        (draft, node, AsyncNode { input, setup, run })
    }

    /// [`Self::map_async`] for a `call` that can fail. Each attempt gets a clone of the item.
    ///
    /// An item whose last attempt fails or times out goes to the second output, `rejects`, and
    /// counts in [`Counter::Rejects`].
    pub fn try_map_async<U, E, Fut>(
        self,
        name: impl Into<String>,
        calls: impl Into<Calls>,
        call: impl Fn(T) -> Fut + Send + Sync + 'static,
    ) -> (Flow<U>, Flow<Reject<T, E>>)
    where
        T: Clone,
        U: Send + 'static,
        E: Send + 'static,
        Fut: Future<Output = Result<U, E>> + Send + 'static,
    {
        let (draft, input, setup) = self.async_node(name.into(), NodeKind::TaskStage, calls.into());
        let call = Arc::new(call);
        let run = move |mut item: T, policy: Policy, node: NodeContext| {
            let call = Arc::clone(&call);
            async move {
                // A unique borrow can move between threads even if `T` is not `Sync`.
                let original = &mut item;
                let attempt = move || call(T::clone(original));
                let outcome = counted(&policy, &node, attempt);
                Ok(outcome.await.map_err(|error| {
                    node.count(Counter::Rejects, 1);
                    Reject { item, error }
                }))
            }
        };
        draft.fork(input.node, "rejects", AsyncNode { input, setup, run })
    }

    /// Declares the node. Without its policy and runtime, the build will fail.
    fn async_node(
        self,
        name: String,
        kind: NodeKind,
        calls: Calls,
    ) -> (Draft, Input<C>, Option<(Policy, Handle)>) {
        let draft = self.draft.clone();
        let node = draft.node(name, kind);
        let setup =
            set_up(calls).map_err(|(setting, problem)| draft.invalid(node, setting, problem));
        let input = draft.input(node, self);
        (draft, input, setup.ok())
    }
}

/// Fails with the setting that cannot work, and what is wrong with it.
fn set_up(calls: Calls) -> Result<(Policy, Handle), (&'static str, String)> {
    let policy = Policy::new(calls).map_err(|invalid| (invalid.setting, invalid.problem))?;
    let missing = "is missing; declare the stage inside a tokio runtime, or use `Calls::runtime`";
    let runtime = policy.runtime().cloned().or(Handle::try_current().ok());
    Ok((policy, runtime.ok_or(("runtime", missing.to_owned()))?))
}

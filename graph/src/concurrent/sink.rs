//! Async sinks: async stages whose results lead nowhere.

use std::{convert::Infallible, sync::Arc};

use braidway_admission::{CallError, Calls, Policy};

use super::node::{AsyncNode, counted};
use crate::{
    build::{Flow, Upstream},
    control::NodeContext,
    node::Nowhere,
    plan::NodeKind,
    stage::StageError,
};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Ends the flow in an [async node](crate::concurrent) that gives each item to `consume`.
    /// `calls` is a concurrency, or [`Calls`].
    ///
    /// An item is delivered when its call has returned. Calls overlap, so they are in order only
    /// with a concurrency of 1. A timeout fails the node. Retries need a copy of the item, and so
    /// [`Self::try_sink_async`]; here they fail the build.
    pub fn sink_async<Fut>(
        self,
        name: impl Into<String>,
        calls: impl Into<Calls>,
        consume: impl Fn(T) -> Fut + Send + Sync + 'static,
    ) where
        Fut: Future<Output = ()> + Send + 'static,
    {
        let (flow, calls) = (self.unfused(), calls.into().unordered());
        let (draft, _, chain) = flow.call_once(name.into(), NodeKind::Sink, calls, consume);
        draft.defer(move |compiler| chain.fuse(Nowhere, compiler));
    }

    /// [`Self::sink_async`] for a `consume` that can fail. Each attempt gets a clone of the item.
    ///
    /// An item whose last attempt fails or times out fails the node. To go on without such items,
    /// use [`Self::try_map_async`].
    pub fn try_sink_async<E, Fut>(
        self,
        name: impl Into<String>,
        calls: impl Into<Calls>,
        consume: impl Fn(T) -> Fut + Send + Sync + 'static,
    ) where
        T: Clone,
        E: Into<StageError> + Send + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
    {
        let (flow, calls) = (self.unfused(), calls.into().unordered());
        let (draft, input, setup) = flow.async_node(name.into(), NodeKind::Sink, calls);
        let consume = Arc::new(consume);
        let run = move |item: T, policy: Policy, node: NodeContext| {
            let consume = Arc::clone(&consume);
            async move {
                let attempt = move || consume(item.clone());
                let outcome = counted(&policy, &node, attempt);
                outcome.await.map_err(|error| -> StageError {
                    match error {
                        CallError::Failed(error) => error.into(),
                        CallError::TimedOut(limit) => {
                            CallError::<Infallible>::TimedOut(limit).into()
                        }
                    }
                })
            }
        };
        let chain = AsyncNode { input, setup, run };
        draft.defer(move |compiler| chain.fuse(Nowhere, compiler));
    }
}

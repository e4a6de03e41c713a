//! Taking a chunk through an async stage: a task for each item.
//!
//! The calls of all chunks queue for one [`Policy`], so those of the next chunk start while the
//! last of this one are still out.

use std::sync::{Arc, OnceLock};

use braidway_admission::Policy;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::service::{Failure, Service};
use super::{Chunk, IdempotencyKey, Provenance, SharedCalls, Ticket};
use crate::BoxError;
use crate::pipeline::outage::OUTAGE_LIMIT;

pub(in crate::pipeline) struct Caller<T, F> {
    name: String,
    calls: SharedCalls<T>,
    policy: Policy,
    call: Arc<F>,
    /// Made for the first chunk, which brings the database and the process to share limits through.
    service: OnceLock<Arc<Service<T, F>>>,
}

impl<T, F, U, E, Fut> Caller<T, F>
where
    T: Clone + Send + 'static,
    F: Fn(T, IdempotencyKey) -> Fut + Send + Sync + 'static,
    U: Send + 'static,
    E: Into<BoxError> + Send + 'static,
    Fut: Future<Output = Result<U, E>> + Send + 'static,
{
    /// Fails with the setting that is out of range.
    pub(in crate::pipeline) fn new(
        name: &str,
        calls: SharedCalls<T>,
        call: F,
    ) -> Result<Self, String> {
        Ok(Self {
            name: name.to_owned(),
            policy: calls.policy()?,
            calls,
            call: Arc::new(call),
            service: OnceLock::new(),
        })
    }

    pub(in crate::pipeline) fn concurrency(&self) -> usize {
        self.policy.concurrency()
    }

    /// Replaces the items with their calls' results. Dropping the future cancels the calls. An error
    /// is a reason to stop the run.
    pub(in crate::pipeline) async fn call(
        &self,
        chunk: &mut Chunk,
        ticket: Ticket,
    ) -> Result<(), String> {
        let (name, context, own_runtime) = (
            &self.name,
            chunk.accounting.context.clone(),
            Handle::current(),
        );
        let service = self.service.get_or_init(|| {
            let policy = self
                .calls
                .share(&self.policy, context.store(), &context.process);
            Arc::new(Service::new(policy, self.calls.clone(), self.call.clone()))
        });
        let (items, origins) = chunk.take::<T>();
        chunk.accounting.enter(name, items.len());
        let provenance = Provenance {
            input: chunk.accounting.input.clone(),
            origins: origins.into(),
        };
        let mut tasks = JoinSet::new();
        for (index, item) in items.into_iter().enumerate() {
            let key = provenance.key((context.run, context.created_at), name, index);
            let (service, ticket) = (service.clone(), ticket.clone());
            let called = async move { (index, service.call(item, key, &ticket).await) };
            tasks.spawn_on(called, self.policy.runtime().unwrap_or(&own_runtime));
        }

        let mut outcomes = Vec::with_capacity(tasks.len());
        while let Some(joined) = tasks.join_next().await {
            let lost = |lost| format!("`{name}` lost a call ({lost}); keep its runtime running");
            outcomes.push(match joined.map_err(lost)? {
                (index, Ok(item)) => (index, Ok(item)),
                (index, Err(Failure::Item(reason))) => (index, Err(reason)),
                (_, Err(Failure::Service(cause))) => {
                    return Err(format!(
                        "`{name}` met an outage that lasted {} minutes: {cause}; run again to resume",
                        OUTAGE_LIMIT.as_secs() / 60
                    ));
                }
            });
        }
        outcomes.sort_unstable_by_key(|&(index, _)| index);
        let (mut items, mut origins) = (Vec::new(), Vec::new());
        for ((_, outcome), &origin) in outcomes.into_iter().zip(&*provenance.origins) {
            match outcome {
                Ok(item) => {
                    items.push(item);
                    origins.push(origin);
                }
                Err(reason) => chunk.accounting.reject(name, origin, &reason),
            }
        }
        chunk.put(name, items, origins);
        Ok(())
    }
}

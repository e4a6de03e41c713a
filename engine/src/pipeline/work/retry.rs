//! The task that takes marked rejects through the pipeline again, in the order of the source.
//!
//! One worker of a run does that, the first, so they need no claims.

use std::sync::Arc;

use braidway_store::StoredReject;
use futures_util::future::try_join_all;

use super::segment::Route;
use super::worker::{Ended, Worker};
use crate::Error;
use crate::pipeline::commit::Fence;
use crate::pipeline::outage::ask;
use crate::pipeline::process::{Accounting, Feed, RetryInput};

pub(super) async fn retry(worker: Arc<Worker>) -> Result<Ended, Error> {
    let context = &worker.context;
    loop {
        let next = async {
            worker
                .monitor
                .until(|status| status.has_retries && status.is_first)
                .await;
            let rejects = ask!(context, Read, rejects().marked_rejects(context.run))?;
            worker.monitor.touch();
            worker.let_earlier_items_pass().await;
            Ok::<_, Error>(rejects)
        };
        match worker.call.stopping.run_until_cancelled(next).await {
            Some(rejects) => worker.retry(rejects?).await?,
            None => return Ok(Ended::Drained),
        }
    }
}

impl Worker {
    /// A retry skips the edges' queues, and so must not overtake older items that wait there.
    async fn let_earlier_items_pass(&self) {
        let segments = 1..self.plan().segments.len() as u32;
        for segment in segments.filter(|&segment| self.plan().is_ordered(segment)) {
            let now = self.monitor.current().await;
            let last = now.edges.get(&segment).map_or(0, |edge| edge.last);
            let passed = self
                .monitor
                .until(|now| now.edges.get(&segment).is_none_or(|edge| edge.first > last));
            passed.await;
        }
    }

    async fn retry(self: &Arc<Self>, rejects: Vec<StoredReject>) -> Result<(), Error> {
        let Some(rejects) = rejects.chunk_by(|a, b| a.overwrite == b.overwrite).next() else {
            return Ok(());
        };
        let fence = Fence::Rejects {
            ids: rejects.iter().map(|reject| reject.id).collect(),
            stages: rejects.iter().map(|reject| reject.stage.clone()).collect(),
            marked: rejects
                .iter()
                .filter_map(|reject| reject.marked)
                .max()
                .unwrap_or(0),
            overwrite: rejects[0].overwrite,
        };
        let (mut chunks, may_be_stale) = (Vec::new(), fence.may_be_stale());
        // They commit together. Waiting for input would hold up all later retries.
        let ticket = Feed::new(self.call.stopping.clone(), || false).ticket(0);
        for rejects in rejects.chunk_by(|a, b| a.edge == b.edge) {
            let (segment, inputs) = self.retry_inputs(rejects).await?;
            let start = |input: &RetryInput| match segment {
                0 => self
                    .plan()
                    .sources()
                    .nth(input.split().source as usize)
                    .map_or(0, |it| it.0),
                _ => segment,
            };
            for inputs in
                inputs.chunk_by(|a, b| (start(a), a.is_shuffled) == (start(b), b.is_shuffled))
            {
                let (segment, inputs) = (start(&inputs[0]), inputs.to_vec());
                let (context, start) =
                    (self.context.clone(), self.plan().start(segment).to_owned());
                let accounting = move || Ok(Accounting::retrying(&context, &start, inputs));
                let route = Route::ToSinks { may_be_stale };
                chunks.push((self.clone()).process(segment, route, ticket.clone(), accounting));
            }
        }
        let last = self.plan().segments.len() as u32 - 1;
        match Option::<Vec<_>>::from_iter(try_join_all(chunks).await?) {
            Some(outputs) => self.commit(last, &outputs, &fence).await.map(drop),
            None => Ok(()),
        }
    }

    /// The segment and the retry inputs of rejects from one edge. Those that cannot be retried fail the
    /// call, and stay ordinary rejects.
    async fn retry_inputs(
        &self,
        rejects: &[StoredReject],
    ) -> Result<(u32, Vec<RetryInput>), Error> {
        let (context, edge) = (&self.context, &rejects[0].edge);
        let Some(segment) = context.terms.segment(edge) else {
            ask!(
                context,
                Write,
                rejects().unmark_rejects(context.run, edge, None)
            )?;
            return Err(context.stopped(format!(
                "some rejects come from the durable edge `{edge}`, which it no longer has; restore \
                 that edge or mend their records to retry them, or run again to go on without"
            )));
        };
        let mut inputs = Vec::new();
        for reject in rejects {
            let Some(input) = RetryInput::decode(&reject.retry_input, edge) else {
                ask!(
                    context,
                    Write,
                    rejects().unmark_rejects(context.run, edge, Some(reject.id))
                )?;
                return Err(context.stopped(format!(
                    "reject {} is damaged; restore it in `braidway_reject` from a backup to retry \
                     it, or run again to go on without",
                    reject.id
                )));
            };
            inputs.push(input);
        }
        Ok((segment, inputs))
    }
}

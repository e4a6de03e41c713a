//! The job that reads a run's source, and commits what the first segment makes of it.

use std::pin::pin;
use std::time::Duration;

use braidway_store::{Place, SourceStep};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::reading::{Read, on_thread};
use super::segment::Output;
use super::work::{Work, through_outage};
use crate::{Error, JobRow};

/// The chunks that are read ahead of the commits, and the most that one commit takes.
const READ_AHEAD: usize = 16;

/// A source that stays open this long is working, even if it has nothing to give.
const RECOVERED: Duration = Duration::from_secs(60);

/// How one opening of the source ended.
#[derive(PartialEq)]
enum Pass {
    /// The job has no more to do.
    Over,
    /// It had been working, and met a new outage.
    Cut,
}

impl Work {
    /// Reads the source, and after an outage opens it again at the committed position.
    pub(super) async fn read(&self, job: &JobRow) -> Result<(), Error> {
        while through_outage(|| self.pass(job)).await? == Pass::Cut {}
        Ok(())
    }

    /// Commits the source's chunks in order, as many at a time as are ready.
    async fn pass(&self, job: &JobRow) -> Result<Pass, Error> {
        let run = self.row().await?;
        if run.source_ended {
            return Ok(Pass::Over);
        }
        let (send, mut reads) = mpsc::channel(READ_AHEAD);
        let (source, errand, input) =
            (self.source.clone(), self.errand.clone(), self.input.clone());
        let fed = on_thread(move || source.feed(&errand, &input, run.position.as_deref(), send));
        let mut reads =
            pin!(stream::poll_fn(|cx| reads.poll_recv(cx)).then(|read| self.finish(read)));

        let (started, mut from) = (Instant::now(), run.account.read);
        loop {
            let room = self.room_after(0).await?.min(READ_AHEAD);
            let Some(first) = reads.next().await else {
                let worked = from > run.account.read || started.elapsed() > RECOVERED;
                return match fed.await {
                    Err(error) if worked && error.is_transient() => {
                        tracing::warn!(%error, "opening a pipeline's source again");
                        Ok(Pass::Cut)
                    }
                    fed => fed.map(|()| Pass::Over),
                };
            };
            let (output, mut last) = first?;
            let mut outputs = Vec::from_iter(output);
            while outputs.len() < room
                && let Some(Some(next)) = reads.next().now_or_never()
            {
                let output;
                (output, last) = next?;
                outputs.extend(output);
            }

            let step = SourceStep {
                terms: &self.terms,
                job: job.id,
                from,
                to: last,
            };
            from += outputs
                .iter()
                .map(|output| output.account.read)
                .sum::<u64>();
            let committed = self.commit(0, job, &outputs, Some(&step)).await?;
            // Only this job moves the source, so if it is where the commit would have put it, an
            // earlier try succeeded. Should the job be another's by now, the next fence says so.
            if step.to.ended || !(committed || self.row().await?.account.read == from) {
                return Ok(Pass::Over);
            }
        }
    }

    /// Waits for the first segment's output for one read.
    async fn finish(&self, read: Read) -> Result<(Option<Output>, Place), Error> {
        match read.reply {
            Some(reply) => Ok((Some(self.output(0, reply).await?), read.place)),
            None => Ok((None, read.place)),
        }
    }
}

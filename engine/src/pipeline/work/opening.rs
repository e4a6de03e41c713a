//! Making a run ready for a call, which may have declared the pipeline otherwise than the last did.

use braidway_store::{Access, RunId, RunRow, Store, Terms};

use super::Call;
use super::fitting::refusal;
use crate::Error;
use crate::pipeline::outage::{ask, through_outage};
use crate::pipeline::process::{RETRY_CHUNK, RetryInput, damaged_chunk};

/// Gives a run the call's limits and its shape. A failed one is running again.
pub(super) async fn open(
    call: &Call,
    id: RunId,
    reject_limit: f64,
    max_rejects: Option<u64>,
) -> Result<RunRow, Error> {
    let run = ask!(
        call.engine,
        Write,
        runs().open_run(id, reject_limit, max_rejects)
    )?;
    reshape(call, run.ok_or(Error::RunNotFound(id))?).await
}

/// Gives a run the call's edges and shape. If it holds items that they have no edge for, or that
/// would skip or repeat a part, it fails, and keeps them.
pub(super) async fn reshape(call: &Call, mut run: RunRow) -> Result<RunRow, Error> {
    let (store, terms, id) = (call.engine.store(), call.plan.terms(), run.id);
    if run.account.held > 0 {
        through_outage(store, || unpack_retry_chunks(store, &run)).await?;
    }
    if let Some(reason) = through_outage(store, || refusal(call, &run)).await? {
        let error = Error::run(&run.pipeline, reason);
        fail(store, id, &run.terms, &error).await;
        return Err(error);
    }
    if run.terms != terms {
        let changed = ask!(
            call.engine,
            Write,
            runs().reshape(id, &terms.edges, &terms.shape)
        )?;
        run = changed.ok_or(Error::RunNotFound(id))?;
    }
    if run.terms == terms {
        return Ok(run);
    }
    // A stage may have taken its first items since it was looked at.
    let reason = if let Some(reason) = through_outage(store, || refusal(call, &run)).await? {
        reason
    } else if run.terms.edges != terms.edges {
        format!(
            "it holds items on the durable edges {:?}, but now declares {:?}; restore those that \
             hold items until they are empty, or cancel run {id}",
            run.terms.edges, terms.edges,
        )
    } else {
        let moves = terms.edges.iter().filter_map(|edge| {
            let part = run.moved_across(edge, &terms.shape)?;
            Some(format!(
                "`{part}` has moved across the durable edge `{edge}`"
            ))
        });
        format!(
            "{}, so items that it holds would skip a part or pass it twice; restore the order \
             until they have gone on, or cancel run {id}",
            moves.collect::<Vec<_>>().join(" and "),
        )
    };
    let error = Error::run(&run.pipeline, reason);
    fail(store, id, &run.terms, &error).await;
    Err(error)
}

/// Format 1 kept retried rejects in chunks. They become rejects that are marked for a retry.
async fn unpack_retry_chunks(store: &Store, run: &RunRow) -> Result<(), Error> {
    let chunks = store
        .session(Access::Read)
        .await?
        .chunks()
        .chunks_in_format(run.id, RETRY_CHUNK)
        .await?;
    for (chunk, segment) in chunks {
        let mut session = store.session(Access::Write).await?;
        let Some(payload) = session.chunks().payload(chunk).await? else {
            continue;
        };
        let edge = run.terms.edge(segment as u32);
        let start = if edge.is_empty() { &run.pipeline } else { edge };
        let damaged = || Error::run(&run.pipeline, damaged_chunk(run.id, chunk, start));
        let rejects = RetryInput::rejects_in_chunk(&payload, start, edge).ok_or_else(damaged)?;
        session
            .rejects()
            .reject_chunk(run.id, chunk, &rejects)
            .await?;
    }
    Ok(())
}

/// Records why a run cannot go on, if the database allows. Otherwise the next process finds out.
pub(super) async fn fail(store: &Store, run: RunId, terms: &Terms, error: &Error) {
    let reason = match error {
        // What has become of this process says nothing about the run, which others may share.
        Error::Execution(_) => return,
        Error::Run { reason, .. } => reason.clone(),
        other => other.to_string(),
    };
    let record = async {
        store
            .session(Access::Write)
            .await?
            .runs()
            .fail_run(run, terms, &reason)
            .await
    };
    if let Err(error) = record.await {
        tracing::warn!(%run, %error, "a run's failure could not be recorded");
    }
}

//! Deciding which run an input belongs to.
//!
//! An input is known by its content, so a repaired file would be a new input, and what had been
//! loaded of it would load twice. Hence an unfinished run keeps its place: other content there
//! continues that run if all that it has read is unchanged, and is refused if not. An input that
//! grows, such as a glob, keeps its place even once its run has finished.

use std::sync::Arc;

use braidway_store::{Access, NewRun, RunRow, Session, Store, Terms};

use super::reading::{Feed, on_thread};
use super::work::{Duty, through_outage};
use super::{Part, RunId};
use crate::Error;
use crate::source::Input;

/// Finds or creates the run of a pipeline over its input, with a job for all its unfinished work.
pub(super) async fn open(
    store: &Store,
    pipeline: &str,
    source: &Arc<dyn Feed>,
    edges: Vec<String>,
    shape: &[Part],
    reject_limit: f64,
) -> Result<(Input, RunRow), Error> {
    let checked = source.clone();
    let input = on_thread(move || checked.check()).await?;
    let known = store
        .session(Access::Read)
        .await?
        .fingerprint(pipeline, &input.stamp)
        .await?;
    let hashed = source.clone();
    let fingerprint = match known {
        Some(fingerprint) => fingerprint,
        None => on_thread(move || hashed.fingerprint()).await?,
    };
    let terms = Terms {
        fingerprint,
        edges,
        shape: shape.to_vec(),
    };
    let new = NewRun {
        pipeline,
        terms: &terms,
        input_name: &input.name,
        input_stamp: &input.stamp,
        input_size: input.size,
        input_grows: input.grows,
        reject_limit,
    };
    succeed_predecessor(store, new, source).await?;

    let open = || async { Ok(store.session(Access::Write).await?.open_run(new).await?) };
    let run = through_outage(open).await?;
    Ok((input, reshape(store, run, terms.edges, shape).await?))
}

/// Gives a run these edges and this shape, and a job for all its unfinished work. If it holds items
/// that they have no place for, or that would skip or repeat a part, it fails, and keeps them.
pub(super) async fn reshape(
    store: &Store,
    mut run: RunRow,
    edges: Vec<String>,
    shape: &[Part],
) -> Result<RunRow, Error> {
    if run.terms.edges != edges || run.terms.shape != shape {
        let (id, edges) = (run.id, &edges);
        let change = || async move {
            let mut session = store.session(Access::Write).await?;
            Ok(session.reshape(id, edges, shape).await?)
        };
        run = through_outage(change)
            .await?
            .ok_or(Error::RunNotFound(id))?;
    }
    if run.terms.edges != edges {
        let reason = format!(
            "it holds items on the durable edges {:?}, but now declares {edges:?}; restore \
             those that hold items until they are empty, or cancel run {}",
            run.terms.edges, run.id,
        );
        let error = Error::run(&run.pipeline, reason);
        fail(store, &run, &error).await;
        return Err(error);
    }
    if run.terms.shape != shape {
        let moves = edges.iter().filter_map(|edge| {
            let part = run.moved_across(edge, shape)?;
            Some(format!(
                "`{part}` has moved across the durable edge `{edge}`"
            ))
        });
        let reason = format!(
            "{}, so items that it holds would skip a part or pass it twice; restore the order \
             until they have gone on, or cancel run {}",
            moves.collect::<Vec<_>>().join(" and "),
            run.id,
        );
        let error = Error::run(&run.pipeline, reason);
        fail(store, &run, &error).await;
        return Err(error);
    }
    adopt_orphans(store, &run).await?;
    Ok(run)
}

/// Records why a run cannot go on, if the database allows. Otherwise the next process finds out.
pub(super) async fn fail(store: &Store, run: &RunRow, error: &Error) {
    let reason = match error {
        Error::Run { reason, .. } => reason.clone(),
        other => other.to_string(),
    };
    let record = async {
        let mut session = store.session(Access::Write).await?;
        session.fail_run(run.id, &run.terms, &reason).await
    };
    if let Err(error) = record.await {
        tracing::warn!(run = %run.id, %error, "a run's failure could not be recorded");
    }
}

async fn succeed_predecessor(
    store: &Store,
    new: NewRun<'_>,
    source: &Arc<dyn Feed>,
) -> Result<(), Error> {
    let find = || async { Ok(store.session(Access::Read).await?.predecessor(new).await?) };
    while let Some(old) = through_outage(find).await? {
        let (source, position) = (source.clone(), old.position.clone());
        let unchanged = move || position.map_or(Ok(true), |position| source.leads_to(&position));
        if (old.source_ended && !new.input_grows) || !on_thread(unchanged).await? {
            return Err(Error::run(
                new.pipeline,
                format!(
                    "{} has changed within the {} records that its run {} has read, so \
                 going on could load some twice; restore it, or remove what was loaded and \
                 delete that run",
                    new.input_name, old.account.read, old.id,
                ),
            ));
        }
        store
            .session(Access::Write)
            .await?
            .rebind(&old, &new.terms.fingerprint)
            .await?;
    }
    Ok(())
}

pub(super) async fn adopt_orphans(store: &Store, run: &RunRow) -> Result<(), Error> {
    through_outage(|| async { adopt(&mut store.session(Access::Write).await?, run.id).await }).await
}

pub(super) async fn adopt(session: &mut Session<'_>, run: RunId) -> Result<(), Error> {
    let job = |task| Duty::of(task).job(run);
    Ok(session.adopt_orphans(run, job).await?)
}

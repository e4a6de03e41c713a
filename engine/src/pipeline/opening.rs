//! Deciding which run an input belongs to.
//!
//! An input is known by its content, so a repaired file would be a new input, and what had been
//! loaded of it would load twice. Hence an unfinished run keeps its place: other content there
//! continues that run if all that it has read is unchanged, and is refused if not. An input that
//! grows, such as a glob, keeps its place even once its run has finished.
//!
//! Different inputs may share files. So a run takes its files in the transaction that opens it, and
//! leaves out those that another run of the pipeline has loaded.

use std::sync::Arc;

use braidway_store::{Access, NewRun, Overlap, RunRow, RunState, Session, Store, Terms};

use super::reading::{Feed, on_thread};
use super::seal::unseal_text;
use super::work::{Duty, through_outage};
use super::{Part, RunId, Skipped};
use crate::source::{Identity, Input, InputFile};
use crate::{Error, ExecutionError};

/// Finds or creates the run of a pipeline over its input, with a job for all its unfinished work.
pub(super) async fn open(
    store: &Store,
    pipeline: &str,
    source: &Arc<dyn Feed>,
    edges: Vec<String>,
    shape: &[Part],
    reject_limit: f64,
) -> Result<(Input, RunRow, Vec<Skipped>), Error> {
    let checked = source.clone();
    let mut input = on_thread(move || checked.check()).await?;
    let known = store
        .session(Access::Read)
        .await?
        .fingerprint(pipeline, &input.stamp)
        .await?;
    let mut must_hash = known.is_none();
    let mut terms = Terms {
        fingerprint: known.unwrap_or_default(),
        edges,
        shape: shape.to_vec(),
    };
    let mut files = None;
    let (run, skipped) = loop {
        if must_hash && files.is_none() {
            let identity = identify(source, &input).await?;
            (terms.fingerprint, files) = (identity.fingerprint, Some(identity.files));
        }
        let new = NewRun {
            pipeline,
            terms: &terms,
            input_name: &input.name,
            input_stamp: &input.stamp,
            input_size: input.size,
            input_grows: input.grows,
            reject_limit,
        };
        let old = predecessor(store, new, source).await?;
        match through_outage(|| try_open(store, new, old.as_ref(), files.as_deref())).await? {
            Some(opened) => break opened,
            None => must_hash = true,
        }
    };
    input.skip = skipped.iter().map(|skipped| skipped.file.index).collect();
    let run = reshape(store, run, terms.edges, shape).await?;
    Ok((input, run, skipped))
}

/// The identity is stored under the input's stamp, so both must be of the same files.
async fn identify(source: &Arc<dyn Feed>, input: &Input) -> Result<Identity, Error> {
    let hashed = source.clone();
    let (identity, now) = on_thread(move || Ok((hashed.identify()?, hashed.check()?))).await?;
    if now.stamp != input.stamp {
        let name = &input.name;
        let cause = format!("{name} changed while it was being read; run again once it is still");
        return Err(Error::Source(cause.into()));
    }
    Ok(identity)
}

/// Opens a run as the successor of `old`, and takes its `files`, which are `None` if its stamp was
/// known. Does nothing if another process has meanwhile outdated either.
async fn try_open(
    store: &Store,
    new: NewRun<'_>,
    old: Option<&RunRow>,
    files: Option<&[InputFile]>,
) -> Result<Option<(RunRow, Vec<Skipped>)>, Error> {
    let fingerprint = &new.terms.fingerprint;
    let mut tx = store.atomic(None, Access::Write).await?;
    tx.lock_pipeline(new.pipeline).await?;
    if files.is_none() {
        let known = tx.fingerprint(new.pipeline, new.input_stamp).await?;
        if known.as_ref() != Some(fingerprint) {
            return Ok(None);
        }
    }
    if let Some(now) = tx.predecessor(new).await? {
        match old.filter(|old| (old.id, &old.position) == (now.id, &now.position)) {
            Some(old) if tx.rebind(old, fingerprint).await? => {}
            _ => return Ok(None),
        }
    }
    let run = tx.open_run(new).await?;
    // A cancelled run will read nothing more, so it must keep no new file from the others.
    if let Some(files) = files.filter(|_| run.state != RunState::Cancelled) {
        let taken = tx.take_files(&run, files).await?;
        taken.map_err(|overlap| refuse(new, &overlap))?;
    }
    let skipped = tx.skipped_files(run.id).await?;
    tx.commit().await?;
    Ok(Some((run, skipped)))
}

fn refuse(new: NewRun<'_>, Overlap { file, run }: &Overlap) -> Error {
    let (state, remedy) = match run.state {
        RunState::Cancelled => ("was cancelled", "leave the file out"),
        _ => ("has not finished", "finish that run first"),
    };
    let reason = format!(
        "`{file}` in {} has the same text as a file of run {} over {}, which {state}, so its \
         records could load twice; {remedy}, or remove what was loaded and delete that run",
        new.input_name, run.id, run.input_name,
    );
    Error::run(new.pipeline, reason)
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
        // A panic in this process's threads says nothing about the run, which others may share.
        Error::Execution(
            ExecutionError::Thread(_)
            | ExecutionError::Actor(_)
            | ExecutionError::CallPanicked { .. }
            | ExecutionError::PartPanicked { .. },
        ) => return,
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

/// The run that `new` continues, if any. Fails if what that run has read has changed.
async fn predecessor(
    store: &Store,
    new: NewRun<'_>,
    source: &Arc<dyn Feed>,
) -> Result<Option<RunRow>, Error> {
    let find = || async { Ok(store.session(Access::Read).await?.predecessor(new).await?) };
    let Some(old) = through_outage(find).await? else {
        return Ok(None);
    };
    let damaged = || {
        let reason = format!(
            "the stored position of run {} in {} is damaged, so it is not known what that run has \
             read; restore it in `braidway_run` from a backup and run again, or remove what was \
             loaded and delete that run",
            old.id, old.input_name,
        );
        Error::run(new.pipeline, reason)
    };
    let unseal = |sealed| unseal_text(sealed).map(str::to_owned).ok_or_else(damaged);
    let position = old.position.as_deref().map(unseal).transpose()?;
    let source = source.clone();
    let unchanged = move || position.map_or(Ok(true), |position| source.leads_to(&position));
    if (old.source_ended && !new.input_grows) || !on_thread(unchanged).await? {
        let reason = format!(
            "{} has changed within the {} records that its run {} has read, so going on could \
             load some twice; restore it, or remove what was loaded and delete that run",
            new.input_name, old.account.read, old.id,
        );
        return Err(Error::run(new.pipeline, reason));
    }
    Ok(Some(old))
}

pub(super) async fn adopt_orphans(store: &Store, run: &RunRow) -> Result<(), Error> {
    through_outage(|| async { adopt(&mut store.session(Access::Write).await?, run.id).await }).await
}

pub(super) async fn adopt(session: &mut Session<'_>, run: RunId) -> Result<(), Error> {
    let job = |task| Duty::of(task).job(run);
    Ok(session.adopt_orphans(run, job).await?)
}

//! Deciding which run an input belongs to.
//!
//! An input is known by its content, so a repaired file would be a new input, and what had been
//! loaded of it would load twice. Hence an unfinished run keeps its place: other content there
//! continues that run if all that it has read is unchanged, and is refused if not. An input that
//! grows, such as a glob, keeps its place even once its run has finished.

use std::sync::Arc;

use braidway_store::{Access, NewRun, RunRow, Store, Terms};

use super::commit;
use super::reading::{Feed, on_thread};
use super::work::through_outage;
use crate::Error;
use crate::source::Input;

/// Finds or creates the run of a pipeline over its input, with a job for all its unfinished work.
pub(super) async fn open(
    store: &Store,
    pipeline: &str,
    source: &Arc<dyn Feed>,
    edges: Vec<String>,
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
    let terms = Terms { fingerprint, edges };
    let new = NewRun {
        pipeline,
        terms: &terms,
        input_name: &input.name,
        input_stamp: &input.stamp,
        input_size: input.size,
        input_grows: input.grows,
    };
    succeed_predecessor(store, new, source).await?;

    let open = || async { Ok(store.session(Access::Write).await?.open_run(new).await?) };
    let run = through_outage(open).await?;
    if run.terms != terms {
        return Err(Error::run(
            pipeline,
            format!(
                "it holds items on the durable edges {:?}, but now declares {:?}; \
             restore those edges until this input is finished",
                run.terms.edges, terms.edges,
            ),
        ));
    }
    adopt_orphans(store, &run).await?;
    Ok((input, run))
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
    through_outage(|| async {
        let mut session = store.session(Access::Write).await?;
        Ok(session
            .adopt_orphans(run.id, |segment| commit::job(run.id, segment))
            .await?)
    })
    .await
}

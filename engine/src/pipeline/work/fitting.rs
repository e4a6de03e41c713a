//! Whether the state that a run has stored fits the pipeline as a call declares it.

use braidway_store::{Access, CellBytes, KeyGroup, RunRow, Session};

use super::Call;
use crate::Error;
use crate::pipeline::state::{Fit, Slot, unseal};

/// Why the call must not take the run over, if it must not.
pub(super) async fn refusal(call: &Call, run: &RunRow) -> Result<Option<String>, Error> {
    let (id, parts) = (run.id, &call.plan.parts);
    if call.plan.fits.is_empty() && run.terms.shape == *parts {
        return Ok(None);
    }
    let drop_it = |name: &str| {
        format!(
            "or begin it afresh with `Engine::drop_state` or `braidway runs drop-state {id} {name:?}`"
        )
    };
    let mut session = call.engine.store().session(Access::Read).await?;
    let mut misfits = session.stages().misfits(id, parts).await?;
    misfits.retain(|stage| stage.is_in(&run.terms.shape, parts));
    let stages = session.stages().stage_statuses(id, None).await?;
    if let Some(stage) = misfits.iter().find(|stage| !stage.is_empty) {
        let (name, was) = (&stage.name, &stage.signature);
        let part = parts.iter().find(|part| part.name == *name);
        let problem = match part.and_then(|part| part.state.as_ref()) {
            Some(is) => format!("was {was}, and its state does not fit {is}; change it back"),
            None => format!("was {was} and has state, but is no longer declared; restore its name"),
        };
        let first = match stages.get(name).map_or(0, |stage| stage.backlog().items) {
            0 => String::new(),
            items => format!(
                ". {items} items wait for it, so first run or serve it as it was until they have \
                 gone on, or cancel run {id}"
            ),
        };
        return Ok(Some(format!(
            "`{name}` {problem}, {}{first}",
            drop_it(name)
        )));
    }

    for (name, fit) in &call.plan.fits {
        let Some(stage) = stages.get(name) else {
            continue;
        };
        if let Some(error) = first_misfit(&mut session, stage.id, *fit).await? {
            return Ok(Some(format!(
                "the state of `{name}` no longer fits its type ({error}); restore the type, give new \
                 fields a default, {}",
                drop_it(name)
            )));
        }
        let moved = run.moved_across(name, parts);
        if let Some(part) = moved.filter(|_| stage.backlog().items > 0) {
            return Ok(Some(format!(
                "`{part}` has moved across the keyed stage `{name}`, so items that wait for that would \
                 skip a part or pass it twice; restore the order until they have gone on, or cancel run {id}"
            )));
        }
    }
    Ok(None)
}

/// Tries the first and last cell of each kind in each group. Any other that does not fit, and any that is
/// damaged, stops the run when it is needed.
async fn first_misfit(
    session: &mut Session<'_>,
    stage: i64,
    fit: Fit,
) -> Result<Option<String>, Error> {
    for (number, outlook) in (0..).zip(session.stages().outlooks(stage).await?) {
        let names = outlook.ends.into_iter().flatten().flatten();
        let names = Vec::from_iter(names.map(CellBytes::from_vec));
        if names.is_empty() {
            continue;
        }
        let group = KeyGroup { stage, number };
        for (name, _, value) in session.stages().cells(group, &names).await? {
            if let Some(((slot, key), value)) = Slot::parse(&name).zip(unseal(&name, &value))
                && let Err(error) = fit(slot, key, value)
            {
                return Ok(Some(error));
            }
        }
    }
    Ok(None)
}

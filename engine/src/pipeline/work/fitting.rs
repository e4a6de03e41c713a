//! Whether the state that a run has stored fits the pipeline as a call declares it.

use braidway_store::{Access, CellBytes, KeyGroup, Part, PartKind, RunRow, Session};

use super::Call;
use crate::Error;
use crate::pipeline::state::{Fit, Slot, unseal};
use crate::source::effect::Effect;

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
    if let Some(reason) = other_sources(&mut session, call, run).await? {
        return Ok(Some(reason));
    }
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

/// Why the call's sources would be read again, or would leave state behind, if they would.
async fn other_sources(
    session: &mut Session<'_>,
    call: &Call,
    run: &RunRow,
) -> Result<Option<String>, Error> {
    let (plan, id) = (&call.plan, run.id);
    let was = run
        .terms
        .shape
        .iter()
        .filter(|it| it.kind == PartKind::Source);
    let places = was.enumerate().filter(|_| run.account.read > 0);
    for (place, Part { name, .. }) in places {
        let is = plan.sources().position(|(it, _)| plan.start(it) == name);
        if is.is_some_and(|is| is != place) {
            return Ok(Some(format!(
                "the source `{name}` has another place among the sources, by which run {id} knows what it \
                 has read; restore their order, and join a new one last"
            )));
        }
    }
    let is_new = run.account.read == 0 && plan.keyed().next().is_some();
    let left = plan.sources().next().map(|(_, source)| source.name());
    let Some(left) = left.filter(|_| is_new && plan.effect(0) != Effect::Replaces) else {
        return Ok(None);
    };
    for other in session.stages().other_joins(id, &left).await? {
        let stages = session.stages().misfits(other, &[]).await?;
        if let Some(name) = stages.iter().find(|it| !it.is_empty).map(|it| &it.name) {
            return Ok(Some(format!(
                "run {other} has read {left} with other sources joined to it, and this run would begin \
                 without its state; restore those sources and delete run {id}, or give that state up with \
                 `Engine::drop_state` or `braidway runs drop-state {other} {name:?}`"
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

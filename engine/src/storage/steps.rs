//! Long blocking work, in steps between which it can be stopped.

use crate::threads::blocking;

/// Calls `step` off tokio's workers until it says that it is done.
pub(crate) async fn in_steps<S: Send + 'static, E: Send + 'static>(
    mut state: S,
    step: fn(&mut S) -> Result<bool, E>,
) -> Result<S, E> {
    loop {
        let done;
        (state, done) = blocking(move || step(&mut state).map(|done| (state, done))).await?;
        if done {
            return Ok(state);
        }
    }
}

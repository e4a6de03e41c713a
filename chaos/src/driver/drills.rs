//! Before the random faults, one process is killed while it holds a job, one completes a job too
//! late, and one has an actor panic. Then one waives a pipeline's order, which the checker must
//! notice. Each step waits for the one before, so no run lacks them.

use std::slice;

use super::process::Seat;
use super::run::{Run, WORKERS, until_none};
use crate::checker;
use crate::error::Result;

/// Gives what did not happen.
pub(super) async fn perform(run: &Run, seats: &mut [Seat<'_>]) -> Result<Vec<String>> {
    let seats: &mut [_; WORKERS] = seats.try_into()?;
    let [first, second, third] = seats;
    let drill = async |seat: &mut Seat<'_>, command, event| {
        seat.say(command).await;
        run.hear(slice::from_ref(seat), event).await
    };
    let recovery = async {
        let missed = drill(second, "hold", "holding").await?;
        second.kill().await?;
        second.revive()?;
        Ok(missed)
    };
    let (restart, recovery, refusal) = tokio::try_join!(
        drill(first, "panic waker", "restarted"),
        recovery,
        drill(third, "overtake", "refused"),
    )?;
    let disorder = drill(third, "waive", "waived").await?;
    let rest = until_none(async || checker::undrilled(&run.database).await).await?;
    Ok([restart, recovery, refusal, disorder, rest].concat())
}

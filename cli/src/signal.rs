//! Being asked to stop.

use std::io;

/// Ends at Ctrl-C or a request to terminate. It listens from this call, not from its first poll.
#[cfg(unix)]
pub(crate) fn stop() -> io::Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(crate) fn stop() -> io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}

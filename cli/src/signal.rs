//! Being asked to stop.

use std::io;

use tokio_util::sync::CancellationToken;

use crate::failure::Failure;

/// The first request to stop, and the second, which means at once.
#[derive(Clone, Default)]
pub(crate) struct Stops {
    pub(crate) first: CancellationToken,
    pub(crate) second: CancellationToken,
}

impl Stops {
    pub(crate) fn listen() -> Result<Self, Failure> {
        let deaf = |cause| Failure::new(format!("cannot listen for Ctrl-C: {cause}"));
        let (stops, signal) = (Self::default(), stop().map_err(deaf)?);
        let Self { first, second } = stops.clone();
        tokio::spawn(async move {
            signal.await;
            let again = stop();
            first.cancel();
            if let Ok(again) = again {
                again.await;
            }
            second.cancel();
        });
        Ok(stops)
    }
}

/// Ends at Ctrl-C or a request to terminate. It listens from this call, not from its first poll.
#[cfg(unix)]
pub(crate) fn stop() -> io::Result<impl Future<Output: Send> + Send> {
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
pub(crate) fn stop() -> io::Result<impl Future<Output: Send> + Send> {
    Ok(tokio::signal::ctrl_c())
}

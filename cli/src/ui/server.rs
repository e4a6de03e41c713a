//! Accepting connections, and limiting what a client can hold.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Sleep, sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long a client may take to send a request's head or its body, or to take more of a reply.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// Further clients wait in the listener's backlog.
const MAX_CONNECTIONS: u32 = 200;
const MAX_HEAD_BYTES: usize = 64 * 1024;

/// How long the requests under way have to finish, after a stop.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// Serves until `stop` ends.
pub(super) async fn serve(listener: TcpListener, router: Router, stop: impl Future) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
    let stopping = CancellationToken::new();
    let accept = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let talk = talk(stream, router.clone(), stopping.clone());
                    tokio::spawn(async move { (talk.await, place) });
                }
                // The client has gone, or descriptors have run out until another does.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    tokio::select! {
        () = accept => {}
        _ = stop => {}
    }
    drop(listener);
    stopping.cancel();
    let _ = timeout(GRACE, places.acquire_many(MAX_CONNECTIONS)).await;
}

async fn talk(stream: TcpStream, router: Router, stopping: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let socket = TokioIo::new(Socket {
        stream,
        stall: None,
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(socket, TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    // A connection's failure concerns only its client.
    tokio::select! {
        _ = &mut connection => return,
        () = stopping.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// A stream whose writes fail once the client has taken nothing for [`PATIENCE`].
struct Socket<S> {
    stream: S,
    stall: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(cx, bytes) {
            self.stall = None;
            return Poll::Ready(written);
        }
        let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(PATIENCE)));
        ready!(stall.as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_is_served_and_one_that_stops_is_dropped() {
        let (stream, mut client) = tokio::io::duplex(1);
        let stall = None;
        let mut socket = Socket { stream, stall };
        let read = async {
            for _ in 0..5 {
                sleep(PATIENCE / 2).await;
                client.read_u8().await.unwrap();
            }
        };
        tokio::join!(socket.write_all(&[0; 6]), read).0.unwrap();
        let stopped = socket.write_all(&[0]).await;
        assert_eq!(stopped.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}

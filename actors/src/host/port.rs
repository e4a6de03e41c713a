//! An actor's outputs. A full edge holds back the actor's inputs, and not its mailbox.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{self, Poll, ready};

use braidway_graph::{Host, Outlet, SendError};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

/// The most items that wait in a port.
const BACKLOG: usize = 1024;

/// Where an actor puts the items of one [output](crate::ActorNode::output).
///
/// The output closes when the actor has ended and all that it pushed has been sent.
pub struct Port<T> {
    buffer: Arc<Mutex<Buffer<T>>>,
    congestion: Arc<Congestion>,
}

impl<T> Port<T> {
    /// Passes `item` on, by the edge's overflow policy. As for a stage, a refusal fails the node.
    ///
    /// If the policy is to wait, the item waits in the port. Until it has left, the actor answers
    /// messages but gets no items. A push that makes 1,024 waiting items blocks the actor's thread
    /// until they have left. Items that never leave, as after an abort, are counted as
    /// [refused](braidway_graph::metrics::Counter::Refused).
    pub fn push(&mut self, item: T) {
        if !self.buffer.lock().push(item) {
            self.congestion.present.store(true, Relaxed);
            self.congestion.node.wake();
        }
    }
}

impl<T> fmt::Debug for Port<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").finish_non_exhaustive()
    }
}

/// Why an output takes no more items.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("an output has closed")]
    Closed,
    #[error("output `{port}` refused an item: {cause}; give it a policy that waits or drops")]
    Full { port: String, cause: SendError<()> },
}

struct Buffer<T> {
    name: String,
    /// `None` once the node has ended.
    outlet: Option<Outlet<T>>,
    backlog: Vec<T>,
    refusal: Option<SendError<()>>,
    /// Set once the node runs.
    host: Arc<OnceLock<Host>>,
}

impl<T> Buffer<T> {
    fn count_lost(&self, items: usize) {
        if let Some(host) = self.host.get() {
            host.refused(items as u64);
        }
    }

    /// Returns whether that leaves the node nothing to attend to.
    fn push(&mut self, mut item: T) -> bool {
        let (Some(outlet), None) = (&mut self.outlet, self.refusal) else {
            self.count_lost(1);
            return false;
        };
        if self.backlog.is_empty() {
            match outlet.try_send(item) {
                Ok(_) => return true,
                Err(refused) => item = refused.into_inner(),
            }
        }
        self.backlog.push(item);
        if self.backlog.len() == BACKLOG {
            self.refusal = outlet.blocking_send_all(&mut self.backlog).err();
        }
        false
    }
}

/// The node's side of a port.
trait Output: Send + Sync {
    fn poll_flush(&self, cx: &mut task::Context<'_>) -> Poll<Result<(), Refusal>>;

    fn close(&self);
}

impl<T: Send> Output for Mutex<Buffer<T>> {
    fn poll_flush(&self, cx: &mut task::Context<'_>) -> Poll<Result<(), Refusal>> {
        let buffer = &mut *self.lock();
        if let (Some(outlet), None) = (&mut buffer.outlet, buffer.refusal) {
            buffer.refusal = ready!(outlet.poll_send_all(cx, &mut buffer.backlog)).err();
        }
        Poll::Ready(match buffer.refusal {
            None => Ok(()),
            Some(SendError::Closed(())) => Err(Refusal::Closed),
            Some(cause) => Err(Refusal::Full {
                port: buffer.name.clone(),
                cause,
            }),
        })
    }

    fn close(&self) {
        let mut buffer = self.lock();
        buffer.outlet = None;
        buffer.count_lost(buffer.backlog.len());
        buffer.backlog.clear();
    }
}

#[derive(Default)]
struct Congestion {
    /// Some port needs flushing. This only holds items back; the wake-up has the ports flushed.
    present: AtomicBool,
    node: AtomicWaker,
}

/// All of a node's outputs. Dropping it closes them, wherever their ports are.
#[derive(Default)]
pub(super) struct Outputs {
    buffers: Vec<Arc<dyn Output>>,
    host: Arc<OnceLock<Host>>,
    congestion: Arc<Congestion>,
}

impl Outputs {
    pub(super) fn add<T: Send + 'static>(&mut self, name: String, outlet: Outlet<T>) -> Port<T> {
        let buffer = Arc::new(Mutex::new(Buffer {
            name,
            outlet: Some(outlet),
            backlog: Vec::new(),
            refusal: None,
            host: Arc::clone(&self.host),
        }));
        self.buffers.push(buffer.clone());
        let congestion = Arc::clone(&self.congestion);
        Port { buffer, congestion }
    }

    /// Has the items that the ports lose counted by `host`.
    pub(super) fn report_to(&self, host: &Host) {
        self.host.get_or_init(|| host.clone());
    }

    #[inline]
    pub(super) fn are_congested(&self) -> bool {
        self.congestion.present.load(Relaxed)
    }

    /// Ready when no item waits in a port. The task is woken when that changes, either way.
    pub(super) fn poll_flush(&self, cx: &mut task::Context<'_>) -> Poll<Result<(), Refusal>> {
        self.congestion.node.register(cx.waker());
        let mut waiting = false;
        for buffer in &self.buffers {
            waiting |= buffer.poll_flush(cx)?.is_pending();
        }
        self.congestion.present.store(waiting, Relaxed);
        if waiting {
            Poll::Pending
        } else {
            Poll::Ready(Ok(()))
        }
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        for buffer in &self.buffers {
            buffer.close();
        }
    }
}

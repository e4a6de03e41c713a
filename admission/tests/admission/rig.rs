use std::{
    fmt,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Wake, Waker},
};

use braidway_admission::{
    Call, Cause, Endpoint, Error, Guard, Inbox, InboxOptions, Options, Outcome, Reason, Receipt,
    Request, Runtime,
};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

pub(crate) struct Rig {
    pub(crate) owner: CancellationToken,
    pub(crate) runtime: Runtime,
    pub(crate) inbox: Inbox<u32>,
    pub(crate) endpoint: Endpoint<u32>,
}

/// An operation whose producer has returned, kept live and unresolved.
#[derive(Debug)]
pub(crate) struct Open {
    pub(crate) guard: Guard,
    pub(crate) call: Call<u32>,
    pub(crate) receipt: Receipt<u32>,
}

pub(crate) type Opening<'a> = Pin<Box<dyn Future<Output = Result<Open, Error>> + 'a>>;

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(Options::default(), InboxOptions::default())
    }

    pub(crate) fn limited(max_active: usize, max_queued: usize, max_work_bytes: u64) -> Self {
        let options = Options {
            max_active,
            max_queued,
            max_work_bytes,
            ..Options::default()
        };
        Self::with(options, InboxOptions::default())
    }

    pub(crate) fn with(options: Options, inbox: InboxOptions) -> Self {
        let owner = CancellationToken::new();
        let runtime = Runtime::new(&owner, options).unwrap();
        let inbox = Inbox::new(inbox).unwrap();
        let endpoint = Endpoint::new(&runtime, &inbox);
        Self {
            owner,
            runtime,
            inbox,
            endpoint,
        }
    }

    pub(crate) fn submit(&self, request: Request) -> Opening<'_> {
        Box::pin(async move {
            let mut kept = None;
            let slot = &mut kept;
            let producer = |call: Call<u32>| async move {
                *slot = Some((call.hold()?, call));
                Ok(())
            };
            let receipt = self.endpoint.run(request, producer).await?;
            let (guard, call) = kept.expect("the producer ran");
            Ok(Open {
                guard,
                call,
                receipt,
            })
        })
    }

    pub(crate) fn open(&self, work_bytes: u64) -> Open {
        now(self.submit(request(work_bytes))).unwrap()
    }

    pub(crate) fn enqueue(&self, request: Request) -> Opening<'_> {
        let mut waiter = self.submit(request);
        assert!(is_pending(&mut waiter));
        waiter
    }

    /// Runs an operation to its release.
    pub(crate) fn finish(&self, outcome: Outcome<u32>) -> Receipt<u32> {
        now(self
            .endpoint
            .run(request(1), |call| async { call.resolve(outcome) }))
        .unwrap()
    }

    /// Why `request` is rejected, having checked that this left no trace.
    pub(crate) fn refusal(&self, request: Request) -> Reason {
        let before = (self.runtime.inspect(), self.inbox.inspect());
        let error = now(self.submit(request)).unwrap_err();
        assert_eq!((self.runtime.inspect(), self.inbox.inspect()), before);
        error.reason()
    }

    pub(crate) fn assert_idle(&self) {
        let usage = self.runtime.inspect();
        assert_eq!((usage.active, usage.active_bytes), (0, 0));
        assert_eq!((usage.queued, usage.queued_bytes), (0, 0));
        assert_eq!(self.inbox.inspect().reserved, 0);
    }
}

impl Open {
    pub(crate) fn child(&self) -> Request {
        self.call.scope().child("test.child", 10)
    }
}

pub(crate) fn request(work_bytes: u64) -> Request {
    Request::new("test.call", work_bytes, 10)
}

pub(crate) fn now<F: Future>(future: F) -> F::Output {
    future.now_or_never().expect("no need to wait")
}

pub(crate) fn is_pending(future: impl Future) -> bool {
    future.now_or_never().is_none()
}

pub(crate) fn cancelled() -> CancellationToken {
    let token = CancellationToken::new();
    token.cancel();
    token
}

pub(crate) fn own(cause: Option<&Cause>) -> &Error {
    cause
        .expect("an error")
        .downcast_ref()
        .expect("the runtime's error")
}

/// An error that must never be formatted.
pub(crate) struct Foreign(pub(crate) u32);

impl fmt::Debug for Foreign {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("a foreign formatter was called")
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Foreign {}

/// Calls its function when dropped.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Polls `future`, checks that it waits, and returns its output once `event` has woken it.
pub(crate) fn woken_by<F: Future>(future: F, event: impl FnOnce()) -> F::Output {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    let flag = Arc::new(Flag(AtomicBool::new(false)));
    let waker = Waker::from(Arc::clone(&flag));
    let mut future = std::pin::pin!(future);
    assert!(
        future
            .as_mut()
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    event();
    assert!(flag.0.load(SeqCst), "the waiter was not woken");
    now(future)
}

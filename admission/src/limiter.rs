//! The short path: an outside call under a runtime, with its result handed straight back.

use tokio_util::sync::CancellationToken;

use crate::{Call, Endpoint, Error, Observer, Options, Outcome, Request, Runtime};

/// Bounds how many calls run at once; the others wait in order of arrival. Clones share the limit.
///
/// The caller receives each result, so there is no inbox to drain. For a rate, a timeout or
/// retries, use a [`Policy`](crate::Policy).
///
/// ```
/// # use braidway_admission::Limiter;
/// # async fn locate(_: &str) -> std::io::Result<u32> { Ok(7) }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let geocoder = Limiter::new(8)?;
/// let place = geocoder.call("geo.locate", locate("Oslo")).await??;
/// # assert_eq!(place, 7);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Limiter(Endpoint<()>);

impl Limiter {
    /// Lets `max_active` calls run, and 4,096 more wait. Zero selects 16.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidOptions`](crate::Reason::InvalidOptions) above 1,024.
    pub fn new(max_active: usize) -> Result<Self, Error> {
        let options = Options {
            max_active,
            max_queued: 4096,
            ..Options::default()
        };
        Ok(Self::on(&Runtime::new(&CancellationToken::new(), options)?))
    }

    /// Uses the limits of `runtime`, through which the calls can be inspected and closed. Each call
    /// declares one byte, and waits only if [`max_queued`](Options::max_queued) allows.
    pub fn on(runtime: &Runtime) -> Self {
        Self(Endpoint::unrecorded(runtime))
    }

    /// Reports each phase of the calls to `observer`.
    #[must_use]
    pub fn observed_by(self, observer: &Observer) -> Self {
        Self(self.0.observed_by(observer))
    }

    /// Waits for a turn, then runs `work` in the caller's task and returns its result. Closing the
    /// runtime lets work that has begun finish. `work` must not wait for another call under the
    /// same limit, whose turn might never come.
    ///
    /// # Errors
    ///
    /// The outer error is a rejection, as in [`Endpoint::run`], and then `work` was never polled;
    /// or it is [`Reason::Panicked`](crate::Reason::Panicked).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `work`, and frees its slot.
    pub async fn call<T, E>(
        &self,
        label: &'static str,
        work: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<Result<T, E>, Error> {
        let mut returned = None;
        let slot = &mut returned;
        let producer = move |call: Call<()>| async move {
            let result = work.await;
            call.resolve(match slot.insert(result) {
                Ok(_) => Outcome::empty(),
                Err(_) => Outcome::error("the caller has the error"),
            })
        };
        let receipt = self.0.run(Request::new(label, 1, 1), producer).await?;
        returned.ok_or_else(|| {
            let snapshot = receipt.snapshot();
            let error = snapshot
                .primary_error()
                .and_then(|error| error.downcast_ref::<Error>());
            error
                .expect("the runtime says why work did not return")
                .clone()
        })
    }
}

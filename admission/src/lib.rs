//! Bounded admission of operations, with receipts and evidence.
//!
//! Within one process, a [`Runtime`] admits operations by count and by declared bytes, and knows
//! when their work has really ended. An [`Inbox`] keeps a record of each until a receiver
//! acknowledges it. Nothing here measures memory or survives a crash.
//!
//! Application code needs only a [`Limiter`], or a [`Policy`] for a rate, a timeout and retries. An
//! adapter that must account for each operation uses an [`Endpoint`]:
//!
//! ```
//! use braidway_admission::{Endpoint, Inbox, InboxOptions, Options, Outcome, Request, Runtime};
//! use tokio_util::sync::CancellationToken;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), braidway_admission::Error> {
//! let runtime = Runtime::new(&CancellationToken::new(), Options::default())?;
//! let inbox = Inbox::<u64>::new(InboxOptions::default())?;
//! let endpoint = Endpoint::new(&runtime, &inbox);
//!
//! let request = Request::new("orders.count", 4096, 8);
//! let receipt = endpoint
//!     .start(request, |call| async move { call.resolve(Outcome::value(7)) })
//!     .await?;
//! assert_eq!(receipt.wait().await.value(), Some(&7));
//!
//! // To shut down: stop traffic, close, then drain the evidence.
//! runtime.close().await;
//! inbox.seal();
//! while let Some(delivery) = inbox.next_released().await {
//!     assert_eq!(delivery.snapshot().label(), "orders.count");
//!     delivery.ack()?;
//! }
//! assert_eq!(inbox.inspect().outstanding, 0);
//! # Ok(())
//! # }
//! ```
//!
//! # Who may do what
//!
//! | Handle | Belongs to | May |
//! | --- | --- | --- |
//! | [`Runtime`] | the application | close |
//! | [`Endpoint`] | an adapter | submit |
//! | [`Call`] | the producer, which does the work | resolve once, hold, cancel |
//! | [`Scope`] | work within an operation | create children |
//! | [`Guard`] | work that outlives the producer | delay release |
//! | [`Receipt`] | the caller | observe |
//! | [`Delivery`] | a receiver | acknowledge or retry |
//! | [`Owner`] | the application | replace and close a resource |
//! | [`Resource`] | an adapter | borrow |
//!
//! An operation is *resolved* when its outcome is published, and *released* when its producer has
//! returned, its guards are gone and its children are released. Only a root's release returns
//! capacity.
//!
//! # Waiting
//!
//! Every wait can be dropped without loss, and dropping it cancels no work. Bound one with
//! [`until`] or [`tokio::time::timeout`]. User code never runs under an internal lock, so producers
//! and sinks may inspect and submit; they must not wait for what needs their own return.
//!
//! # Privacy
//!
//! `Debug` and `Display` show no value, request ID or foreign error text. Accessors and
//! [`source`](std::error::Error::source) do.

mod call;
mod cancellation;
mod delivery;
mod dispatch;
mod endpoint;
mod error;
mod family;
mod identity;
mod inbox;
mod limiter;
mod observer;
mod operation;
mod options;
mod outcome;
mod owner;
mod panic;
mod policy;
mod presenter;
mod receipt;
mod records;
mod registry;
mod request;
mod resource;
mod retirement;
mod runtime;
mod slots;
mod snapshot;
mod statistics;
mod wait;

pub use call::{Call, Guard, Scope};
pub use cancellation::Cancellation;
pub use delivery::{Delivery, Unreleased};
pub use endpoint::Endpoint;
pub use error::{Cause, Error, Reason};
pub use identity::Live;
pub use inbox::Inbox;
pub use limiter::Limiter;
pub use observer::{Event, Observer, Phase};
pub use options::{Binding, InboxOptions, Options, ResourceOptions};
pub use outcome::Outcome;
pub use owner::{Configured, Owner};
pub use policy::{CallError, Calls, InvalidCalls, Limit, Policy};
pub use presenter::{Catalog, Fallback, Presentation, Presenter};
pub use receipt::Receipt;
pub use records::InboxUsage;
pub use registry::Usage;
pub use request::Request;
pub use resource::{Lease, Resource, ResourceUsage, Source};
pub use runtime::Runtime;
pub use snapshot::Snapshot;
pub use statistics::{Band, Statistics};
pub use tokio_util::sync::CancellationToken;
pub use wait::until;

/// What only the other crates of Braidway use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::policy::{Ask, Backoff, Grant, Permit, PermitSource, Rate, Setback};
}

//! What a caller declares before any work is admitted.

use std::{fmt, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{Error, Reason, Resource, family::AnyOperation, options::MAX_BYTES};

/// The description of one operation, which borrows an `R`. Submission checks it.
///
/// [`new`](Self::new) describes a root, and [`Scope::child`](crate::Scope::child) a child.
pub struct Request<R = ()> {
    pub(crate) terms: Terms,
    pub(crate) supply: Supply<R>,
}

/// The part of a request that admission reads.
#[derive(Clone)]
pub(crate) struct Terms {
    pub(crate) label: &'static str,
    pub(crate) work_bytes: u64,
    pub(crate) evidence_bytes: u64,
    pub(crate) id: Option<String>,
    pub(crate) lifetime: Vec<CancellationToken>,
    pub(crate) setup: Vec<CancellationToken>,
    pub(crate) parent: Option<Arc<dyn AnyOperation>>,
}

/// Where a call's resource comes from.
pub(crate) enum Supply<R> {
    /// The family's instance, or `()`.
    Given(Arc<R>),
    Borrowed(Resource<R>),
}

impl Request {
    /// Declares what the work holds while it runs, and what its record holds until it is
    /// acknowledged: each from 1 to 2^40 bytes. Neither is measured.
    ///
    /// `label` is a fixed name that is not secret, such as `store.claim`: up to 64 bytes of
    /// dot-separated parts, each `[a-z][a-z0-9_-]*`.
    pub fn new(label: &'static str, work_bytes: u64, evidence_bytes: u64) -> Self {
        let terms = Terms {
            label,
            work_bytes,
            evidence_bytes,
            id: None,
            lifetime: Vec::new(),
            setup: Vec::new(),
            parent: None,
        };
        Self {
            terms,
            supply: Supply::Given(Arc::new(())),
        }
    }

    /// Borrows the generation of `resource` that is current at dispatch, until the root and all its
    /// descendants are released. [`Call::resource`](crate::Call::resource) shows it.
    ///
    /// If there is none to borrow, the producer is skipped and the outcome is
    /// [`Reason::SourceUnavailable`]. Only a root may borrow.
    #[must_use]
    pub fn using<R>(self, resource: &Resource<R>) -> Request<R> {
        Request {
            terms: self.terms,
            supply: Supply::Borrowed(resource.clone()),
        }
    }
}

impl<R> Request<R> {
    /// Adds an opaque ID: up to 256 bytes, with no ASCII control character.
    #[must_use]
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.terms.id = Some(id.into());
        self
    }

    /// Adds a lifetime token, which ends the wait for admission and later cancels the call and its
    /// descendants. Tokens added earlier stay in force.
    #[must_use]
    pub fn cancelled_by(mut self, token: CancellationToken) -> Self {
        self.terms.lifetime.push(token);
        self
    }

    /// Adds a setup token, which ends the wait for admission, prevents borrowing and cancels
    /// [`Call::setup`](crate::Call::setup), but never the call. So a transaction can outlive the
    /// deadline for beginning it.
    #[must_use]
    pub fn setup_cancelled_by(mut self, token: CancellationToken) -> Self {
        self.terms.setup.push(token);
        self
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let terms = &self.terms;
        let is_id = |id: &str| id.len() <= 256 && !id.bytes().any(|byte| byte.is_ascii_control());
        let detail = if !is_label(terms.label) {
            "the label must be up to 64 bytes of dot-separated parts, each `[a-z][a-z0-9_-]*`"
        } else if terms.parent.is_some() && matches!(self.supply, Supply::Borrowed(_)) {
            "a child shares its root's resource; put `using` on the root"
        } else if terms.parent.is_none() && !(1..=MAX_BYTES).contains(&terms.work_bytes) {
            "work bytes must be from 1 to 2^40"
        } else if !(1..=MAX_BYTES).contains(&terms.evidence_bytes) {
            "evidence bytes must be from 1 to 2^40"
        } else if !terms.id.as_deref().is_none_or(is_id) {
            "the ID must be up to 256 bytes, with no control character"
        } else {
            return Ok(());
        };
        Err(Error::explained(Reason::InvalidRequest, detail))
    }
}

impl Terms {
    /// Those that end the wait for admission.
    pub(crate) fn tokens(&self) -> impl Iterator<Item = &CancellationToken> {
        self.lifetime.iter().chain(&self.setup)
    }
}

pub(crate) fn is_label(label: &str) -> bool {
    label.len() <= 64 && label.split('.').all(is_label_part)
}

fn is_label_part(part: &str) -> bool {
    let mut bytes = part.bytes();
    bytes.next().is_some_and(|first| first.is_ascii_lowercase())
        && bytes.all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
}

impl<R> Clone for Request<R> {
    fn clone(&self) -> Self {
        let supply = match &self.supply {
            Supply::Given(instance) => Supply::Given(Arc::clone(instance)),
            Supply::Borrowed(resource) => Supply::Borrowed(resource.clone()),
        };
        Self {
            terms: self.terms.clone(),
            supply,
        }
    }
}

impl<R> fmt::Debug for Request<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("label", &self.terms.label)
            .field("work_bytes", &self.terms.work_bytes)
            .field("evidence_bytes", &self.terms.evidence_bytes)
            .finish_non_exhaustive()
    }
}

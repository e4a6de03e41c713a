//! The facts about an operation at one moment, which are the same for its caller and its receiver.

use std::{fmt, sync::Arc};

use crate::{Cause, Error, Outcome, Reason, Source, identity::Identity};

/// What was known of an operation at one moment. It never changes.
pub struct Snapshot<T> {
    pub(crate) identity: Arc<Identity>,
    pub(crate) outcome: Option<Arc<Outcome<T>>>,
    pub(crate) late_errors: Vec<Cause>,
    pub(crate) source: Option<Source>,
    pub(crate) released: bool,
}

impl<T> Snapshot<T> {
    /// The name of the runtime that accepted it.
    pub fn runtime(&self) -> &str {
        &self.identity.options.name
    }

    /// The request's label.
    pub fn label(&self) -> &'static str {
        self.identity.label
    }

    /// The request's ID.
    pub fn id(&self) -> Option<&str> {
        self.identity.id.as_deref()
    }

    /// Its number among the operations that its runtime accepted, from 1.
    pub fn number(&self) -> u64 {
        self.identity.number
    }

    /// The number of its parent, unless it is a root.
    pub fn parent(&self) -> Option<u64> {
        self.identity.parent_number()
    }

    /// How deeply it is nested. A root is at 1.
    pub fn depth(&self) -> usize {
        self.identity.lineage().count()
    }

    /// What its family had borrowed. With `None`, borrowing may be pending, have failed or never
    /// have been asked for.
    pub fn source(&self) -> Option<Source> {
        self.source
    }

    /// Whether the outcome was published.
    pub fn is_resolved(&self) -> bool {
        self.outcome.is_some()
    }

    /// Whether this process kept nothing more for it. That proves no commit and no rollback.
    pub fn is_released(&self) -> bool {
        self.released
    }

    /// The outcome's value, which a failure may have too.
    pub fn value(&self) -> Option<&T> {
        self.outcome.as_ref()?.value.as_ref()
    }

    /// The outcome's primary error. When the runtime made it, it is an [`Error`].
    pub fn primary_error(&self) -> Option<&Cause> {
        self.outcome.as_ref()?.primary.as_ref()
    }

    /// The outcome's cleanup error, then any failure of the producer after publication, then, once
    /// released, any failure to return the lease.
    pub fn cleanup_errors(&self) -> impl Iterator<Item = &Cause> {
        let published = self.outcome.iter().flat_map(|outcome| &outcome.cleanup);
        published.chain(&self.late_errors)
    }

    /// The value, if all went well.
    ///
    /// # Errors
    ///
    /// [`Reason::WorkPending`] before publication. [`Reason::OperationFailed`] wraps the primary
    /// and cleanup errors, and says nothing of what the operation achieved.
    pub fn result(&self) -> Result<Option<&T>, Error> {
        let mut errors = self
            .primary_error()
            .into_iter()
            .chain(self.cleanup_errors())
            .peekable();
        let error = if !self.is_resolved() {
            Error::new(Reason::WorkPending)
        } else if errors.peek().is_some() {
            Error::new(Reason::OperationFailed).caused_by(errors.cloned())
        } else {
            return Ok(self.value());
        };
        Err(error.about(&self.identity, !self.released))
    }
}

impl<T> Clone for Snapshot<T> {
    fn clone(&self) -> Self {
        Self {
            identity: Arc::clone(&self.identity),
            outcome: self.outcome.clone(),
            late_errors: self.late_errors.clone(),
            source: self.source,
            released: self.released,
        }
    }
}

impl<T> fmt::Debug for Snapshot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("runtime", &self.runtime())
            .field("label", &self.label())
            .field("number", &self.number())
            .field("outcome", &self.outcome)
            .field("released", &self.released)
            .finish_non_exhaustive()
    }
}

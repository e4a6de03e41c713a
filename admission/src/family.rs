//! An operation as its children and guards see it. No parent is released before its children.

use std::{fmt, mem, sync::Arc};

use crate::{Cancellation, Error, identity::Identity};

/// An operation without its value type, which guards and children have no use for.
pub(crate) trait AnyOperation: Send + Sync + fmt::Debug {
    fn identity(&self) -> &Arc<Identity>;
    fn cancellation(&self) -> &Cancellation;
    /// Fails as `join` would.
    fn check_live(&self) -> Result<(), Error>;
    /// Takes a reference for a child, unless the work has ended.
    fn join(&self) -> Result<(), Error>;
    /// Gives up a reference. The last one releases the operation.
    fn leave(&self);
}

/// Counts a child in its family, and keeps its parent live. Dropping it ends both.
pub(crate) struct ParentLink {
    parent: Arc<dyn AnyOperation>,
    counted: bool,
}

impl ParentLink {
    pub(crate) fn new(parent: &Arc<dyn AnyOperation>) -> Result<Self, Error> {
        parent.join()?;
        let mut link = Self {
            parent: Arc::clone(parent),
            counted: false,
        };
        parent.identity().add_child()?;
        link.counted = true;
        Ok(link)
    }

    /// Ends the count alone, so that the family has room by the time the child is seen released.
    pub(crate) fn make_room(&mut self) {
        if mem::take(&mut self.counted) {
            self.parent.identity().remove_child();
        }
    }
}

impl Drop for ParentLink {
    fn drop(&mut self) {
        self.make_room();
        self.parent.leave();
    }
}

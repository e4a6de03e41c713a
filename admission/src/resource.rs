//! The borrower's side of a resource: generations, and leases on them.
//!
//! Only the current generation gains leases, so a retired one that has none never has one again.

use std::{collections::BTreeMap, fmt, ops::Deref, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Cause, Error, Reason, ResourceOptions};

/// One generation of one resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// The resource's name.
    pub name: &'static str,
    /// Its number among the instances that were built, from 1.
    pub generation: u64,
}

/// What a resource had at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResourceUsage {
    /// The generation that a new borrower would get.
    pub current: Option<u64>,
    /// Instances not yet cleaned up, the current one counted.
    pub generations: usize,
    /// Those of them whose cleanup failed, and awaits a retry.
    pub unfinished: usize,
    /// Leases on any of them.
    pub leases: usize,
}

/// The right to borrow an [`Owner`](crate::Owner)'s instance, but not to replace or close it.
pub struct Resource<R>(pub(crate) Arc<Shared<R>>);

pub(crate) struct Shared<R> {
    pub(crate) name: &'static str,
    pub(crate) options: ResourceOptions,
    /// Notified on every change but a lease on the current generation coming or going.
    pub(crate) changed: Notify,
    pub(crate) state: Mutex<State<R>>,
}

pub(crate) struct State<R> {
    pub(crate) generations: BTreeMap<u64, Generation<R>>,
    pub(crate) current: Option<u64>,
    pub(crate) built: u64,
    /// How many configurations were submitted. All but the last are superseded.
    pub(crate) submitted: u64,
    pub(crate) building: bool,
    pub(crate) closing: bool,
}

pub(crate) struct Generation<R> {
    pub(crate) instance: Arc<R>,
    pub(crate) leases: usize,
    /// Why its last cleanup failed, until that is retried.
    pub(crate) unfinished: Option<Cause>,
}

impl<R> Resource<R> {
    pub(crate) fn new(name: &'static str, options: ResourceOptions) -> Self {
        let state = Mutex::new(State {
            generations: BTreeMap::new(),
            current: None,
            built: 0,
            submitted: 0,
            building: false,
            closing: false,
        });
        Self(Arc::new(Shared {
            name,
            options,
            changed: Notify::new(),
            state,
        }))
    }

    /// Borrows the current generation, without waiting.
    /// [`Request::using`](crate::Request::using) does this for an operation.
    ///
    /// # Errors
    ///
    /// [`Reason::SourceUnavailable`] before the first instance, once the owner closes, and at
    /// [`max_leases`](ResourceOptions::max_leases).
    pub fn lease(&self) -> Result<Lease<R>, Error> {
        let unavailable = |detail| Err(Error::explained(Reason::SourceUnavailable, detail));
        let mut state = self.0.state.lock();
        let generation = match state.current {
            None if state.closing => return unavailable("its owner is closed"),
            None => return unavailable("it has no instance yet; configure its owner first"),
            Some(_) if state.leases() == self.0.options.max_leases => {
                let detail = "every lease is out; retry later or raise `max_leases`";
                return Err(Error::overloaded(Reason::SourceUnavailable, detail));
            }
            Some(generation) => generation,
        };
        let entry = state.entry(generation);
        entry.leases += 1;
        Ok(Lease {
            instance: Arc::clone(&entry.instance),
            resource: self.clone(),
            generation,
        })
    }

    /// The limits, with defaults filled in.
    pub fn options(&self) -> &ResourceOptions {
        &self.0.options
    }

    /// A consistent copy of the usage, which may be stale as soon as it is made.
    pub fn inspect(&self) -> ResourceUsage {
        let state = self.0.state.lock();
        ResourceUsage {
            current: state.current,
            generations: state.generations.len(),
            unfinished: state.failures().count(),
            leases: state.leases(),
        }
    }

    /// What `change` returns is dropped outside the lock.
    pub(crate) fn update<V>(&self, change: impl FnOnce(&mut State<R>) -> V) -> V {
        let value = change(&mut self.0.state.lock());
        self.0.changed.notify_waiters();
        value
    }
}

impl<R> State<R> {
    pub(crate) fn entry(&mut self, generation: u64) -> &mut Generation<R> {
        self.generations
            .get_mut(&generation)
            .expect("only its one cleanup removes a generation")
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = &Cause> {
        self.generations
            .values()
            .flat_map(|entry| &entry.unfinished)
    }

    fn leases(&self) -> usize {
        self.generations.values().map(|entry| entry.leases).sum()
    }
}

impl<R> Clone for Resource<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R> fmt::Debug for Resource<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resource")
            .field("name", &self.0.name)
            .field("usage", &self.inspect())
            .finish()
    }
}

/// Keeps one generation from being cleaned up, until it is dropped.
#[must_use = "dropping a lease returns it"]
pub struct Lease<R> {
    pub(crate) instance: Arc<R>,
    resource: Resource<R>,
    generation: u64,
}

impl<R> Lease<R> {
    /// What is borrowed.
    pub fn source(&self) -> Source {
        Source {
            name: self.resource.0.name,
            generation: self.generation,
        }
    }
}

impl<R> Deref for Lease<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.instance
    }
}

impl<R> Drop for Lease<R> {
    fn drop(&mut self) {
        let mut state = self.resource.0.state.lock();
        state.entry(self.generation).leases -= 1;
        let retired = state.current != Some(self.generation);
        drop(state);
        if retired {
            self.resource.0.changed.notify_waiters();
        }
    }
}

impl<R> fmt::Debug for Lease<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.source()).finish()
    }
}

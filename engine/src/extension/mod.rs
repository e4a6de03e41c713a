//! Code that runs around every insert and every attempt: hooks, middleware and plugins.
//!
//! ```
//! use braidway::Engine;
//! use braidway::extension::{work_end, work_middleware};
//!
//! let builder = Engine::builder()
//!     .extension(work_middleware(async |attempt, next| {
//!         let start = std::time::Instant::now();
//!         let result = next.run().await;
//!         println!("{} took {:?}", attempt.row().kind, start.elapsed());
//!         result
//!     }))
//!     .extension(work_end(async |_, result| match result {
//!         Err(error) if error.cause().is::<std::fmt::Error>() => Ok(()),
//!         other => other,
//!     }));
//! ```
//!
//! # Order
//!
//! Plugins come first, and otherwise extensions run in the order in which they were added. The
//! first middleware is the outermost, and hooks run inside the innermost.
//!
//! - **An insert:** options are resolved and checked, and unique keys computed; middleware, once
//!   for the batch; insert-begin hooks, for each job; the write.
//! - **An attempt:** middleware; work-begin hooks; the arguments are decoded; the worker, under its
//!   timeout; work-end hooks; middleware unwinds; the [error handler](Builder::error_handler); the
//!   [retry policy](Builder::retry_policy); the result is stored.

mod hooks;
mod log;

use std::any::Any;
use std::fmt;
use std::mem::take;

pub use self::hooks::{
    insert_begin, insert_middleware, periodic_start, work_begin, work_end, work_middleware,
};
pub use self::log::{AttemptLog, JobLog};
use crate::Builder;
pub use crate::dispatch::NextWork;
pub use crate::job::insert_hooks::NextInsert;
use crate::type_map::TypeMap;

/// One hook or middleware, made by a function of this module.
#[must_use = "an extension does nothing until it is given to a builder"]
pub struct Extension(Box<dyn FnOnce(&mut TypeMap) + Send + Sync>);

impl Extension {
    /// One that `add` puts last among the hooks of its feature.
    fn new<Hooks>(add: impl FnOnce(&mut Hooks) + Send + Sync + 'static) -> Self
    where
        Hooks: Any + Default + Send + Sync,
    {
        Self(Box::new(|parts| add(parts.get_mut())))
    }
}

impl fmt::Debug for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extension").finish_non_exhaustive()
    }
}

/// Hooks and middleware that belong together.
pub trait Plugin {
    /// All of them, in the order in which they run.
    fn extensions(self) -> Vec<Extension>;
}

impl<const N: usize> Plugin for [Extension; N] {
    fn extensions(self) -> Vec<Extension> {
        self.into()
    }
}

/// The extensions that a builder has been given.
#[derive(Default)]
struct Added {
    by_plugins: Vec<Extension>,
    singly: Vec<Extension>,
}

impl Builder {
    /// Adds a hook or middleware. It runs after, or inside, those added before it.
    pub fn extension(mut self, extension: Extension) -> Self {
        self.part::<Added>().singly.push(extension);
        self
    }

    /// Adds all the hooks and middleware of `plugin`: after those of earlier plugins, and ahead of
    /// any added with [`Self::extension`].
    pub fn plugin(mut self, plugin: impl Plugin) -> Self {
        self.part::<Added>().by_plugins.extend(plugin.extensions());
        self
    }
}

/// Gives each of a builder's extensions to the feature that runs it.
pub(crate) fn install(parts: &mut TypeMap) {
    let Added { by_plugins, singly } = take(parts.get_mut());
    for Extension(add) in by_plugins.into_iter().chain(singly) {
        add(parts);
    }
}

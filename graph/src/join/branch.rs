//! One input of a join: a flow, and how its items give their keys.

use std::{fmt, hash::Hash};

use crate::{
    build::{Flow, Upstream},
    port::Stamped,
};

/// One input of a join: a flow of [`Stamped`] items, whose stamps are the keys, or any flow given to
/// [`on`]. Only this crate implements it.
pub trait Branch: Sized {
    /// What its items are grouped by.
    type Key: Hash + Eq + Clone + Send + 'static;
    /// What it adds to a group.
    type Value: Send + 'static;

    #[doc(hidden)]
    type Chain: Upstream;

    /// The flow, and a function that takes its items apart.
    #[doc(hidden)]
    #[expect(clippy::type_complexity, reason = "an alias cannot name the function")]
    fn into_parts(
        self,
    ) -> (
        Flow<<Self::Chain as Upstream>::Item, Self::Chain>,
        impl FnMut(<Self::Chain as Upstream>::Item) -> (Self::Key, Self::Value) + Send + 'static,
    );
}

impl<T: Send + 'static, C: Upstream<Item = Stamped<T>>> Branch for Flow<Stamped<T>, C> {
    type Key = u64;
    type Value = T;
    type Chain = C;

    fn into_parts(self) -> (Self, impl FnMut(Stamped<T>) -> (u64, T) + Send + 'static) {
        (self, |stamped: Stamped<T>| (stamped.stamp, stamped.item))
    }
}

/// A flow with a key function, from [`on`].
#[must_use = "a flow that leads nowhere fails the build"]
pub struct On<T, C, F> {
    flow: Flow<T, C>,
    key: F,
}

/// Makes `flow` a branch whose items are grouped by `key`.
pub fn on<T, C, K, F: FnMut(&T) -> K>(flow: Flow<T, C>, key: F) -> On<T, C, F> {
    On { flow, key }
}

impl<T, C, K, F> Branch for On<T, C, F>
where
    T: Send + 'static,
    C: Upstream<Item = T>,
    K: Hash + Eq + Clone + Send + 'static,
    F: FnMut(&T) -> K + Send + 'static,
{
    type Key = K;
    type Value = T;
    type Chain = C;

    fn into_parts(self) -> (Flow<T, C>, impl FnMut(T) -> (K, T) + Send + 'static) {
        let Self { flow, mut key } = self;
        (flow, move |item| (key(&item), item))
    }
}

impl<T, C, F> fmt::Debug for On<T, C, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("On").finish_non_exhaustive()
    }
}

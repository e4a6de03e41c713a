//! The shapes that a join's inputs can have. Each input knows its own field among a group's values,
//! so that the join itself need not know their types.

use std::{
    array, fmt,
    hash::Hash,
    iter,
    task::{Poll, Waker},
};

use super::{
    Branch,
    groups::{Blank, Groups, Ready, Share},
};
use crate::{
    build::{Compiler, Draft, NodeId},
    port::Receiver,
    stage::StageError,
};

/// The inputs of a join, each a [`Branch`] with the same type of key. Only this crate implements it.
///
/// | Branches | A group's values |
/// | --- | --- |
/// | a tuple of 2 to 6, of any types | a tuple such as `(Option<A>, Option<B>)` |
/// | an array | `[Option<T>; N]` |
/// | a `Vec` | `Vec<Option<T>>`, which is allocated for each group |
/// | [`one_to_many`] | `(Option<One>, Option<Many>)` |
pub trait Branches {
    /// What the items are grouped by.
    type Key: Hash + Eq + Clone + Send + 'static;
    /// An `Option` for each branch.
    type Values: Send + 'static;

    #[doc(hidden)]
    fn connect(self, inputs: &mut Inputs<'_, Self::Key, Self::Values>) -> Blank<Self::Values>;

    #[doc(hidden)]
    fn share() -> Option<Share<Self::Values>> {
        None
    }
}

/// Two branches of which the first is shared, from [`one_to_many`].
#[derive(Debug)]
#[must_use = "a flow that leads nowhere fails the build"]
pub struct OneToMany<A, B>(A, B);

/// Pairs each value of `many` with a clone of the value of `one` that has its key, as soon as both
/// have come. A key's pairs keep the order of `many`.
///
/// Nothing tells that a key has had its last value, so it stays open until the join's
/// [timeout](super::Join::timeout) or [capacity](super::Join::capacity) ends it, or the inputs end.
/// Towards the capacity, each value that waits for its one counts as a group. A value of either
/// branch that ends in no pair follows [`Join::missing`](super::Join::missing), and a second value
/// of `one` follows [`Join::duplicates`](super::Join::duplicates).
///
/// The build fails if the join is [`any_of`](super::Join::any_of).
pub fn one_to_many<A, B>(one: A, many: B) -> OneToMany<A, B>
where
    A: Branch<Value: Clone>,
    B: Branch<Key = A::Key>,
{
    OneToMany(one, many)
}

impl<A: Branch<Value: Clone>, B: Branch<Key = A::Key>> Branches for OneToMany<A, B> {
    type Key = A::Key;
    type Values = (Option<A::Value>, Option<B::Value>);

    fn connect(self, inputs: &mut Inputs<'_, Self::Key, Self::Values>) -> Blank<Self::Values> {
        (self.0, self.1).connect(inputs)
    }

    fn share() -> Option<Share<Self::Values>> {
        Some(|kept, pair| pair.0.clone_from(&kept.0))
    }
}

macro_rules! tuple {
    ($($B:ident $n:tt),+) => {
        impl<A: Branch, $($B: Branch<Key = A::Key>),+> Branches for (A, $($B),+) {
            type Key = A::Key;
            type Values = (Option<A::Value>, $(Option<$B::Value>),+);

            fn connect(
                self,
                inputs: &mut Inputs<'_, Self::Key, Self::Values>,
            ) -> Blank<Self::Values> {
                inputs.add(self.0, |values| &mut values.0);
                $(inputs.add(self.$n, |values| &mut values.$n);)+
                |_| Default::default()
            }
        }
    };
}

tuple!(B 1);
tuple!(B 1, C 2);
tuple!(B 1, C 2, D 3);
tuple!(B 1, C 2, D 3, E 4);
tuple!(B 1, C 2, D 3, E 4, F 5);

impl<B: Branch, const N: usize> Branches for [B; N] {
    type Key = B::Key;
    type Values = [Option<B::Value>; N];

    fn connect(self, inputs: &mut Inputs<'_, Self::Key, Self::Values>) -> Blank<Self::Values> {
        inputs.add_all(self);
        |_| array::from_fn(|_| None)
    }
}

impl<B: Branch> Branches for Vec<B> {
    type Key = B::Key;
    type Values = Vec<Option<B::Value>>;

    fn connect(self, inputs: &mut Inputs<'_, Self::Key, Self::Values>) -> Blank<Self::Values> {
        inputs.add_all(self);
        |branches| iter::repeat_with(|| None).take(branches).collect()
    }
}

/// Opens the ring of one input.
pub(super) type Opener<K, V> = Box<dyn FnOnce(&mut Compiler) -> Box<dyn Reader<K, V>> + Send>;

/// The inputs of a join that is being declared.
pub struct Inputs<'a, K, V> {
    draft: &'a Draft,
    node: NodeId,
    openers: Vec<Opener<K, V>>,
}

impl<'a, K: Hash + Eq + Clone + 'static, V: 'static> Inputs<'a, K, V> {
    pub(super) fn new(draft: &'a Draft, node: NodeId) -> Self {
        Self {
            draft,
            node,
            openers: Vec::new(),
        }
    }

    pub(super) fn into_vec(self) -> Vec<Opener<K, V>> {
        self.openers
    }

    fn add<B: Branch<Key = K>>(
        &mut self,
        branch: B,
        field: impl Fn(&mut V) -> &mut Option<B::Value> + Send + 'static,
    ) {
        let (flow, split) = branch.into_parts();
        let input = self.draft.input(self.node, flow);
        let branch = self.openers.len();
        self.openers.push(Box::new(move |compiler| {
            Box::new(Typed {
                receiver: input.receiver(compiler),
                branch,
                split,
                field,
            })
        }));
    }

    fn add_all<B: Branch<Key = K>>(&mut self, branches: impl IntoIterator<Item = B>)
    where
        V: AsMut<[Option<B::Value>]>,
    {
        for (n, branch) in branches.into_iter().enumerate() {
            self.add(branch, move |values| &mut values.as_mut()[n]);
        }
    }
}

impl<K, V> fmt::Debug for Inputs<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").finish_non_exhaustive()
    }
}

/// One input of a running join.
pub(super) trait Reader<K, V>: Send {
    /// As [`Receiver::poll_ready`].
    fn poll_ready(&mut self, waker: Option<&Waker>) -> Poll<bool>;

    /// Adds one item to `groups`, if [`Self::poll_ready`] has found one.
    fn read(&mut self, groups: &mut Groups<K, V>) -> Result<Read<K, V>, StageError>;
}

pub(super) enum Read<K, V> {
    Nothing,
    /// It took an item, which may have made a group ready for the combiner.
    Item(Option<Ready<K, V>>),
}

struct Typed<T, S, P> {
    receiver: Receiver<T>,
    branch: usize,
    split: S,
    field: P,
}

impl<T: Send, K: Hash + Eq + Clone, V, X, S, P> Reader<K, V> for Typed<T, S, P>
where
    S: FnMut(T) -> (K, X) + Send,
    P: Fn(&mut V) -> &mut Option<X> + Send,
{
    fn poll_ready(&mut self, waker: Option<&Waker>) -> Poll<bool> {
        self.receiver.poll_ready(1, waker)
    }

    fn read(&mut self, groups: &mut Groups<K, V>) -> Result<Read<K, V>, StageError> {
        let Some(item) = self.receiver.pop() else {
            return Ok(Read::Nothing);
        };
        let (key, value) = (self.split)(item);
        let put = |values: &mut V| *(self.field)(values) = Some(value);
        groups.add(key, self.branch, put).map(Read::Item)
    }
}

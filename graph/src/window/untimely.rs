//! Events that are in no window, and shedding them.

use std::time::Instant;

use super::Window;
use crate::stage::{Context, Output, Stage, StageError};

/// An event that is in no window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Untimely<T> {
    /// Its window had closed. It counts in [`Counter::Late`](crate::metrics::Counter::Late).
    Late(T),
    /// It was too far in the future: see [`Windows::max_jump`](super::Windows::max_jump). It counts in
    /// [`Counter::Rejects`](crate::metrics::Counter::Rejects).
    Ahead(T),
}

/// What a window node produces.
pub(super) type Verdict<T, K, A> = Result<Window<K, A>, Untimely<T>>;

/// Around a stage or its output, sheds the untimely events.
pub(super) struct Shedding<S>(pub(super) S);

impl<T, K, A, S: Stage<T, Out = Verdict<T, K, A>>> Stage<T> for Shedding<S> {
    type Out = Window<K, A>;

    #[inline]
    fn process(&mut self, event: T, out: &mut impl Output<Self::Out>) -> Result<(), StageError> {
        self.0.process(event, &mut Shedding(out))
    }

    fn finish(&mut self, out: &mut impl Output<Self::Out>) -> Result<(), StageError> {
        self.0.finish(&mut Shedding(out))
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        self.0.deadline()
    }

    fn on_deadline(
        &mut self,
        now: Instant,
        out: &mut impl Output<Self::Out>,
    ) -> Result<(), StageError> {
        self.0.on_deadline(now, &mut Shedding(out))
    }
}

impl<T, K, A, O: Output<Window<K, A>>> Output<Verdict<T, K, A>> for Shedding<&mut O> {
    #[inline]
    fn push(&mut self, verdict: Verdict<T, K, A>) {
        match verdict {
            Ok(window) => self.0.push(window),
            Err(_) => self.0.context().shed(1),
        }
    }

    #[inline]
    fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    #[inline]
    fn context(&self) -> Context<'_> {
        self.0.context()
    }
}

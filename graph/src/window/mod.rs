//! Windows: one value for each key and span of time, folded from the events as they come.
//!
//! ```
//! use std::time::Duration;
//!
//! use braidway_graph::{Graph, window::Windows};
//!
//! struct Sale { shop: char, second: u64, price: u32 }
//!
//! let minutes = Windows::tumbling(Duration::from_secs(60))
//!     .event_time(|sale: &Sale| Duration::from_secs(sale.second));
//! let (results, takings) = std::sync::mpsc::channel();
//!
//! let mut graph = Graph::builder("takings");
//! let (sales, flow) = graph.source::<Sale>("sales");
//! flow.window("sum", minutes, |sale| sale.shop, |sum: &mut u32, sale| *sum += sale.price)
//!     .try_sink("out", move |sum| results.send((sum.key, sum.start.as_secs(), sum.value)));
//! let running = graph.build()?.start()?;
//!
//! for (shop, second, price) in [('a', 5, 10), ('b', 7, 1), ('a', 59, 20), ('a', 60, 4)] {
//!     sales.blocking_send(Sale { shop, second, price })?;
//! }
//! running.stop()?;
//! assert_eq!(Vec::from_iter(takings), [('a', 0, 30), ('b', 0, 1), ('a', 60, 4)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # When a window closes
//!
//! The *watermark* is the newest time seen, less the [lateness](Windows::lateness). A window is
//! emitted once the watermark reaches its end, or when the input ends; an abort emits nothing.
//! Windows come in order of their ends, and those with one end in the order they opened. An empty
//! window does not exist.
//!
//! An event is folded into all of its windows or into none. It is [late](Untimely::Late) if one of
//! them has ended by the watermark. For sessions that means an event before the watermark that
//! lies in no open session of its key.
//!
//! In the node's account, an event is held until its last window has been emitted.
//!
//! # Untimely events
//!
//! In event time, an event can be too late or too far ahead for any window. It fails a
//! [`Flow::window`], whose results would otherwise lack it unnoticed. Where such events are
//! expected, take them from the second output of [`Flow::try_window`], or have them dropped with
//! [`Windows::shed_untimely`].

mod clock;
mod durable;
mod fixed;
mod options;
mod sessions;
mod store;
mod untimely;
mod windower;

pub use self::{
    clock::{Clock, EventTime, ProcessingTime},
    durable::DurableWindows,
    fixed::Fixed,
    options::Windows,
    sessions::Sessions,
    store::{Shape, Window},
    untimely::Untimely,
};

#[doc(hidden)]
pub use self::durable::{Cut, Definition};

use self::{untimely::Shedding, windower::Windower};
use crate::{
    build::{Draft, Flow, Input, Upstream},
    node::Then,
    plan::NodeKind,
};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Adds a stage that folds each key's events into [windows](crate::window), each beginning
    /// from `A::default()`.
    ///
    /// An [`Untimely`] event fails the node, unless [`Windows::shed_untimely`] is set.
    /// [`Self::try_window`] keeps such events.
    pub fn window<K: Send + 'static, A: Send + 'static>(
        self,
        name: impl Into<String>,
        windows: Windows<impl Shape<K, A>, impl Clock<T>>,
        key: impl FnMut(&T) -> K + Send + 'static,
        fold: impl FnMut(&mut A, &T) + Send + 'static,
    ) -> Flow<Window<K, A>, impl Upstream<Item = Window<K, A>>> {
        let (draft, input) = self.window_node(name.into(), &windows);
        let node = input.node;
        let stage = Shedding(Windower::new(windows, key, fold));
        let chain = Then::new(input, stage);
        draft.output(node, chain)
    }

    /// [`Self::window`] with a second output, `untimely`, for the events that are in no window.
    pub fn try_window<K: Send + 'static, A: Send + 'static>(
        self,
        name: impl Into<String>,
        mut windows: Windows<impl Shape<K, A>, impl Clock<T>>,
        key: impl FnMut(&T) -> K + Send + 'static,
        fold: impl FnMut(&mut A, &T) + Send + 'static,
    ) -> (Flow<Window<K, A>>, Flow<Untimely<T>>) {
        windows.settings.allows_untimely = true;
        let (draft, input) = self.window_node(name.into(), &windows);
        let stage = Windower::new(windows, key, fold);
        draft.fork(input.node, "untimely", Then::new(input, stage))
    }

    fn window_node<K, A>(
        self,
        name: String,
        windows: &Windows<impl Shape<K, A>, impl Clock<T>>,
    ) -> (Draft, Input<C>) {
        let draft = self.draft.clone();
        let node = draft.node(name, NodeKind::Stage);
        if let Err((setting, problem)) = windows.shape.check().and(windows.settings.check()) {
            draft.invalid(node, setting, problem);
        }
        if let Some((_, quorum)) = windows.settings.max_jump {
            draft.holds(node, quorum);
        }
        let input = draft.input(node, self);
        (draft, input)
    }
}

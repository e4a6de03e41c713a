//! What a graph's handles, nodes and threads share. No item passes through it.
//!
//! [`Control`] has the graph's state and its [`Wiring`], in which each node and edge keeps its
//! counts. A node sees it through a [`NodeContext`].

mod blocked;
mod context;
mod end;
mod lifecycle;
mod measure;
mod node_state;
mod progress;
mod settings;
mod snapshot;
mod wiring;

pub(crate) use self::{
    blocked::BlockedGuard,
    context::{Halt, NodeContext},
    end::KeepAlive,
    lifecycle::Control,
    node_state::{Activity, NodeState, Outputs},
    progress::{InlineSource, Role},
    settings::Settings,
    wiring::{WiredEdge, WiredNode, Wiring},
};

/// Emits an event at a level, with the graph's name, if the graph of this `Control` traces.
macro_rules! trace {
    ($control:expr, $level:ident, $($event:tt)+) => {
        if $control.settings.switches.tracing {
            tracing::event!(
                target: "braidway_graph",
                tracing::Level::$level,
                graph = $control.wiring.graph,
                $($event)+
            );
        }
    };
}
pub(crate) use trace;

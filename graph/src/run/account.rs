//! What became of the items. It is read from the rings' cursors, so keeping it costs nothing.

use super::Control;

/// What became of the items on each edge that has a ring.
///
/// It is exact once the graph has ended. Before that its figures may be stale, but they balance.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Account {
    /// The edges, in the order of the [`Plan`](crate::Plan).
    pub edges: Vec<EdgeAccount>,
}

/// The account of one edge: `accepted == delivered + shed + held`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EdgeAccount {
    /// The producing node.
    pub from: String,
    /// Which of its outputs this is.
    pub port: String,
    /// The consuming node.
    pub to: String,
    /// Items whose send succeeded.
    pub accepted: u64,
    /// Items that the consumer has taken.
    pub delivered: u64,
    /// Items that the overflow policy dropped.
    pub shed: u64,
    /// Items in the ring, or dropped with it when the graph aborted or the consumer left.
    pub held: u64,
}

impl Account {
    pub(super) fn of(control: &Control) -> Self {
        let edges = control.plan.edges.iter().zip(&control.edges);
        let edges = edges.filter_map(|(planned, state)| {
            let state = state.as_ref()?;
            let (delivered, enqueued) = state.ring.counts();
            let shed = state.shed();
            Some(EdgeAccount {
                from: planned.from.clone(),
                port: planned.port.clone(),
                to: planned.to.clone(),
                accepted: enqueued + shed,
                delivered,
                shed,
                held: enqueued - delivered,
            })
        });
        Self {
            edges: edges.collect(),
        }
    }
}

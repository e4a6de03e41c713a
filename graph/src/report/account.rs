//! What became of the items.

use std::fmt;

/// What became of the items, at each node and on each edge. It is kept whatever the metrics.
///
/// It is exact once the graph has ended. Before that its figures balance, but may be off by the
/// items that are on the move, and an item in a thread's hands is held by the thread's first node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Account {
    /// The nodes, in order of declaration. Sources and merges are left out: the edge after each
    /// is its account.
    pub nodes: Vec<NodeAccount>,
    /// The edges, in the order of the [`Plan`](crate::plan::Plan). Those into a merge are left out.
    pub edges: Vec<EdgeAccount>,
}

/// A table with a row for each node, and then for each edge.
impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = (self.nodes.iter())
            .map(|n| (n.name.clone(), [n.accepted, n.delivered, n.shed, n.held]));
        let edges = self.edges.iter().map(|e| {
            let name = format!("{} -> {}", e.from, e.to);
            (name, [e.accepted, e.delivered, e.shed, e.held])
        });
        let mut rows = vec![(
            String::new(),
            ["accepted", "delivered", "shed", "held"].map(String::from),
        )];
        rows.extend(
            nodes
                .chain(edges)
                .map(|(name, figures)| (name, figures.map(|n| n.to_string()))),
        );
        let names = rows
            .iter()
            .map(|(name, _)| name.chars().count())
            .fold(0, usize::max);
        let widths =
            [0, 1, 2, 3].map(|n| rows.iter().map(|(_, row)| row[n].len()).fold(0, usize::max));
        for (index, (name, cells)) in rows.iter().enumerate() {
            write!(f, "{}{name:names$}", if index == 0 { "" } else { "\n" })?;
            for (cell, width) in cells.iter().zip(widths) {
                write!(f, "  {cell:>width$}")?;
            }
        }
        Ok(())
    }
}

/// The account of one node: `accepted == delivered + shed + held`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeAccount {
    /// Its name.
    pub name: String,
    /// Items that it took from its inputs.
    pub accepted: u64,
    /// Items that it has dealt with: passed on, consumed or filtered out.
    pub delivered: u64,
    /// Items that it gave up on, failed on, or whose output nothing downstream would take.
    pub shed: u64,
    /// Items that it keeps, or that were dropped with it when the graph aborted.
    pub held: u64,
    /// Items that it passed on. `None` for a hosted node that sends into a merge.
    pub emitted: Option<u64>,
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
    /// Items that the edge took charge of.
    pub accepted: u64,
    /// Items that the consumer has taken.
    pub delivered: u64,
    /// Items that the overflow policy dropped.
    pub shed: u64,
    /// Items in the ring, or dropped with it when the graph aborted or the consumer left.
    pub held: u64,
}

impl Account {
    /// The account of the node of this name.
    pub fn node(&self, name: &str) -> Option<&NodeAccount> {
        self.nodes.iter().find(|node| node.name == name)
    }
}

/// A node that had not ended when a stop ran out of time or was cut short.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfinished {
    /// Its name.
    pub node: String,
    /// Items on the edges that lead to it.
    pub queued: u64,
    /// Items that it had taken and not dealt with. Of fused nodes, the first holds the one in hand.
    pub held: u64,
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, queued, held } = self;
        write!(f, "`{node}` holds {held} with {queued} queued")
    }
}

//! Working out the account from the rings' cursors.
//!
//! A node counts only what those cannot show: that it dropped or kept an item, or made more or
//! fewer than one output of it. So a fused chain of maps counts nothing.

use std::sync::atomic::Ordering::Relaxed;

use super::{Activity, Outputs, Wiring};
use crate::{
    edge::EdgeCounts,
    metrics::Counter,
    plan::NodeKind,
    report::{Account, EdgeAccount, NodeAccount, Unfinished},
};

/// One reading of every edge and node. Each figure is read once, so that they agree.
pub(super) struct Snapshot<'a> {
    wiring: &'a Wiring,
    /// `None` for an edge into a merge.
    edges: Vec<Option<EdgeCounts>>,
    nodes: Vec<NodeAccount>,
}

impl<'a> Snapshot<'a> {
    pub(super) fn read(wiring: &'a Wiring) -> Self {
        let mut snapshot = Self {
            wiring,
            edges: wiring.counts(),
            nodes: Vec::new(),
        };
        // A fused node is declared after its caller, which has filled in the edge between them.
        for index in 0..wiring.nodes.len() {
            let account = snapshot.read_node(index);
            for &output in &wiring.nodes[index].outputs {
                if wiring.caller(wiring.edges[output].to) == Some(index) {
                    let passed = account.emitted.unwrap_or_default();
                    snapshot.edges[output] = Some(EdgeCounts {
                        accepted: passed,
                        consumed: passed,
                        ..EdgeCounts::default()
                    });
                }
            }
            snapshot.nodes.push(account);
        }
        snapshot
    }

    fn read_node(&self, index: usize) -> NodeAccount {
        let node = &self.wiring.nodes[index];
        let state = &node.state;
        let accepted = self.sum(&node.inputs, |counts| counts.consumed);
        let in_hand = u64::from(state.thread.activity() == Activity::Handling);
        let shed = state.shed.load(Relaxed).min(accepted);
        let held = (state.held.load(Relaxed) + in_hand).min(accepted - shed);
        let surplus = state.surplus.load(Relaxed).cast_signed();
        let made = |base: u64| {
            let made = base.saturating_add_signed(surplus);
            Some(made.saturating_sub(state.count(Counter::Refused)))
        };
        let emitted = match state.outputs.get() {
            _ if node.kind == NodeKind::Sink => Some(0),
            Some(Outputs::BeyondInputs) => made(accepted.saturating_sub(in_hand)),
            Some(Outputs::All) => made(0),
            None => (node.outputs.iter())
                .map(|&edge| Some(self.edges[edge]?.accepted))
                .sum(),
        };
        NodeAccount {
            name: node.name.clone(),
            accepted,
            delivered: accepted - shed - held,
            shed,
            held,
            emitted,
        }
    }

    pub(super) fn account(&self) -> Account {
        Account {
            nodes: self.nodes().map(|(_, node)| node).collect(),
            edges: self.edges().map(|(_, edge, _)| edge).collect(),
        }
    }

    /// The nodes that have not ended.
    pub(super) fn unfinished(&self) -> Vec<Unfinished> {
        let wiring = self.wiring;
        let nodes = self.nodes().filter_map(|(index, account)| {
            let head = &wiring.nodes[wiring.head(index)].state;
            let is_live = match head.thread.activity() {
                Activity::Ended => false,
                Activity::Absent => head.open_inlets.load(Relaxed) > 0,
                _ => true,
            };
            is_live.then_some(Unfinished {
                node: account.name,
                queued: self.sum(&wiring.nodes[index].inputs, |counts| counts.depth),
                held: account.held,
            })
        });
        nodes.collect()
    }

    pub(super) fn emitted(&self, node: usize) -> u64 {
        self.nodes[node].emitted.unwrap_or_default()
    }

    pub(super) fn sum(&self, edges: &[usize], figure: impl Fn(EdgeCounts) -> u64) -> u64 {
        let counts = edges.iter().filter_map(|&edge| self.edges[edge]);
        counts.map(figure).sum()
    }

    /// The nodes that have an account, with their indices.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (usize, NodeAccount)> {
        self.nodes
            .iter()
            .cloned()
            .enumerate()
            .filter(|&(index, _)| {
                let kind = self.wiring.nodes[index].kind;
                !matches!(kind, NodeKind::Source | NodeKind::Merge)
            })
    }

    /// The edges that have an account, with their indices.
    pub(super) fn edges(&self) -> impl Iterator<Item = (usize, EdgeAccount, EdgeCounts)> {
        let wiring = self.wiring;
        wiring.edges.iter().enumerate().filter_map(|(index, edge)| {
            let counts = self.edges[index]?;
            let account = EdgeAccount {
                from: wiring.nodes[edge.from].name.clone(),
                port: edge.port.clone(),
                to: wiring.nodes[edge.to].name.clone(),
                accepted: counts.accepted,
                delivered: counts.consumed,
                shed: counts.shed(),
                held: counts.depth,
            };
            Some((index, account, counts))
        })
    }
}

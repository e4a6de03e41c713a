//! Working out the account from the rings' cursors.
//!
//! A node counts only what those cannot show: that it dropped or kept an item, or made more or
//! fewer than one output of it. So a fused chain of maps counts nothing.

use std::sync::atomic::Ordering::Relaxed;

use super::{Activity, Control, EdgeAccount, NodeAccount, Outputs};
use crate::{build::NodeKind, edge::EdgeCounts, metrics::Counter};

/// One reading of every edge and node. Each figure is read once, so that they agree.
pub(crate) struct Ledger<'a> {
    control: &'a Control,
    /// `None` for an edge into a merge.
    edges: Vec<Option<EdgeCounts>>,
    nodes: Vec<NodeAccount>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn read(control: &'a Control) -> Self {
        let edges = control.wiring.edges.iter();
        let mut ledger = Self {
            control,
            edges: edges.map(|e| Some(e.ring.as_ref()?.counts())).collect(),
            nodes: Vec::new(),
        };
        // A fused node is declared after its caller, which has filled in the edge between them.
        for index in 0..control.wiring.nodes.len() {
            let account = ledger.read_node(index);
            for &output in &control.wiring.nodes[index].outputs {
                if control.wiring.caller(control.wiring.edges[output].to) == Some(index) {
                    let passed = account.emitted.unwrap_or_default();
                    ledger.edges[output] = Some(EdgeCounts {
                        accepted: passed,
                        consumed: passed,
                        ..EdgeCounts::default()
                    });
                }
            }
            ledger.nodes.push(account);
        }
        ledger
    }

    fn read_node(&self, index: usize) -> NodeAccount {
        let (node, tally) = (
            &self.control.wiring.nodes[index],
            &self.control.tallies[index],
        );
        let accepted = self.sum(&node.inputs, |counts| counts.consumed);
        let in_hand = u64::from(tally.pulse.activity() == Activity::Handling);
        let shed = tally.shed.load(Relaxed).min(accepted);
        let held = (tally.held.load(Relaxed) + in_hand).min(accepted - shed);
        let surplus = tally.surplus.load(Relaxed).cast_signed();
        let made = |base: u64| {
            let made = base.saturating_add_signed(surplus);
            Some(made.saturating_sub(tally.count(Counter::Refused)))
        };
        let emitted = match tally.outputs.get() {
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

    pub(crate) fn emitted(&self, node: usize) -> u64 {
        self.nodes[node].emitted.unwrap_or_default()
    }

    pub(crate) fn sum(&self, edges: &[usize], figure: impl Fn(EdgeCounts) -> u64) -> u64 {
        let counts = edges.iter().filter_map(|&edge| self.edges[edge]);
        counts.map(figure).sum()
    }

    /// The nodes that have an account, with their indices.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (usize, NodeAccount)> {
        self.nodes
            .iter()
            .cloned()
            .enumerate()
            .filter(|&(index, _)| {
                let kind = self.control.wiring.nodes[index].kind;
                !matches!(kind, NodeKind::Source | NodeKind::Merge)
            })
    }

    /// The edges that have an account, with their indices.
    pub(crate) fn edges(&self) -> impl Iterator<Item = (usize, EdgeAccount, EdgeCounts)> {
        let wiring = &self.control.wiring;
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

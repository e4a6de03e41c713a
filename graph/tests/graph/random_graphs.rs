//! Seeded random graphs give the same items fused and unfused, and their accounts balance.

use std::{mem, sync::mpsc};

use braidway_graph::{
    Account, Batch, Edge, Flow, Graph, GraphBuilder, Inlining, Overflow,
    join::{self, Join, Missing},
    plan::{FusionKind, NodeKind, Plan},
};
use fastrand::Rng;

use crate::fixtures::start;

/// An id, which no other item of its flow has, and a value that records the path taken.
type Item = (u64, u64);

const ITEMS: u64 = 60;

/// A flow that is yet to be connected.
struct Open {
    flow: Flow<Item>,
    /// Its items come in one order in every run, so logic that depends on order may follow.
    is_ordered: bool,
}

struct Grower {
    graph: GraphBuilder,
    rng: Rng,
    policies: &'static [Overflow],
    open: Vec<Open>,
    names: usize,
}

impl Grower {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("n{}", self.names)
    }

    /// Any open flow, with random options for its edge.
    fn take(&mut self) -> Open {
        let mut open = self.open.swap_remove(self.rng.usize(..self.open.len()));
        // Only an unordered flow can have several producers, which need two slots.
        let capacity = 1 << self.rng.u32(u32::from(!open.is_ordered)..6);
        let edge = Edge::new(capacity).overflow(*self.rng.choice(self.policies).unwrap());
        let is_unfused = self.rng.u8(..8) == 0;
        open.flow = open
            .flow
            .edge(if is_unfused { edge.unfused() } else { edge });
        open
    }

    fn add_stage_or_router(&mut self) {
        let (Open { flow, is_ordered }, name) = (self.take(), self.name());
        let (salt, branches) = (self.rng.u64(2..7), self.rng.usize(1..4));
        let mut total = 0;
        let flows = match self.rng.u8(..11) {
            0 => vec![flow.filter(name, move |(id, _)| id % salt != 0).boxed()],
            1 => {
                let copies =
                    |(id, value): Item| (0..value % 3).map(move |n| (id * 2 + n, value + n));
                vec![flow.flat_map(name, copies).boxed()]
            }
            2 if is_ordered => {
                let running = move |(id, value)| {
                    total = mix(total, value);
                    (id, total)
                };
                vec![flow.map(name, running).boxed()]
            }
            3 => {
                let batches = flow
                    .batches(Batch::max_items(branches))
                    .map(name, mem::take);
                vec![batches.flat_map(self.name(), |batch| batch).boxed()]
            }
            4 if is_ordered => flow.dispatch(name, branches),
            5 => flow.partition(name, branches, |item| item.0),
            6 => flow.broadcast_with(name, branches, Item::clone),
            7 => {
                let sort = move |item: Item| {
                    if item.1.is_multiple_of(salt) {
                        Err(item)
                    } else {
                        Ok(item)
                    }
                };
                <[_; 2]>::from(flow.try_map(name, sort)).into()
            }
            _ => vec![
                flow.map(name, move |(id, value)| (id, mix(value, salt)))
                    .boxed(),
            ],
        };
        self.open
            .extend(flows.into_iter().map(|flow| Open { flow, is_ordered }));
    }

    fn add_merge_or_join(&mut self) {
        let flows = [self.take().flow, self.take().flow];
        let flow = if self.rng.bool() {
            let renumbered = flows.into_iter().zip(0..).map(|(flow, side)| {
                flow.map(self.name(), move |(id, value)| (id * 2 + side, value))
            });
            let (renumbered, name) = (Vec::from_iter(renumbered), self.name());
            self.graph.merge(name, renumbered)
        } else {
            let options = Join::all_of()
                .capacity(1 << 16)
                .missing(Missing::EmitPartial);
            let branches = flows.map(|flow| join::on(flow, |item: &Item| item.0));
            let name = self.name();
            self.graph.join(name, options, branches, |group| {
                let [left, right] = group.values.map(|item| item.map_or(0, |item| item.1));
                (group.key, mix(left, right))
            })
        };
        self.open.push(Open {
            flow,
            is_ordered: false,
        });
    }
}

fn mix(first: u64, second: u64) -> u64 {
    (first * 31 + second + 1) % 1_000_003
}

struct Run {
    plan: Plan,
    account: Account,
    /// What each sink got: in order if that is determined, and otherwise sorted.
    sinks: Vec<(String, Vec<Item>)>,
}

fn run(seed: u64, fusion: bool, policies: &'static [Overflow]) -> Run {
    let mut grower = Grower {
        graph: Graph::builder("random").fusion(fusion),
        rng: Rng::with_seed(seed),
        policies,
        open: Vec::new(),
        names: 0,
    };
    let mut emitters = Vec::new();
    for _ in 0..grower.rng.u8(1..4) {
        let name = grower.name();
        let (emitter, flow) = grower.graph.inline_source(name, Inlining::WithoutWorker);
        emitters.push(emitter);
        grower.open.push(Open {
            flow: flow.boxed(),
            is_ordered: true,
        });
    }
    for _ in 0..grower.rng.u8(1..10) {
        if grower.open.len() > 1 && grower.rng.u8(..3) == 0 {
            grower.add_merge_or_join();
        } else {
            grower.add_stage_or_router();
        }
    }
    let mut sinks = Vec::new();
    while !grower.open.is_empty() {
        let (open, name, (sink, items)) = (grower.take(), grower.name(), mpsc::channel());
        open.flow.try_sink(&name, move |item| sink.send(item));
        sinks.push((name, items, open.is_ordered));
    }

    let running = start(grower.graph);
    for id in 0..ITEMS {
        for (emitter, value) in emitters.iter_mut().zip(id..) {
            emitter.emit((id, value)).unwrap();
        }
    }
    let account = running.stop().unwrap();
    let sinks = sinks.into_iter().map(|(name, items, is_ordered)| {
        let mut items = Vec::from_iter(items);
        if !is_ordered {
            items.sort_unstable();
        }
        (name, items)
    });
    Run {
        plan: running.plan().clone(),
        account,
        sinks: sinks.collect(),
    }
}

/// Checks the account against what was sent and what arrived, and each node against its edges.
fn assert_balances(
    seed: u64,
    Run {
        plan,
        account,
        sinks,
    }: &Run,
) {
    let context = format!("seed {seed}\n{plan}\n{account:#?}");
    for edge in &account.edges {
        assert_eq!(
            (edge.accepted, edge.held),
            (edge.delivered + edge.shed, 0),
            "{context}"
        );
    }
    let emitted = |name: &str| -> u64 {
        match plan
            .nodes
            .iter()
            .find(|node| node.name == name)
            .unwrap()
            .kind
        {
            NodeKind::Source => ITEMS,
            NodeKind::Merge => {
                let inputs = plan.edges.iter().filter(|edge| edge.to == name);
                inputs
                    .map(|edge| account.node(&edge.from).unwrap().emitted.unwrap())
                    .sum()
            }
            _ => account.node(name).unwrap().emitted.unwrap(),
        }
    };
    for node in &plan.nodes {
        let mut outputs = account
            .edges
            .iter()
            .filter(|edge| edge.from == node.name)
            .peekable();
        if outputs.peek().is_some() {
            let accepted: u64 = outputs.map(|edge| edge.accepted).sum();
            assert_eq!(accepted, emitted(&node.name), "{}, {context}", node.name);
        }
    }
    for node in &account.nodes {
        let inputs = account.edges.iter().filter(|edge| edge.to == node.name);
        let taken = inputs.map(|edge| edge.delivered).sum();
        let figures = (node.accepted, node.delivered, node.shed, node.held);
        assert_eq!(figures, (taken, taken, 0, 0), "{}, {context}", node.name);
    }
    for (name, items) in sinks {
        assert_eq!(
            account.node(name).unwrap().delivered,
            items.len() as u64,
            "{context}"
        );
    }
}

#[test]
fn fused_and_unfused_runs_agree_and_lose_nothing() {
    let mut rules = Vec::new();
    for seed in 0..60 {
        let [fused, unfused] = [true, false].map(|fusion| run(seed, fusion, &[Overflow::Block]));
        assert_eq!(fused.sinks, unfused.sinks, "seed {seed}\n{}", fused.plan);
        assert_eq!(unfused.plan.fusions, []);
        for run in [&fused, &unfused] {
            assert_balances(seed, run);
            assert!(
                run.account.edges.iter().all(|edge| edge.shed == 0),
                "seed {seed}"
            );
        }
        rules.extend(fused.plan.fusions.iter().map(|fusion| fusion.kind));
    }
    for rule in [
        FusionKind::StageChain,
        FusionKind::StageToSink,
        FusionKind::JoinToSink,
        FusionKind::StageToRouter,
        FusionKind::InlineSourceChain,
    ] {
        assert!(rules.contains(&rule), "no graph used {rule:?}");
    }
}

#[test]
fn the_account_balances_when_edges_shed() {
    let policies = &[Overflow::Block, Overflow::DropLatest, Overflow::DropOldest];
    for seed in 0..30 {
        assert_balances(seed, &run(seed, true, policies));
    }
}

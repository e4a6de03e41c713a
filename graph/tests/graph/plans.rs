//! What the build fuses, and what its plan says about it.

use std::{sync::mpsc, thread};

use braidway_graph::{
    Affinity, Batch, Edge, Flow, Graph, GraphBuilder, Overflow, Wait,
    join::{self, Join},
    plan::{FusionKind, Plan, Purpose, Runner, Transport},
};

pub(crate) fn plan_of(mut graph: GraphBuilder, declare: impl FnOnce(&mut GraphBuilder)) -> Plan {
    declare(&mut graph);
    graph.build().unwrap().plan().clone()
}

fn plan(declare: impl FnOnce(&mut GraphBuilder)) -> Plan {
    plan_of(Graph::builder("g"), declare)
}

/// A source, and a stage named `a` after it.
fn stage_a(graph: &mut GraphBuilder) -> Flow<u8> {
    graph.source::<u8>("in").1.map("a", |n| n).boxed()
}

/// Each fallback as its two nodes and its code.
pub(crate) fn fallbacks(plan: &Plan) -> Vec<String> {
    let rows = plan.fallbacks.iter();
    rows.map(|row| format!("{}>{} {}", row.from, row.to, row.reason.code()))
        .collect()
}

fn fusions(plan: &Plan) -> Vec<(&str, &str, FusionKind)> {
    let rows = plan.fusions.iter();
    rows.map(|row| (&*row.from, &*row.to, row.kind)).collect()
}

fn workers(plan: &Plan) -> Vec<&str> {
    plan.workers().map(|node| &*node.name).collect()
}

#[test]
fn a_linear_chain_shares_the_thread_after_its_source() {
    let plan = plan(|g| stage_a(g).map("b", |n| n).sink("out", drop));
    assert_eq!(
        fusions(&plan),
        [
            ("a", "b", FusionKind::StageChain),
            ("b", "out", FusionKind::StageToSink)
        ]
    );
    assert_eq!(workers(&plan), ["a"]);
    assert_eq!(plan.nodes[3].runner, Runner::Fused { into: "a".into() });
    assert_eq!(plan.edges[0].transport, Transport::Mpsc);
    assert_eq!(plan.edges[2].senders, ["a"]);
    assert!(plan.edges.iter().all(|edge| edge.owner == "a"));
    assert_eq!(plan.fallbacks, []);
}

#[test]
fn options_belong_to_one_graph() {
    let declare = |g: &mut GraphBuilder| stage_a(g).sink("out", drop);
    let unfused = plan_of(Graph::builder("g").fusion(false), declare);
    assert_eq!(workers(&unfused), ["a", "out"]);
    assert_eq!(fallbacks(&unfused), ["a>out fusion.disabled"]);
    assert_eq!(workers(&plan(declare)), ["a"]);
}

#[test]
fn an_edge_that_needs_its_ring_keeps_it_and_says_why() {
    let edge = Edge::new(8);
    for (edge, transport, code) in [
        (edge.unfused(), Transport::Spsc, ""),
        (edge.mpsc(), Transport::Mpsc, ".kind"),
        (
            edge.overflow(Overflow::FailFast),
            Transport::Spsc,
            ".overflow",
        ),
        (
            edge.overflow(Overflow::DropOldest),
            Transport::Evicting,
            ".overflow",
        ),
    ] {
        let plan = plan(|g| stage_a(g).edge(edge).sink("out", drop));
        assert_eq!(plan.edges[1].transport, transport);
        assert_eq!(
            fallbacks(&plan),
            [format!("a>out fusion.non_fusible_edge{code}")]
        );
    }
}

#[test]
fn a_single_source_gets_the_faster_ring_whatever_was_declared() {
    let plan = plan(|g| {
        let (_, flow) = g.single_source::<u8>("in");
        flow.edge(Edge::new(8).mpsc()).sink("out", drop);
    });
    let edge = &plan.edges[0];
    assert_eq!(
        (edge.declared, edge.transport),
        (Transport::Mpsc, Transport::Spsc)
    );
    assert_eq!(fallbacks(&plan), ["in>out source.specialized_to_spsc"]);
}

#[test]
fn a_stage_with_a_pin_or_a_wait_strategy_begins_a_thread() {
    let plan = plan(|g| {
        let flow = stage_a(g).pin(Affinity::Cpu(0)).map("b", |n| n);
        flow.wait(Wait::Blocking).map("c", |n| n).sink("out", drop);
    });
    assert_eq!(workers(&plan), ["a", "b", "c"]);
    assert_eq!(
        fallbacks(&plan),
        [
            "a>b fusion.requires_worker_placement",
            "b>c fusion.requires_worker_placement"
        ]
    );
}

#[test]
fn an_unpinned_thread_takes_the_pin_of_its_sink() {
    let pin = Affinity::Cpu(1);
    let plan = plan(|g| {
        stage_a(g)
            .map("b", |n| n)
            .pin(pin.clone())
            .sink("out", drop)
    });
    assert_eq!(workers(&plan), ["a"]);
    assert_eq!(plan.nodes[1].pin, Some(pin));
}

#[test]
fn a_pinned_sink_stays_out_of_a_pinned_thread() {
    let plan = plan(|g| {
        let flow = g.source::<u8>("in").1.pin(Affinity::Cpu(0));
        let flow = flow.map("a", |n| n).map("b", |n| n);
        flow.pin(Affinity::Cpu(1)).sink("out", drop);
    });
    let pins = plan.workers().map(|node| node.pin.clone().unwrap());
    assert!(pins.eq([Affinity::Cpu(0), Affinity::Cpu(1)]));
    assert_eq!(fallbacks(&plan), ["b>out fusion.conflicting_explicit_pins"]);
}

#[test]
fn the_edge_after_a_merge_lists_every_thread_that_sends_into_it() {
    let plan = plan(|g| {
        let flows = [stage_a(g).map("b", |n| n).boxed(), g.source("other").1];
        g.merge("all", flows).sink("out", drop);
    });
    let edge = plan.edges.last().unwrap();
    assert_eq!(edge.transport, Transport::Mpsc);
    assert_eq!(edge.senders, ["a", "other"]);
    let merged = plan.edges.iter().filter(|edge| edge.to == "all");
    assert!(merged.map(|edge| &edge.owner).eq(["out", "out"]));
}

#[test]
fn building_runs_nothing_and_the_plan_stays_the_same() {
    let (seen, threads) = mpsc::channel();
    let mut graph = Graph::builder("g");
    let (emitter, flow) = graph.source("in");
    flow.try_sink("out", move |()| seen.send(thread::current().id()));
    let graph = graph.build().unwrap();
    let built = graph.plan().clone();
    emitter.try_send(()).unwrap_err();

    let running = graph.start().unwrap();
    emitter.try_send(()).unwrap();
    assert_ne!(threads.recv().unwrap(), thread::current().id());
    assert_eq!(*running.plan(), built);
}

fn sample() -> Plan {
    plan(|g| {
        let shedding = Edge::new(8).overflow(Overflow::DropLatest);
        stage_a(g).map("b", |n| n).edge(shedding).sink("out", drop);
    })
}

#[test]
fn the_summary_has_a_line_for_each_row() {
    assert_eq!(
        sample().to_string(),
        r#"graph "g"
nodes:
  "in": source
  "a": stage, on its own thread
  "b": stage, on the thread of "a"
  "out": sink, on its own thread
edges:
  "in" -> "a": MPSC 1024, block
  "a" -> "b": fused
  "b" -> "out": SPSC 8, drop latest
fallbacks:
  "b" -> "out": the edge's overflow policy needs a ring (fusion.non_fusible_edge.overflow)"#
    );
}

#[test]
fn the_diagrams_show_capacities_policies_and_what_was_fused() {
    assert_eq!(
        sample().mermaid(),
        r#"flowchart LR
  n0["in<br>source"]
  n1["a<br>stage"]
  n2["b<br>stage"]
  n3["out<br>sink"]
  subgraph t1 ["one thread"]
    n1
    n2
  end
  n0 -->|"MPSC 1024, block"| n1
  n1 ==>|"fused"| n2
  n2 -->|"SPSC 8, drop latest"| n3
"#
    );
    assert_eq!(
        sample().dot(),
        r#"digraph {
  label="g"
  rankdir=LR
  node [shape=box]
  n0 [label="in\nsource"]
  n1 [label="a\nstage"]
  n2 [label="b\nstage"]
  n3 [label="out\nsink"]
  subgraph cluster_1 { label="one thread"; n1; n2 }
  n0 -> n1 [label="MPSC 1024, block", style=solid]
  n1 -> n2 [label="fused", style=bold]
  n2 -> n3 [label="SPSC 8, drop latest", style=solid]
}
"#
    );
}

#[test]
fn names_stay_text_in_a_diagram() {
    let name = "größe_2 \"]\n<b>&lt; *direction TB\\";
    let plan = plan_of(Graph::builder(name), |g| {
        g.hosted(name).output::<u8>(name).1.sink("out", drop);
    });
    let mermaid = "größe_2 #34;#93;#10;#60;b#62;#38;lt#59; #42;direction#32;TB#92;<br>";
    assert_eq!(
        plan.mermaid().matches(mermaid).count(),
        2,
        "{}",
        plan.mermaid()
    );
    let dot = r#""größe_2 \"] <b>&amp;lt; *direction TB\\"#;
    assert_eq!(plan.dot().matches(dot).count(), 3, "{}", plan.dot());
}

#[test]
fn a_router_joins_a_stage_that_begins_its_thread_and_its_branches_keep_their_rings() {
    let routed = |flow: Flow<u8>| {
        for (branch, name) in flow.dispatch("deal", 2).into_iter().zip(["x", "y"]) {
            branch.sink(name, drop);
        }
    };
    let branches = [
        "deal>x fusion.non_linear_topology",
        "deal>y fusion.non_linear_topology",
    ];
    let direct = plan(|g| routed(stage_a(g)));
    assert_eq!(fusions(&direct), [("a", "deal", FusionKind::StageToRouter)]);
    assert_eq!(fallbacks(&direct), branches);
    let edges = direct
        .edges
        .iter()
        .filter(|edge| edge.purpose == Purpose::Branch);
    assert!(
        edges
            .map(|edge| (&*edge.senders[0], &*edge.owner))
            .eq([("a", "x"), ("a", "y")])
    );

    let chained = plan(|g| routed(stage_a(g).map("b", |n| n).boxed()));
    assert_eq!(fallbacks(&chained)[0], "b>deal fusion.non_fusible_stage");
    let pinned = plan(|g| routed(stage_a(g).pin(Affinity::Inherited)));
    assert_eq!(
        fallbacks(&pinned)[0],
        "a>deal fusion.requires_worker_placement"
    );
}

#[test]
fn a_router_that_redirects_keeps_its_thread_and_the_plan_links_both_edges() {
    let plan = plan(|g| {
        let [branch] = stage_a(g).broadcast("copy");
        let (flow, overflow) = branch.redirect();
        flow.sink("out", drop);
        overflow.sink("spill", drop);
    });
    assert_eq!(fallbacks(&plan)[0], "a>copy fusion.non_linear_topology");
    let spill = &plan.edges[plan.edges[2].redirect.unwrap()];
    assert_eq!((&*spill.to, spill.purpose), ("spill", Purpose::Redirect));
    assert!(
        plan.mermaid().contains("n2 -.->|\"0 overflow<br>"),
        "{}",
        plan.mermaid()
    );
}

#[test]
fn a_join_keeps_the_rings_before_it_and_calls_only_a_sink() {
    let joined = |g: &mut GraphBuilder| {
        let flows = [stage_a(g), g.source("other").1];
        let branches = flows.map(|flow| join::on(flow, |n: &u8| *n));
        g.join("pair", Join::all_of(), branches, drop)
    };
    let direct = plan(|g| joined(g).sink("out", drop));
    assert_eq!(fusions(&direct), [("pair", "out", FusionKind::JoinToSink)]);
    assert_eq!(fallbacks(&direct), ["a>pair fusion.non_linear_topology"]);
    let staged = plan(|g| joined(g).map("b", drop).sink("out", drop));
    assert_eq!(fallbacks(&staged)[1], "pair>b fusion.non_fusible_stage");
}

#[test]
fn a_batch_stage_has_a_ring_before_it_and_calls_only_a_sink() {
    let batched = |g: &mut GraphBuilder| stage_a(g).batches(Batch::max_items(4)).map("sum", |_| ());
    let direct = plan(|g| batched(g).sink("out", drop));
    assert_eq!(fusions(&direct), [("sum", "out", FusionKind::StageToSink)]);
    assert_eq!(fallbacks(&direct), ["a>sum fusion.non_fusible_edge.batch"]);
    let staged = plan(|g| batched(g).map("b", drop).sink("out", drop));
    assert_eq!(fallbacks(&staged)[1], "sum>b fusion.batch_stage");
}

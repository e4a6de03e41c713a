//! Mistakes fail the build, and the error names them.

use std::time::Duration;

use braidway_graph::{
    Affinity, Edge, Flow, Graph, GraphBuilder, Overflow,
    join::{self, Join},
};

#[track_caller]
fn refused(code: &str, names: &str, declare: impl FnOnce(&mut GraphBuilder)) {
    let mut graph = Graph::builder("g");
    declare(&mut graph);
    let error = graph.build().unwrap_err();
    assert_eq!(error.code(), code);
    assert!(error.to_string().contains(names), "{error}");
}

fn source(graph: &mut GraphBuilder, name: &str) -> Flow<u8> {
    graph.source(name).1
}

#[test]
fn names_must_be_present_and_distinct() {
    assert_eq!(
        Graph::builder(" ").build().unwrap_err().code(),
        "name.blank"
    );
    refused("name.blank", "node number 2", |g| {
        source(g, "in").sink(" ", drop)
    });
    refused("name.repeated", "`in`", |g| {
        source(g, "in").sink(" in ", drop)
    });
    refused("name.blank", "output of node `node`", |g| {
        g.hosted("node").output::<u8>("").1.sink("out", drop);
    });
    refused("port.repeated", "`port`", |g| {
        let mut node = g.hosted("node");
        node.output::<u8>("port").1.sink("a", drop);
        node.output::<u8>("port").1.sink("b", drop);
    });
}

#[test]
fn every_output_must_lead_somewhere_in_its_own_graph() {
    refused("graph.no_edge", "`g`", |g| drop(g.hosted("alone")));
    refused("output.dangling", "`loose`", |g| {
        source(g, "other").sink("out", drop);
        drop(source(g, "in").map("loose", |n| n))
    });
    refused("input.foreign", "`thief`", |g| {
        g.hosted("thief")
            .input(source(&mut Graph::builder("other"), "in"));
    });
}

#[test]
fn a_flow_that_outlives_its_failed_build_is_harmless() {
    let mut graph = Graph::builder("g");
    let flow = source(&mut graph, "in");
    graph.build().unwrap_err();
    let mut other = Graph::builder("other");
    other.hosted("late").input(flow.map("pass", |n| n));
    assert_eq!(other.build().unwrap_err().code(), "input.foreign");
}

#[test]
fn a_cycle_is_named_by_a_node_on_it() {
    refused("edge.to_itself", "`loop`", |g| {
        let mut node = g.hosted("loop");
        let (_, flow) = node.output::<u8>("again");
        node.input(flow);
    });
    refused("graph.cycle", "`loop`", |g| {
        let mut after = g.hosted("after");
        let mut node = g.hosted("loop");
        after.input(node.output::<u8>("onward").1);
        let (_, flow) = node.output::<u8>("again");
        node.input(flow.map("pass", |n| n));
    });
}

#[test]
fn a_diamond_is_no_cycle() {
    let mut graph = Graph::builder("g");
    let mut split = graph.hosted("split");
    let flows = ["left", "right"].map(|port| split.output::<u8>(port).1);
    graph.merge("join", flows).sink("out", drop);
    let graph = graph.build().unwrap();
    let names = graph.plan().nodes.iter().map(|node| &node.name);
    assert!(names.eq(["split", "join", "out"]));
}

#[test]
fn a_merge_needs_two_inputs_without_options() {
    refused("merge.too_few_inputs", "`m`", |g| {
        let flows = [source(g, "a")];
        g.merge("m", flows).sink("out", drop);
    });
    refused("merge.input_options", "`b`", |g| {
        let flows = [source(g, "a"), source(g, "b").edge(Edge::new(8))];
        g.merge("m", flows).sink("out", drop);
    });
}

#[test]
fn a_capacity_is_never_rounded() {
    for capacity in [0, 1, 3, 1000, Edge::MAX_CAPACITY * 2] {
        let names = format!("from `in` to `out` has capacity {capacity}");
        refused("edge.capacity", &names, |g| {
            source(g, "in").edge(Edge::new(capacity)).sink("out", drop);
        });
    }
}

#[test]
fn a_graph_needs_a_source_and_a_sink() {
    refused("graph.no_source", "`g`", |_| ());
    refused("graph.no_sink", "`in`", |g| drop(source(g, "in")));
}

#[test]
fn an_edge_with_several_producers_cannot_be_declared_spsc() {
    let spsc = Edge::new(8).spsc();
    refused("edge.shared_spsc", "from `in` to `out`", |g| {
        source(g, "in").edge(spsc).sink("out", drop);
    });
    refused("edge.shared_spsc", "from `m` to `out`", |g| {
        let flows = ["a", "b"].map(|name| g.single_source::<u8>(name).1);
        g.merge("m", flows).edge(spsc).sink("out", drop);
    });
}

#[test]
fn a_timed_block_needs_some_time() {
    refused("edge.zero_timeout", "from `in` to `out`", |g| {
        let edge = Edge::new(8).overflow(Overflow::BlockFor(Duration::ZERO));
        source(g, "in").edge(edge).sink("out", drop);
    });
}

#[test]
fn a_pin_needs_a_cpu_in_range_and_a_thread() {
    for (pin, problem) in [
        (Affinity::Cpu(1024), "`out` names CPU 1024"),
        (Affinity::AnyOf(vec![0, 5000]), "`out` names CPU 5000"),
        (Affinity::AnyOf(vec![]), "`out` is an empty set"),
    ] {
        refused("node.invalid_setting", problem, |g| {
            source(g, "in").pin(pin).sink("out", drop);
        });
    }
    refused("node.invalid_setting", "`out` has no thread", |g| {
        let flow = source(g, "in").pin(Affinity::Cpu(0));
        g.hosted("out").input(flow);
    });
}

#[test]
#[cfg_attr(miri, ignore = "runs the compiler")]
fn miswiring_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/miswired/*.rs");
}

#[test]
fn the_inputs_of_a_join_must_agree_on_its_pin() {
    refused("node.invalid_setting", "`pair` differs", |g| {
        let branches = [0, 1].map(|cpu| {
            let flow = source(g, &cpu.to_string()).pin(Affinity::Cpu(cpu));
            join::on(flow, |n: &u8| *n)
        });
        g.join("pair", Join::all_of(), branches, drop)
            .sink("out", drop);
    });
}

#[test]
fn a_redirect_needs_its_second_edge() {
    let mut graph = Graph::builder("model");
    let (flow, overflow) = source(&mut graph, "in").redirect();
    flow.sink("out", drop);
    overflow.sink("spill", drop);
    let redirect = graph.build().unwrap().plan().edges[0].overflow;
    refused("edge.redirect", "from `in` to `out`", |g| {
        source(g, "in")
            .edge(Edge::new(8).overflow(redirect))
            .sink("out", drop);
    });
}

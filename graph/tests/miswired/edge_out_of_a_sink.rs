use braidway_graph::Graph;

fn main() {
    let mut graph = Graph::builder("g");
    let (_emitter, flow) = graph.source::<u8>("in");
    flow.sink("out", drop).sink("after", drop);
}

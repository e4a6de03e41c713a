use braidway_graph::Graph;

fn main() {
    let mut graph = Graph::builder("g");
    let (_emitter, flow) = graph.source::<u8>("in");
    let mut node = graph.hosted("out");
    node.input(flow);
    node.input(flow);
}

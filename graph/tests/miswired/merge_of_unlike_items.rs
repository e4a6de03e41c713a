use braidway_graph::Graph;

fn main() {
    let mut graph = Graph::builder("g");
    let (_numbers, numbers) = graph.source::<u8>("numbers");
    let (_words, words) = graph.source::<String>("words");
    graph.merge("all", [numbers, words]).sink("out", drop);
}

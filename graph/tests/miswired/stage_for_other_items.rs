use braidway_graph::{Graph, Output, Stage, StageError};

struct Trim;

impl Stage<String> for Trim {
    type Out = String;

    fn process(&mut self, text: String, out: &mut impl Output<String>) -> Result<(), StageError> {
        out.push(text.trim().to_owned());
        Ok(())
    }
}

fn main() {
    let mut graph = Graph::builder("g");
    let (_emitter, flow) = graph.source::<u8>("in");
    let _ = flow.stage("trim", Trim);
}

//! Stages that keep state by key.

use braidway_graph::{
    Graph, Stage,
    metrics::Counter,
    stage::{Keyed, Keys},
};

use crate::fixtures::{count, drain, start};

/// Counts a letter's lower-case occurrences. Its upper case forgets it.
fn tally(seen: &mut Option<u32>, letter: char) -> u32 {
    let total = seen.unwrap_or(0) + 1;
    *seen = letter.is_lowercase().then_some(total);
    total
}

#[test]
fn a_key_beyond_the_limit_is_an_error_that_forgets_nothing() {
    let mut stage = Keyed::new(Keys::at_most(2), char::to_ascii_lowercase, tally);
    let mut out = Vec::new();
    for letter in "abaZ".chars() {
        stage.process(letter, &mut out).unwrap();
    }
    let error = stage.process('c', &mut out).unwrap_err().to_string();
    assert!(error.contains("limit of 2 keys"), "{error}");
    for letter in "Bca".chars() {
        stage.process(letter, &mut out).unwrap();
    }
    assert_eq!(out, [1, 1, 2, 1, 2, 1, 3]);
}

#[test]
fn the_key_unseen_for_longest_is_evicted_and_counted() {
    let mut graph = Graph::builder("keyed");
    let (mut letters, flow) = graph.single_source::<char>("in");
    let flow = flow.map_keyed("tally", Keys::most_recent(2), |letter| *letter, tally);
    let mut inlet = graph.hosted("out").input(flow);
    let running = start(graph);
    letters
        .blocking_send_all(&mut "abacab".chars().collect())
        .unwrap();
    drop(letters);
    assert_eq!(drain(&mut inlet), [1, 1, 2, 1, 3, 1]);
    assert_eq!(count(&running, "tally", Counter::Evictions), 2);
}

#[test]
fn a_limit_of_no_keys_fails_the_build() {
    let mut graph = Graph::builder("keyed");
    let (_letters, flow) = graph.source::<char>("in");
    flow.map_keyed("tally", Keys::most_recent(0), |letter| *letter, tally)
        .sink("out", drop);
    let error = graph.build().unwrap_err().to_string();
    assert_eq!(error, "the key limit of node `tally` is 0; use at least 1");
}

//! Telling that a graph has nothing left to do, without its workers keeping track.
//!
//! If every edge is empty, and each worker then looks for input in vain, and no edge has moved by
//! the time the last has looked, then no item is on an edge or in a worker's hands.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    control::{Activity, Control},
    report::State,
};

/// The pause between two checks doubles from the first of these to the second.
const PAUSES: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(5));

/// Blocks until the graph is at rest, and says whether it was within `limit`.
pub(super) fn settle(control: &Control, limit: Duration) -> bool {
    let (began, mut pause) = (Instant::now(), PAUSES.0);
    let mut empty: Option<Empty> = None;
    loop {
        match control.state() {
            State::Running | State::Stopping | State::Failed => return false,
            State::Stopped => return true,
            _ => {}
        }
        if empty.as_ref().is_some_and(|it| it.has_lasted(control)) {
            return true;
        }
        let moves = moves_if_empty(control);
        if moves.as_ref() != empty.as_ref().map(|empty| &empty.moves) {
            empty = moves.map(|moves| Empty::begin(control, moves));
        }
        let Some(left) = limit.checked_sub(began.elapsed()) else {
            return false;
        };
        thread::sleep(pause.min(left));
        pause = PAUSES.1.min(pause * 2);
    }
}

/// A moment at which every edge was empty.
struct Empty {
    moves: Vec<u64>,
    looks: Vec<u64>,
}

impl Empty {
    fn begin(control: &Control, moves: Vec<u64>) -> Self {
        let looks = control.wiring.threads().map(|thread| thread.looks());
        let looks = looks.collect();
        control.wake_workers();
        Self { moves, looks }
    }

    fn has_lasted(&self, control: &Control) -> bool {
        let mut workers = control.wiring.threads().zip(&self.looks);
        control.tell_inline()
            && workers.all(|(thread, &looks)| !thread.is_live() || thread.looks() > looks)
            && moves_if_empty(control).as_ref() == Some(&self.moves)
    }
}

/// How many items have crossed each edge, if none is queued for a node that may still take it.
fn moves_if_empty(control: &Control) -> Option<Vec<u64>> {
    let rings = control.wiring.edges.iter().filter_map(|edge| {
        let ended = control.wiring.nodes[edge.to].state.thread.activity() == Activity::Ended;
        Some((edge.state.as_ref()?.counts(), ended))
    });
    rings
        .map(|(counts, ended)| (counts.depth == 0 || ended).then_some(counts.consumed))
        .collect()
}

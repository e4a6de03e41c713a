//! The outputs of a case, worked out from all its events at once.

use std::collections::{BTreeMap, BTreeSet};

use super::case::{Case, Event, Input, Interval, Shape, Sliding};
use crate::topic::Layout;

#[derive(Default)]
pub(super) struct Expected {
    pub(super) lines: Vec<String>,
    pub(super) filtered: usize,
    /// In a join, this depends on which side comes first.
    pub(super) absorbed: Option<usize>,
    /// How many cells of state are left, where that is promised.
    pub(super) cells: Option<usize>,
}

/// A key, a time, and the ids that it stands for.
type Point = (u8, i64, Vec<u32>);

/// A key, a start, an end, and the ids in order.
type Span = (u8, i64, i64, Vec<u32>);

fn events(input: &Input) -> Vec<Event> {
    input.splits.concat()
}

fn windows(points: &[Point], Sliding { size, slide }: Sliding) -> Vec<Span> {
    let mut all = BTreeMap::<_, Vec<u32>>::new();
    for (key, at, ids) in points {
        for start in (at - size + 1..=*at).filter(|start| start % slide == 0) {
            all.entry((*key, start)).or_default().extend(ids);
        }
    }
    Vec::from_iter(all.into_iter().map(|((key, start), mut ids)| {
        ids.sort();
        (key, start.max(0), start + size, ids)
    }))
}

fn sessions(points: &[Point], gap: i64) -> Vec<Span> {
    let (mut all, mut points) = (Vec::<Span>::new(), points.to_vec());
    points.sort();
    for (key, at, ids) in points {
        match all.last_mut() {
            Some(last) if last.0 == key && at < last.2 => {
                last.2 = at + gap;
                last.3.extend(ids);
                last.3.sort();
            }
            _ => all.push((key, at, at + gap, ids)),
        }
    }
    all
}

/// The pairs, and the left events that are alone for good when time has come to `now`.
fn join(case: &Case, within: Interval, now: i64) -> Vec<(Event, Option<Event>)> {
    let mut pairs = Vec::new();
    for left in events(&case.inputs[0]) {
        let reach = left.at - within.before..=left.at + within.after;
        let mut rights = events(&case.inputs[1]);
        rights.retain(|right| right.key == left.key && reach.contains(&right.at));
        if within.is_left && rights.is_empty() && *reach.end() < now {
            pairs.push((left, None));
        }
        pairs.extend(rights.into_iter().map(|right| (left, Some(right))));
    }
    pairs
}

/// The spans that have closed by `now`, and how many have not.
fn closed(spans: Vec<Span>, now: i64) -> (Vec<Span>, usize) {
    let (closed, open): (Vec<_>, Vec<_>) = spans.into_iter().partition(|span| span.2 <= now);
    (closed, open.len())
}

fn show<T: std::fmt::Debug>(outputs: impl IntoIterator<Item = T>) -> Vec<String> {
    let mut lines = Vec::from_iter(outputs.into_iter().map(|it| format!("{it:?}")));
    lines.sort();
    lines
}

pub(super) fn expect(case: &Case) -> Expected {
    const FAR: i64 = 1 << 40;
    let is_endless = |input: &Input| input.layout == Layout::Endless;
    // How far an endless input has brought time, once it is idle.
    let reach = |input: &Input| {
        let newest = events(input).iter().map(|event| event.at).max();
        is_endless(input).then(|| newest.map_or(-FAR, |at| at - case.lateness))
    };
    let now = case.inputs.iter().filter_map(reach).max().unwrap_or(FAR);
    let lefts = events(&case.inputs[0]);
    let points = Vec::from_iter(lefts.iter().map(|it| (it.key, it.at, vec![it.id])));

    let mut expected = Expected::default();
    expected.lines = match case.shape {
        Shape::Windows(shape) => {
            let (closed, open) = closed(windows(&points, shape), now);
            (expected.absorbed, expected.cells) = (Some(lefts.len()), Some(open));
            show(closed)
        }
        Shape::Sessions { gap } => {
            let (closed, open) = closed(sessions(&points, gap), now);
            (expected.absorbed, expected.cells) = (Some(lefts.len()), (open == 0).then_some(0));
            show(closed)
        }
        Shape::Distinct => {
            let keys = BTreeSet::from_iter(lefts.iter().map(|it| it.key));
            (expected.absorbed, expected.cells) = (Some(0), Some(keys.len()));
            expected.filtered = lefts.len() - keys.len();
            show(keys.into_iter().map(|key| (key, 0)))
        }
        Shape::Ranks => {
            expected.absorbed = Some(0);
            show(lefts.iter().map(|it| (it.id, it.rank)))
        }
        Shape::Join(within) => {
            let pairs = join(case, within, now).into_iter();
            show(pairs.map(|(left, right)| (left.id, right.map(|it| it.id))))
        }
        Shape::Latest => {
            // An event waits until the right side has passed its time, or its own side has reached it.
            let has_gone = |left: &&Event| left.at < now || Some(left.at) <= reach(&case.inputs[0]);
            show(lefts.iter().filter(has_gone).map(|left| {
                let mut rights = events(&case.inputs[1]);
                rights.retain(|right| right.key == left.key && right.at <= left.at);
                (left.id, rights.iter().map(|it| (it.key, it.at)).max())
            }))
        }
        Shape::WindowsOfWindows(first, second) => {
            let (firsts, open) = closed(windows(&points, first), now);
            let points = Vec::from_iter(firsts.into_iter().map(|it| (it.0 % 3, it.1, it.3)));
            let first_open = (now - first.size + 1..).find(|start| start % first.slide == 0);
            let (seconds, also_open) = closed(windows(&points, second), first_open.unwrap());
            expected.absorbed = Some(lefts.len() + points.len());
            expected.cells = Some(open + also_open);
            show(seconds)
        }
        Shape::WindowsOfJoin(within, shape) => {
            let point = |(left, right): (Event, Option<Event>)| {
                let ids = vec![left.id, right.map_or(0, |it| it.id)];
                (left.key % 3, left.at, ids)
            };
            let points = Vec::from_iter(join(case, within, now).into_iter().map(point));
            let now = now - within.before.max(within.after);
            show(closed(windows(&points, shape), now).0)
        }
    };
    expected
}

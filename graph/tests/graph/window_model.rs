//! Windows against a model that keeps every event and searches lists.

use std::time::Duration;

use braidway_graph::{
    Graph,
    window::{Shape, Untimely, Windows},
};

use crate::fixtures::{drain, start};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    id: usize,
    key: u8,
    time: i64,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Sliding { size: i64, slide: i64 },
    Sessions { gap: i64 },
}

#[derive(Clone, Copy, Debug)]
struct Rules {
    kind: Kind,
    lateness: i64,
    max_jump: Option<(i64, usize)>,
    max_open: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Span {
    key: u8,
    start: i64,
    end: i64,
    ids: Vec<usize>,
    evicted: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Outcome {
    windows: Vec<Span>,
    aside: Vec<Untimely<Event>>,
}

struct Model {
    rules: Rules,
    newest: Option<i64>,
    suspects: Vec<Event>,
    /// In the order they opened.
    open: Vec<Span>,
    outcome: Outcome,
}

impl Model {
    fn run(rules: Rules, events: &[Event]) -> Outcome {
        let mut model = Self {
            rules,
            newest: None,
            suspects: Vec::new(),
            open: Vec::new(),
            outcome: Outcome::default(),
        };
        for &event in events {
            if model.is_near(event) {
                if Some(event.time) > model.newest {
                    let ahead = model.suspects.drain(..).map(Untimely::Ahead);
                    model.outcome.aside.extend(ahead);
                }
                model.admit(event);
            } else {
                model.suspects.push(event);
                if model.suspects.len() == rules.max_jump.unwrap().1 {
                    model.believe();
                }
            }
        }
        while !model.suspects.is_empty() {
            model.believe();
        }
        model.close(i64::MAX, false);
        model.outcome
    }

    fn is_near(&self, event: Event) -> bool {
        let near = |(limit, _)| self.newest.is_some_and(|now| event.time - now <= limit);
        self.rules.max_jump.is_none_or(near)
    }

    fn believe(&mut self) {
        let mut suspects = std::mem::take(&mut self.suspects);
        suspects.sort_by_key(|event| (event.time, event.id));
        for (index, event) in suspects.into_iter().enumerate() {
            if index == 0 || self.is_near(event) {
                self.admit(event);
            } else {
                self.suspects.push(event);
            }
        }
    }

    fn close(&mut self, limit: i64, evicted: bool) {
        let mut closed = Vec::from_iter(self.open.extract_if(.., |span| span.end <= limit));
        closed.sort_by_key(|span| span.end);
        for mut span in closed {
            span.ids.sort_unstable();
            span.start = span.start.max(0);
            span.evicted = evicted;
            self.outcome.windows.push(span);
        }
    }

    fn admit(&mut self, event: Event) {
        let Event { key, time, .. } = event;
        self.newest = self.newest.max(Some(time));
        let watermark = self.newest.unwrap() - self.rules.lateness;
        self.close(watermark, false);
        let (late, spans) = match self.rules.kind {
            Kind::Sliding { size, slide } => {
                let starts = (time - size + 1..=time).filter(|start| start % slide == 0);
                let spans = Vec::from_iter(starts.map(|start| (start, start + size)));
                (spans.iter().any(|&(_, end)| end <= watermark), spans)
            }
            Kind::Sessions { gap } => {
                let holds = |span: &Span| span.key == key && (span.start..span.end).contains(&time);
                let late = time < watermark && !self.open.iter().any(holds);
                (late, vec![(time, time + gap)])
            }
        };
        if late {
            return self.outcome.aside.push(Untimely::Late(event));
        }
        for (start, end) in spans {
            self.add(Span {
                key,
                start,
                end,
                ids: vec![event.id],
                evicted: false,
            });
        }
        while self.open.len() > self.rules.max_open {
            self.close(self.open.iter().map(|span| span.end).min().unwrap(), true);
        }
    }

    fn add(&mut self, new: Span) {
        let kind = self.rules.kind;
        let joins = |span: &Span| match kind {
            _ if span.key != new.key => false,
            Kind::Sliding { .. } => span.start == new.start,
            Kind::Sessions { .. } => span.start < new.end && new.start < span.end,
        };
        let parts = Vec::from_iter(self.open.iter().filter(|span| joins(span)).cloned());
        let Some(earliest) = parts.iter().min_by_key(|span| span.start) else {
            return self.open.push(new);
        };
        self.open.retain(|span| span == earliest || !joins(span));
        let whole = self.open.iter_mut().find(|span| *span == earliest).unwrap();
        for part in parts.iter().filter(|part| *part != earliest).chain([&new]) {
            whole.start = whole.start.min(part.start);
            whole.end = whole.end.max(part.end);
            whole.ids.extend(&part.ids);
        }
    }
}

fn ticks(n: i64) -> Duration {
    Duration::from_nanos(n.try_into().unwrap())
}

fn run(shape: Windows<impl Shape<u8, Vec<usize>>>, rules: Rules, events: &[Event]) -> Outcome {
    let mut windows = shape
        .event_time(|event: &Event| ticks(event.time))
        .lateness(ticks(rules.lateness))
        .max_open(rules.max_open)
        .evict_when_full();
    if let Some((limit, quorum)) = rules.max_jump {
        windows = windows.max_jump(ticks(limit), quorum);
    }
    let mut graph = Graph::builder("model");
    let (mut outlet, flow) = graph.single_source::<Event>("in");
    let (closed, aside) = flow.try_window("window", windows, |e| e.key, |ids, e| ids.push(e.id));
    let mut closed = graph.hosted("closed").input(closed);
    let mut aside = graph.hosted("aside").input(aside);
    let running = start(graph);
    outlet.blocking_send_all(&mut events.to_vec()).unwrap();
    running.close();
    let windows = drain(&mut closed).into_iter().map(|mut window| {
        window.value.sort_unstable();
        Span {
            key: window.key,
            start: window.start.as_nanos() as i64,
            end: window.end.as_nanos() as i64,
            ids: window.value,
            evicted: window.evicted,
        }
    });
    let outcome = Outcome {
        windows: windows.collect(),
        aside: drain(&mut aside),
    };
    running.stop().unwrap();
    outcome
}

/// A disordered stream, with pauses and with stray dates.
fn stream(random: &mut fastrand::Rng) -> Vec<Event> {
    let mut now = 0;
    Vec::from_iter((0..random.usize(..120)).map(|id| {
        now += random.i64(0..3) + if random.u8(..50) == 0 { 60 } else { 0 };
        let offset = match random.u8(..60) {
            0 => 500,
            _ => -random.i64(0..14),
        };
        Event {
            id,
            key: random.u8(..3),
            time: (now + offset).max(0),
        }
    }))
}

#[test]
fn windows_agree_with_a_naive_model() {
    // Late events, events ahead and evicted windows: the cases must reach each.
    let mut seen = [0; 3];
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.i64(1..12);
        let rules = Rules {
            kind: match seed % 3 {
                0 => Kind::Sliding { size, slide: size },
                1 => Kind::Sliding {
                    size,
                    slide: random.i64(1..=size).max(size / 4),
                },
                _ => Kind::Sessions { gap: size },
            },
            lateness: random.i64(-4..20).max(0),
            max_jump: (random.bool()).then(|| (random.i64(1..40), random.usize(2..6))),
            max_open: random.choice([1, 3, 8, 1000, 1000]).unwrap(),
        };
        let events = stream(&mut random);
        let actual = match rules.kind {
            Kind::Sliding { size, slide } => {
                run(Windows::sliding(ticks(size), ticks(slide)), rules, &events)
            }
            Kind::Sessions { gap } => {
                let merge = |ids: &mut Vec<usize>, later| ids.extend(later);
                run(Windows::sessions(ticks(gap), merge), rules, &events)
            }
        };
        assert_eq!(actual, Model::run(rules, &events), "seed {seed}: {rules:?}");

        let mut placed = Vec::from_iter(actual.windows.iter().flat_map(|span| span.ids.clone()));
        placed.sort_unstable();
        placed.dedup();
        assert_eq!(placed.len() + actual.aside.len(), events.len());
        for event in &actual.aside {
            seen[usize::from(matches!(event, Untimely::Ahead(_)))] += 1;
        }
        seen[2] += actual.windows.iter().filter(|span| span.evicted).count();
    }
    assert!(seen.iter().all(|&count| count > 100), "{seen:?}");
}

//! Joins.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use braidway_graph::{
    Edge, Graph, Inlet, Outlet, Running, State,
    join::{self, Duplicates, Group, Join, Missing, Reason},
    metrics::Counter,
    stage::TryMap,
};

use crate::{
    fixtures::{count, drain, failure, start},
    probes::eventually,
};

type Values = [Option<char>; 3];

/// A join of three branches of `(key, value)`, which takes its items in the order they are sent.
struct Rig {
    outlets: [Outlet<(u32, char)>; 3],
    taken: mpsc::Receiver<()>,
    groups: Inlet<(u32, Values, Reason)>,
    running: Running,
}

impl Rig {
    fn new(options: Join) -> Self {
        let mut graph = Graph::builder("join");
        let (took, taken) = mpsc::channel();
        let mut outlets = Vec::new();
        let branches = ["a", "b", "c"].map(|name| {
            let (outlet, flow) = graph.single_source::<(u32, char)>(name);
            outlets.push(outlet);
            let took = took.clone();
            join::on(flow, move |item| {
                took.send(()).unwrap();
                item.0
            })
        });
        let flow = graph.join("join", options, branches, |group| {
            let values = group.values.map(|value| value.map(|(_, letter)| letter));
            (group.key, values, group.reason)
        });
        Self {
            outlets: outlets.try_into().unwrap(),
            taken,
            groups: graph.hosted("out").input(flow),
            running: start(graph),
        }
    }

    /// Sends each `(branch, key, value)`, and waits until the join has it in hand.
    fn send(&mut self, items: &[(usize, u32, char)]) {
        for &(branch, key, value) in items {
            self.outlets[branch].blocking_send((key, value)).unwrap();
            self.taken.recv().unwrap();
        }
    }

    fn finish(&mut self) -> Vec<(u32, Values, Reason)> {
        self.running.close();
        drain(&mut self.groups)
    }

    fn count(&self, counter: Counter) -> u64 {
        count(&self.running, "join", counter)
    }

    /// The join's accepted, shed and held items.
    fn account(&self) -> (u64, u64, u64) {
        let account = self.running.account();
        let node = account.node("join").unwrap();
        (node.accepted, node.shed, node.held)
    }
}

fn values(letters: &str) -> Values {
    let letters = Vec::from_iter(
        letters
            .chars()
            .map(|letter| (letter != '-').then_some(letter)),
    );
    letters.try_into().unwrap()
}

#[test]
fn all_of_emits_in_order_of_completion_and_then_forgets() {
    let mut rig = Rig::new(Join::all_of());
    rig.send(&[
        (0, 1, 'a'),
        (1, 1, 'b'),
        (2, 2, 'z'),
        (0, 2, 'x'),
        (1, 2, 'y'),
        (2, 1, 'c'),
    ]);
    rig.send(&[(2, 1, 'r'), (1, 1, 'q'), (0, 1, 'p')]);
    assert_eq!(
        rig.finish(),
        [
            (2, values("xyz"), Reason::Complete(1)),
            (1, values("abc"), Reason::Complete(2)),
            (1, values("pqr"), Reason::Complete(0)),
        ]
    );
    assert_eq!(
        (rig.count(Counter::Duplicates), rig.account()),
        (0, (9, 0, 0))
    );
}

#[test]
fn any_of_emits_the_first_value_and_remembers_until_every_branch_has_sent() {
    let mut rig = Rig::new(Join::any_of().missing(Missing::EmitPartial));
    rig.send(&[
        (1, 1, 'b'),
        (0, 1, 'a'),
        (0, 1, 'd'),
        (2, 1, 'c'),
        (2, 1, 'z'),
    ]);
    assert_eq!(
        rig.finish(),
        [
            (1, values("-b-"), Reason::First(1)),
            (1, values("--z"), Reason::First(2))
        ]
    );
    assert_eq!(
        (rig.count(Counter::Duplicates), rig.account()),
        (1, (5, 3, 0))
    );
}

#[test]
fn a_duplicate_leaves_the_first_value_and_is_counted_unless_ignored() {
    let ignoring = Join::all_of().duplicates(Duplicates::Ignore);
    let counting = Join::all_of().duplicates(Duplicates::Count);
    for (options, counted) in [(counting, 1), (ignoring, 0)] {
        let mut rig = Rig::new(options);
        rig.send(&[(0, 1, 'a'), (0, 1, 'x'), (1, 1, 'b'), (2, 1, 'c')]);
        assert_eq!(rig.finish(), [(1, values("abc"), Reason::Complete(2))]);
        assert_eq!(
            (rig.count(Counter::Duplicates), rig.account()),
            (counted, (4, 1, 0))
        );
    }
}

#[test]
fn by_default_a_duplicate_fails_the_join() {
    let mut rig = Rig::new(Join::all_of());
    rig.send(&[(1, 1, 'a'), (1, 1, 'x')]);
    assert_eq!(rig.groups.blocking_recv(), None);
    assert_eq!(rig.count(Counter::Duplicates), 1);
    let failure = rig.running.stop().unwrap_err().to_string();
    assert!(
        failure.starts_with("node `join` failed: branch 1 sent a second value"),
        "{failure}"
    );
}

#[test]
fn a_timeout_fires_without_traffic_and_a_later_value_opens_a_new_group() {
    let timeout = Duration::from_millis(20);
    let mut rig = Rig::new(
        Join::all_of()
            .timeout(timeout)
            .missing(Missing::EmitPartial),
    );
    let began = Instant::now();
    rig.send(&[(0, 2, 'a'), (1, 1, 'b')]);
    assert_eq!(
        rig.groups.blocking_recv(),
        Some((2, values("a--"), Reason::TimedOut))
    );
    assert!(began.elapsed() >= timeout);
    assert_eq!(
        rig.groups.blocking_recv(),
        Some((1, values("-b-"), Reason::TimedOut))
    );
    rig.send(&[(2, 2, 'c')]);
    assert_eq!(
        rig.groups.blocking_recv(),
        Some((2, values("--c"), Reason::TimedOut))
    );
    assert_eq!(rig.count(Counter::Timeouts), 3);
}

#[test]
fn by_default_a_group_that_times_out_or_is_evicted_fails_the_join() {
    for (options, keys, when) in [
        (
            Join::all_of().timeout(Duration::from_millis(1)),
            0..1,
            "it timed out",
        ),
        (Join::all_of().capacity(1), 0..2, "the join was full"),
    ] {
        let mut rig = Rig::new(options);
        let sent = u64::from(keys.end);
        rig.send(&Vec::from_iter(keys.map(|key| (0, key, 'a'))));
        assert_eq!(rig.groups.blocking_recv(), None);
        let message = failure(&rig.running).to_string();
        let cause = format!("no value from branch 1 when {when}");
        assert!(message.contains(&cause), "{message}");
        assert!(message.contains("`Missing::Discard`"), "{message}");
        assert_eq!(rig.account(), (sent, 1, sent - 1));
    }
}

#[test]
fn by_default_a_group_left_at_the_end_fails_the_graph_but_the_others_are_delivered() {
    let mut rig = Rig::new(Join::all_of());
    rig.send(&[
        (0, 1, 'a'),
        (1, 1, 'b'),
        (2, 1, 'c'),
        (0, 2, 'x'),
        (1, 2, 'y'),
        (0, 3, 'p'),
    ]);
    rig.running.close();
    eventually(|| rig.running.failure().is_some());
    assert_eq!(rig.running.state(), State::Draining);
    assert_eq!(rig.finish(), [(1, values("abc"), Reason::Complete(2))]);
    let message = failure(&rig.running).to_string();
    assert!(
        message.contains("branch 2 when the inputs ended"),
        "{message}"
    );
    assert_eq!(rig.running.state(), State::Failed);
    assert_eq!(
        (rig.count(Counter::Incomplete), rig.account()),
        (2, (6, 3, 0))
    );
}

#[test]
fn a_timeout_can_discard_and_never_repeats_an_any_of_group() {
    let all = Join::all_of().missing(Missing::Discard);
    let any = Join::any_of().missing(Missing::EmitPartial);
    for (options, emitted, shed) in [(all, 0, 1), (any, 1, 0)] {
        let mut rig = Rig::new(options.timeout(Duration::from_millis(1)));
        rig.send(&[(0, 1, 'a')]);
        while rig.count(Counter::Timeouts) == 0 {
            thread::yield_now();
        }
        assert_eq!((rig.finish().len(), rig.account()), (emitted, (1, shed, 0)));
    }
}

#[test]
fn the_oldest_group_makes_room_and_the_rest_end_oldest_first() {
    let partial = vec![
        (3, values("a-c"), Reason::Evicted),
        (2, values("-b-"), Reason::Ended),
        (1, values("d--"), Reason::Ended),
    ];
    for (policy, groups, shed) in [
        (Missing::EmitPartial, partial, 0),
        (Missing::Discard, vec![], 4),
    ] {
        let mut rig = Rig::new(
            Join::all_of()
                .capacity(2)
                .timeout(Duration::MAX)
                .missing(policy),
        );
        rig.send(&[(0, 3, 'a'), (1, 2, 'b'), (2, 3, 'c'), (0, 1, 'd')]);
        assert_eq!(rig.finish(), groups);
        assert_eq!(
            [Counter::Evictions, Counter::Incomplete].map(|it| rig.count(it)),
            [1, 2]
        );
        assert_eq!(rig.account(), (4, shed, 0));
    }
}

#[test]
fn an_abort_emits_nothing_and_drops_the_values_that_the_account_shows_held() {
    let mut graph = Graph::builder("join");
    let (mut left, a) = graph.single_source::<Arc<u8>>("a");
    let (_right, b) = graph.single_source::<u8>("b");
    let (took, taken) = mpsc::channel();
    let a = join::on(a, move |n| took.send(()).map(|()| **n).unwrap());
    let options = Join::all_of().missing(Missing::EmitPartial);
    graph
        .join("join", options, (a, join::on(b, |n| *n)), |_| {
            panic!("emitted")
        })
        .sink("out", |()| ());
    let running = start(graph);
    let value = Arc::new(1);
    left.blocking_send(Arc::clone(&value)).unwrap();
    taken.recv().unwrap();
    running.abort();
    assert_eq!(Arc::strong_count(&value), 1);
    assert_eq!(running.account().node("join").unwrap().held, 1);
}

#[test]
fn branches_of_three_types_join_by_stamp() {
    let mut graph = Graph::builder("join");
    let (words, flow) = graph.stamped_source::<&str>("in");
    let [word, length, upper] = flow.broadcast("copy");
    let length = length.map("length", |word| word.map(str::len));
    let upper = upper.map("upper", |word| word.map(str::to_uppercase));
    let flow = graph.join("join", Join::all_of(), (word, length, upper), |group| {
        (group.key, group.values)
    });
    let mut out = graph.hosted("out").input(flow);
    let _running = start(graph);
    for word in ["tea", "tea"] {
        words.blocking_send(word).unwrap();
    }
    drop(words);
    let values = (Some("tea"), Some(3), Some("TEA".to_owned()));
    assert_eq!(drain(&mut out), [(0, values.clone()), (1, values)]);
}

#[test]
fn by_default_a_branch_that_is_only_slow_costs_no_group() {
    const ITEMS: u32 = 6000;
    let mut graph = Graph::builder("join");
    let (mut numbers, flow) = graph.single_source::<u32>("in");
    let [fast, slow] = flow.broadcast("copy");
    // The slow branch starts only once the other leads by all that its edge holds.
    let (open, gate) = mpsc::channel();
    let slow = slow.edge(Edge::new(4096)).map("slow", move |n| {
        if n == 0 {
            gate.recv().unwrap();
        }
        n
    });
    let fast = join::on(fast, move |&n| {
        if n == 4096 {
            open.send(()).unwrap();
        }
        n
    });
    let (report, keys) = mpsc::channel();
    graph
        .join(
            "join",
            Join::all_of(),
            (fast, join::on(slow, |n| *n)),
            |group| group.key,
        )
        .try_sink("out", move |key| report.send(key));
    let running = start(graph);
    numbers
        .blocking_send_all(&mut (0..ITEMS).collect())
        .unwrap();
    let account = running.stop().unwrap();
    let groups = u64::from(ITEMS);
    assert_eq!(account.node("join").unwrap().delivered, 2 * groups);
    assert_eq!(account.node("out").unwrap().accepted, groups);
    assert_eq!(Vec::from_iter(keys), Vec::from_iter(0..ITEMS));
}

#[test]
fn a_branch_that_drops_more_than_the_other_can_store_does_not_hang_the_join() {
    let mut graph = Graph::builder("join");
    let (mut numbers, flow) = graph.single_source::<u32>("in");
    let [all, few] = flow.broadcast("copy");
    let few = few.edge(Edge::new(2)).filter("few", |n| *n == 999).boxed();
    let branches = Vec::from([all, few].map(|flow| join::on(flow.edge(Edge::new(2)), |n| *n)));
    let options = Join::all_of().capacity(8).missing(Missing::Discard);
    let flow = graph.join("join", options, branches, |group| group.values);
    let mut out = graph.hosted("out").input(flow);
    let running = start(graph);
    numbers.blocking_send_all(&mut (0..1000).collect()).unwrap();
    drop(numbers);
    assert_eq!(drain(&mut out), [[Some(999), Some(999)]]);
    let lost = [Counter::Evictions, Counter::Incomplete].map(|it| count(&running, "join", it));
    assert_eq!(lost[0] + lost[1], 999);
}

#[test]
fn inputs_that_both_have_items_are_read_in_turn() {
    let mut graph = Graph::builder("join");
    let (mut left, a) = graph.hosted("a").output::<u32>("out");
    let (mut right, b) = graph.hosted("b").output::<u32>("out");
    let branches = (join::on(a, |n| *n), join::on(b, |n| *n));
    let flow = graph.join("join", Join::any_of(), branches, |group| group.key);
    let mut out = graph.hosted("out").input(flow);
    let graph = graph.build().unwrap();
    for n in 0..200 {
        left.try_send(2 * n).unwrap();
        right.try_send(2 * n + 1).unwrap();
    }
    drop((left, right));
    let _running = graph.start().unwrap();
    assert_eq!(drain(&mut out), Vec::from_iter(0..400));
}

#[test]
fn a_failing_key_function_or_combiner_names_the_join() {
    for (item, cause) in [(0, "panicked: no key"), (1, "failed: no sum")] {
        let mut graph = Graph::builder("join");
        let (numbers, flow) = graph.source::<u32>("in");
        let key = |n: &u32| n.checked_sub(1).expect("no key");
        let branches = flow.broadcast::<2>("copy").map(|flow| join::on(flow, key));
        let combiner = TryMap::new(|_: Group<_, _>| Err::<(), _>("no sum"));
        graph
            .join_with("join", Join::all_of(), branches, combiner)
            .sink("out", drop);
        let running = start(graph);
        numbers.blocking_send(item).unwrap();
        assert_eq!(
            running.stop().unwrap_err().to_string(),
            format!("node `join` {cause}")
        );
    }
}

#[test]
fn a_setting_out_of_range_fails_the_build() {
    let all = Join::all_of();
    for (options, branches, problem) in [
        (all, 1, "branch count of node `join` is 1"),
        (all, 65, "branch count of node `join` is 65"),
        (all.capacity(0), 2, "capacity of node `join` is 0"),
        (
            all.timeout(Duration::ZERO),
            2,
            "timeout of node `join` is 0",
        ),
    ] {
        let mut graph = Graph::builder("join");
        let flows = graph.source::<u32>("in").1.dispatch("deal", branches);
        let branches = Vec::from_iter(flows.into_iter().map(|flow| join::on(flow, |n| *n)));
        graph
            .join("join", options, branches, drop)
            .sink("out", drop);
        let error = graph.build().unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn open_groups_stay_open_through_a_quiesce() {
    let mut rig = Rig::new(Join::all_of());
    rig.send(&[(0, 1, 'a'), (1, 1, 'b')]);
    assert!(rig.running.quiesce(Duration::from_secs(60)));
    assert_eq!(rig.account(), (2, 0, 2));
    rig.running.resume().unwrap();
    rig.send(&[(2, 1, 'c')]);
    assert_eq!(rig.finish(), [(1, values("abc"), Reason::Complete(2))]);
}

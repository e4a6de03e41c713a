//! Windows, by example. `window_model` covers their rules at random.

use std::time::Duration;

use braidway_graph::{
    Graph,
    metrics::Counter,
    window::{Clock, Shape, Untimely, Window, Windows},
};

use crate::fixtures::{drain, failure, start};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: u64 = 86_400;

/// An event is its own time, in seconds.
fn time(event: &u64) -> Duration {
    Duration::from_secs(*event)
}

/// Counts `events` in windows. Returns each as its start, end and count, and what was set aside.
fn count(
    windows: Windows<impl Shape<(), u64>, impl Clock<u64>>,
    events: impl IntoIterator<Item = u64>,
) -> (Vec<[u64; 3]>, Vec<Untimely<u64>>) {
    let mut graph = Graph::builder("count");
    let (mut outlet, flow) = graph.single_source("in");
    let (closed, aside) = flow.try_window("count", windows, |_| (), |n, _| *n += 1);
    let mut closed = graph.hosted("closed").input(closed);
    let mut aside = graph.hosted("aside").input(aside);
    let running = start(graph);
    outlet
        .blocking_send_all(&mut Vec::from_iter(events))
        .unwrap();
    running.close();
    let brief = |w: Window<(), u64>| [w.start.as_secs(), w.end.as_secs(), w.value];
    let closed = drain(&mut closed).into_iter().map(brief).collect();
    let aside = drain(&mut aside);
    running.stop().unwrap();
    (closed, aside)
}

fn full_minutes(minutes: std::ops::Range<u64>) -> impl Iterator<Item = [u64; 3]> {
    minutes.map(|minute| [minute * 60, minute * 60 + 60, 60])
}

#[test]
fn one_event_from_the_future_is_set_aside_and_later_windows_are_complete() {
    let windows = Windows::tumbling(MINUTE).event_time(time);
    for odd in [0, 1, 90] {
        let events = (0..odd).chain([DAY]).chain(odd..720);
        let (closed, aside) = count(windows.max_jump(MINUTE * 5, 8), events);
        assert_eq!(closed, Vec::from_iter(full_minutes(0..12)));
        assert_eq!(aside, [Untimely::Ahead(DAY)]);
    }

    let (_, aside) = count(windows, (0..90).chain([DAY]).chain(90..720));
    assert_eq!(aside, Vec::from_iter((90..720).map(Untimely::Late)));
}

#[test]
fn a_stream_that_pauses_for_longer_than_the_jump_limit_loses_nothing() {
    let windows = Windows::tumbling(MINUTE).event_time(time);
    let events = (0..120).chain(DAY..DAY + 120);
    let (closed, aside) = count(windows.max_jump(MINUTE * 5, 8), events);
    let expected = full_minutes(0..2).chain(full_minutes(1440..1442));
    assert_eq!((closed, aside), (expected.collect(), vec![]));
}

#[test]
fn a_time_out_of_range_is_set_aside() {
    let years = |n: u64| n * 365 * DAY;
    let longest = time(&years(20));
    let windows = Windows::sessions(longest, |n: &mut u64, later| *n += later).event_time(time);
    let windows = windows.lateness(longest).max_jump(longest, 2);
    let (closed, aside) = count(windows, [u64::MAX, years(250), years(250)]);
    assert_eq!(closed, [[years(250), years(270), 2]]);
    assert_eq!(aside, [Untimely::Ahead(u64::MAX)]);
}

#[test]
fn an_event_is_in_all_its_sliding_windows_or_in_none() {
    let windows = Windows::sliding(SECOND * 20, SECOND * 10).event_time(time);
    let (closed, aside) = count(windows, [15, 21, 19, 20]);
    assert_eq!(closed, [[0, 20, 1], [10, 30, 3], [20, 40, 2]]);
    assert_eq!(aside, [Untimely::Late(19)]);
}

#[test]
fn a_straggler_bridges_two_sessions() {
    let windows = Windows::sessions(SECOND * 10, |n: &mut u64, later| *n += later);
    let (closed, _) = count(windows.event_time(time).lateness(MINUTE), [0, 15, 25, 8]);
    assert_eq!(closed, [[0, 25, 3], [25, 35, 1]]);
}

#[test]
fn processing_time_closes_windows_with_no_further_input() {
    fn check(windows: Windows<impl Shape<char, u64>>) {
        let mut graph = Graph::builder("idle");
        let (mut outlet, flow) = graph.single_source("in");
        let flow = flow.window("count", windows, |key| *key, |n, _| *n += 1);
        let mut closed = graph.hosted("closed").input(flow);
        let running = start(graph);
        for key in ['a', 'b'] {
            outlet.try_send(key).unwrap();
            let window = closed.blocking_recv().unwrap();
            assert_eq!((window.key, window.value), (key, 1));
        }
        running.abort();
    }
    let length = Duration::from_millis(2);
    check(Windows::tumbling(length));
    check(Windows::sessions(length, |n: &mut u64, later| *n += later));
}

#[test]
fn the_account_shows_what_is_held_and_what_was_set_aside() {
    let windows = Windows::tumbling(MINUTE)
        .event_time(time)
        .max_open(2)
        .evict_when_full()
        .shed_untimely();
    let mut graph = Graph::builder("account");
    let (mut outlet, flow) = graph.single_source("in");
    flow.window("count", windows.max_jump(MINUTE, 2), |e| *e, |(), _| ())
        .sink("out", drop);
    let running = start(graph);
    // Three overflow the bound, one is late and one ahead. Two stay in a window, and one suspect.
    let mut events = vec![1, 2, 3, 60, 59, DAY, 61, DAY];
    outlet.blocking_send_all(&mut events).unwrap();
    assert!(running.quiesce(MINUTE));
    running.abort();

    let metrics = running.metrics();
    let node = metrics.node("count").unwrap();
    let counts = [Counter::Evictions, Counter::Late, Counter::Rejects].map(|c| node.count(c));
    assert_eq!(counts, [3, 1, 1]);
    let account = &node.account;
    assert_eq!([account.delivered, account.shed, account.held], [3, 2, 3]);
    assert_eq!(account.emitted, Some(3));
}

#[test]
fn an_untimely_event_fails_a_window_that_was_not_told_what_to_do_with_it() {
    let minutes = Windows::tumbling(MINUTE).event_time(time);
    for (windows, events, cause) in [
        (minutes, [1, 60, 59], "at 59s came 1s behind"),
        (
            minutes.lateness(SECOND * 5),
            [1, 65, 59],
            "at 59s came 6s behind",
        ),
        (minutes, [1, 2, u64::MAX], "too far ahead"),
        (
            minutes.max_jump(MINUTE, 2),
            [1, DAY, 2],
            "at 86400s is too far ahead",
        ),
    ] {
        let mut graph = Graph::builder("strict");
        let (mut outlet, flow) = graph.single_source("in");
        flow.window("count", windows, |_| (), |(), _| ())
            .sink("out", drop);
        let running = start(graph);
        outlet.blocking_send_all(&mut events.to_vec()).unwrap();
        let message = failure(&running).to_string();
        for part in ["`count`", cause, "`try_window`", "`Windows::shed_untimely`"] {
            assert!(message.contains(part), "{message}");
        }
        assert_eq!(running.account().node("count").unwrap().shed, 1);
    }
}

#[test]
fn one_window_too_many_fails_a_node_that_was_not_told_to_evict() {
    let windows = Windows::tumbling(MINUTE).event_time(time).max_open(2);
    let mut graph = Graph::builder("full");
    let (mut outlet, flow) = graph.single_source("in");
    flow.window("count", windows, |e| *e, |(), _| ())
        .sink("out", drop);
    let running = start(graph);
    outlet.blocking_send_all(&mut vec![1, 2, 1, 3]).unwrap();

    let message = failure(&running).to_string();

    for part in ["`count`", "more than 2 windows", "evict_when_full"] {
        assert!(message.contains(part), "{message}");
    }
    let account = running.account();
    let node = account.node("count").unwrap();
    assert_eq!([node.delivered, node.shed, node.held], [0, 1, 3]);
}

#[test]
fn a_setting_out_of_range_fails_the_build() {
    let minutes = Windows::tumbling(MINUTE).event_time(time);
    let sliding = |size, slide| Windows::sliding(size, slide).event_time(time);
    for (windows, setting) in [
        (sliding(Duration::ZERO, SECOND), "size"),
        (sliding(Duration::MAX, Duration::MAX), "size"),
        (sliding(SECOND, MINUTE), "slide"),
        (sliding(SECOND * 4097, SECOND), "slide"),
        (minutes.lateness(Duration::MAX), "lateness"),
        (minutes.max_jump(Duration::ZERO, 2), "max_jump"),
        (minutes.max_jump(MINUTE, 1), "quorum"),
        (minutes.max_open(0), "max_open"),
    ] {
        let mut graph = Graph::builder("invalid");
        let (_outlet, flow) = graph.single_source("in");
        flow.window("count", windows, |_| (), |(), _| ())
            .sink("out", drop);
        let error = graph.build().unwrap_err().to_string();
        assert!(
            error.contains("`count`") && error.contains(setting),
            "{error}"
        );
    }
}

#[test]
fn a_device_that_is_stuck_in_the_past_does_not_freeze_time() {
    let windows = Windows::tumbling(MINUTE)
        .event_time(time)
        .max_jump(MINUTE * 5, 8);
    for before in [0, 120] {
        let events = (0..before).chain((DAY..DAY + 120).flat_map(|second| [second, 0]));
        let (closed, aside) = count(windows, events);
        assert!(closed.ends_with(&Vec::from_iter(full_minutes(1440..1442))));
        assert!(aside.iter().all(|event| *event == Untimely::Late(0)));
    }
}

//! One-to-many joins.

use std::{sync::mpsc, thread, time::Duration};

use braidway_graph::{
    Graph, Outlet, Running,
    join::{self, Join, Missing},
};

use crate::{
    fixtures::{failure, start},
    probes::eventually,
};

const ORDERS: usize = 0;
const PAYMENTS: usize = 1;

/// A key, and a number that tells the value from the others.
type Item = (u32, u32);
type Pair = (Option<Item>, Option<Item>);

fn shop(options: Join) -> ([Outlet<Item>; 2], mpsc::Receiver<Pair>, Running) {
    let mut graph = Graph::builder("shop");
    let [(orders, one), (payments, many)] =
        ["orders", "payments"].map(|name| graph.single_source::<Item>(name));
    let branches = join::one_to_many(join::on(one, |it| it.0), join::on(many, |it| it.0));
    let (report, pairs) = mpsc::channel();
    graph
        .join("paid", options, branches, |group| group.values)
        .try_sink("out", move |pair| report.send(pair));
    ([orders, payments], pairs, start(graph))
}

/// Has the join take each `(branch, key)` in turn. Values are numbered by their position.
fn feed(options: Join, script: &[(usize, u32)]) -> (mpsc::Receiver<Pair>, Running) {
    let (mut outlets, pairs, running) = shop(options);
    for (&(branch, key), n) in script.iter().zip(0..) {
        outlets[branch].blocking_send((key, n)).unwrap();
        eventually(|| running.account().node("paid").unwrap().accepted > n.into());
    }
    (pairs, running)
}

#[test]
fn each_payment_meets_its_order_whichever_comes_first() {
    for position in 0..4 {
        let mut script = vec![(PAYMENTS, 7); 3];
        script.insert(position as usize, (ORDERS, 7));
        let (pairs, running) = feed(Join::all_of(), &script);
        let account = running.stop().unwrap();
        let payments = (0..4).filter(|n| *n != position);
        let expected = payments.map(|n| (Some((7, position)), Some((7, n))));
        assert_eq!(Vec::from_iter(pairs), Vec::from_iter(expected));
        let paid = account.node("paid").unwrap();
        assert_eq!((paid.delivered, paid.shed, paid.held), (4, 0, 0));
        assert_eq!(paid.emitted, Some(3));
    }
}

#[test]
fn a_value_that_ends_in_no_pair_fails_the_join_unless_it_is_told_otherwise() {
    for (script, cause) in [
        ([(ORDERS, 1), (ORDERS, 2)], "no value from branch 1"),
        ([(PAYMENTS, 1), (PAYMENTS, 1)], "no value from branch 0"),
        ([(ORDERS, 1), (ORDERS, 1)], "branch 0 sent a second value"),
    ] {
        let (_pairs, running) = feed(Join::all_of(), &script);
        let message = failure(&running).to_string();
        assert!(message.contains(cause), "{message}");
    }
    let script = [(PAYMENTS, 1), (PAYMENTS, 1), (ORDERS, 2)];
    let (pairs, running) = feed(Join::all_of().missing(Missing::Discard), &script);
    assert_eq!(running.stop().unwrap().node("paid").unwrap().shed, 3);
    assert_eq!(pairs.iter().count(), 0);
}

#[test]
fn payments_that_wait_count_towards_the_capacity() {
    let options = Join::all_of().capacity(2).missing(Missing::EmitPartial);
    let (pairs, running) = feed(
        options,
        &[(PAYMENTS, 1), (PAYMENTS, 1), (PAYMENTS, 1), (ORDERS, 1)],
    );
    running.stop().unwrap();
    let alone = (0..3).map(|n| (None, Some((1, n))));
    let expected = alone.chain([(Some((1, 3)), None)]);
    assert_eq!(Vec::from_iter(pairs), Vec::from_iter(expected));
}

#[test]
fn an_order_that_is_forgotten_is_not_repeated_and_its_next_payment_is_not_lost() {
    let options = Join::all_of().capacity(1).missing(Missing::EmitPartial);
    let script = [(ORDERS, 1), (PAYMENTS, 1), (ORDERS, 2), (PAYMENTS, 1)];
    let (pairs, running) = feed(options, &script);
    running.stop().unwrap();
    assert_eq!(
        Vec::from_iter(pairs),
        [
            (Some((1, 0)), Some((1, 1))),
            (Some((2, 2)), None),
            (None, Some((1, 3)))
        ]
    );
}

#[test]
fn a_timeout_passes_on_every_payment_that_waits() {
    let options = Join::all_of().timeout(Duration::from_millis(1));
    let ([_orders, mut payments], pairs, _running) = shop(options.missing(Missing::EmitPartial));
    payments
        .blocking_send_all(&mut vec![(1, 0), (1, 1)])
        .unwrap();
    assert!(
        pairs
            .iter()
            .take(2)
            .eq([0, 1].map(|n| (None, Some((1, n)))))
    );
}

#[test]
fn a_full_join_loses_nothing_to_whichever_branch_is_slow() {
    const FULL: u32 = Join::DEFAULT_CAPACITY as u32;
    const KEYS: u32 = FULL + 8000;
    let items = |branch| {
        let each = if branch == ORDERS { 1 } else { 3 };
        (0..KEYS * each).map(move |n| (n / each, n))
    };
    for (fast, slow) in [(ORDERS, PAYMENTS), (PAYMENTS, ORDERS)] {
        let (mut outlets, pairs, running) = shop(Join::all_of());
        let [leading, lagging] = outlets.get_disjoint_mut([fast, slow]).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| leading.blocking_send_iter(items(fast)).unwrap());
            eventually(|| running.account().node("paid").unwrap().accepted >= FULL.into());
            lagging.blocking_send_iter(items(slow)).unwrap();
        });
        running.stop().unwrap();
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_unstable();
        let expected = items(PAYMENTS).map(|(key, n)| (Some((key, key)), Some((key, n))));
        assert!(pairs.into_iter().eq(expected));
    }
}

#[test]
fn any_of_fails_the_build() {
    let mut graph = Graph::builder("shop");
    let [one, many] = ["a", "b"].map(|name| graph.stamped_source::<u8>(name).1);
    graph
        .join("paid", Join::any_of(), join::one_to_many(one, many), drop)
        .sink("out", drop);
    let error = graph.build().unwrap_err().to_string();
    assert!(error.contains("`paid` is `any_of`"), "{error}");
}

#[test]
fn orders_that_are_paid_hold_no_later_ones_back() {
    const ROUND: u32 = 40_000;
    let (mut outlets, pairs, running) = shop(Join::all_of());
    for round in 0..3 {
        for branch in [ORDERS, PAYMENTS] {
            for key in round * ROUND..(round + 1) * ROUND {
                outlets[branch].blocking_send((key, 0)).unwrap();
            }
        }
    }
    running.stop().unwrap();
    let paid = pairs.into_iter().filter(|pair| pair.0 == pair.1);
    assert_eq!(paid.count(), 3 * ROUND as usize);
}

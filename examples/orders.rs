//! Validates orders: two checks run side by side, and a join brings their verdicts together.
//!
//! ```text
//! orders ─▶ parse ─▶ check ─┬─▶ stock ──┬─▶ decide ─▶ report
//!             │             └─▶ credit ─┘
//!             └─▶ unreadable
//! ```
//!
//! Run it with `cargo run -p braidway-examples --example orders`.

use std::{error::Error, sync::mpsc};

use braidway::graph::{
    Graph,
    join::{self, Join},
    stage::Keys,
};

/// Each line is an order's number, its customer, a quantity and a price in cents.
const LINES: [&str; 5] = [
    "1,north,2,6000",
    "2,south,80,1500",
    "3,north,one,900",
    "4,north,1,7000",
    "5,south,3,4000",
];
const MOST_PER_ORDER: u32 = 50;
const CREDIT_LIMIT: u64 = 10_000;

#[derive(Clone)]
struct Order {
    number: u64,
    customer: String,
    quantity: u32,
    cents: u64,
}

fn parse(line: &str) -> Option<Order> {
    let mut fields = line.split(',');
    Some(Order {
        number: fields.next()?.parse().ok()?,
        customer: fields.next()?.to_owned(),
        quantity: fields.next()?.parse().ok()?,
        cents: fields.next()?.parse().ok()?,
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let (report, decisions) = mpsc::channel();
    let (set_aside, unreadable) = mpsc::channel();

    let mut graph = Graph::builder("orders");
    let (lines, flow) = graph.source::<&str>("orders");
    let (orders, rejects) = flow.try_map("parse", |line| parse(line).ok_or(line));
    rejects.try_sink("unreadable", move |line| set_aside.send(line));

    let [stock, credit] = orders.broadcast("check");
    let stock = stock.map("stock", |order| {
        (order.number, order.quantity <= MOST_PER_ORDER)
    });
    let credit = credit.map_keyed(
        "credit",
        Keys::at_most(100_000),
        |order| order.customer.clone(),
        |asked, order| {
            (
                order.number,
                *asked.insert(asked.unwrap_or(0) + order.cents),
            )
        },
    );

    let checks = (join::on(stock, |it| it.0), join::on(credit, |it| it.0));
    let decided = graph.join("decide", Join::all_of(), checks, |order| {
        let decision = match order.values {
            (Some((_, false)), _) => "short of stock",
            (_, Some((_, asked))) if asked > CREDIT_LIMIT => "over the credit limit",
            _ => "accepted",
        };
        (order.key, decision)
    });
    decided.try_sink("report", move |decision| report.send(decision));

    let running = graph.build()?.start()?;
    for line in LINES {
        lines.blocking_send(line)?;
    }
    running.stop()?;

    let (decisions, unreadable) = (Vec::from_iter(decisions), Vec::from_iter(unreadable));
    for (number, decision) in &decisions {
        println!("order {number}: {decision}");
    }
    println!("unreadable: {unreadable:?}");
    assert_eq!(
        decisions,
        [
            (1, "accepted"),
            (2, "short of stock"),
            (4, "over the credit limit"),
            (5, "accepted")
        ]
    );
    assert_eq!(unreadable, [LINES[2]]);
    Ok(())
}

#[test]
fn every_order_is_decided_or_set_aside() {
    main().unwrap();
}

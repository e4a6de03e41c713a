//! Orders, each with the payments that follow it within ten minutes.

use std::time::Duration;

use anyhow::Result;
use braidway::pipeline::{Join, Within};
use braidway::{Csv, Pipeline, Table};
use braidway_benches::{Row, Unit};
use serde::{Deserialize, Serialize};

use crate::database::{self, RESULTS};
use crate::input::{Input, PAYMENT_TERM};
use crate::peers;

const ORDERS: i64 = 1_000_000;

#[derive(Clone, Deserialize, Serialize)]
struct Order {
    id: i64,
    customer: i64,
    at: u64,
}

#[derive(Clone, Deserialize, Serialize)]
struct Payment {
    order_id: i64,
    cents: i64,
    at: u64,
}

#[derive(Serialize)]
struct Paid {
    order_id: i64,
    customer: i64,
    cents: i64,
}

pub(crate) fn row() -> Row {
    Row::new("join_flink", Unit::Rate("k events/s"), ours)
        .peer("Flink", || peers::flink("join", &Input::orders(ORDERS)?))
        .needs("flink")
        .target(2.0)
}

fn ours() -> Result<f64> {
    let input = Input::orders(ORDERS)?;
    let orders = Csv::<Order>::open(input.folder.join("orders.csv"));
    let orders = Pipeline::read("orders", orders.columns(["id", "customer", "at"]));
    let payments = Csv::<Payment>::open(input.folder.join("payments.csv"));
    let payments = Pipeline::read("payments", payments.columns(["order_id", "cents", "at"]));
    let join = Join::on(
        |order: &Order| order.id,
        |payment: &Payment| payment.order_id,
    )
    .event_time(
        |order| Duration::from_millis(order.at),
        |payment| Duration::from_millis(payment.at),
    );
    let within = Within {
        before: Duration::ZERO,
        after: Duration::from_millis(PAYMENT_TERM as u64),
    };
    let pipeline = orders
        .interval_join("paid", payments, join, within)
        .map("to row", |(order, payment)| Paid {
            order_id: order.id,
            customer: order.customer,
            cents: payment.cents,
        })
        .write("store", Table::named(RESULTS));
    let columns = ["order_id", "customer", "cents"];
    database::rate(&input, &columns, async |engine| pipeline.run(engine).await)
}

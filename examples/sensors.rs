//! Averages each sensor's readings by the minute, and sheds readings rather than slow the sensors.
//!
//! Run it with `cargo run -p braidway-examples --example sensors`.

use std::{error::Error, sync::mpsc, time::Duration};

use braidway::graph::{Edge, Graph, Overflow, window::Windows};

const MINUTE: Duration = Duration::from_secs(60);
const SENSORS: u64 = 4;
const SECONDS: u64 = 600;

struct Reading {
    sensor: u64,
    second: u64,
    celsius: f64,
}

#[derive(Default)]
struct Mean {
    readings: u32,
    sum: f64,
}

/// Ten minutes of readings. Now and then one is badly delayed, or dated a day ahead.
fn readings() -> impl Iterator<Item = Reading> {
    (0..SECONDS * SENSORS).map(|n| Reading {
        sensor: n % SENSORS,
        second: match n % 500 {
            200 => n / SENSORS + 86_400,
            499 => n / SENSORS - 100,
            _ => n / SENSORS,
        },
        celsius: 18.0 + (n % SENSORS) as f64 + (n as f64 / 400.0).sin(),
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let minutes = Windows::tumbling(MINUTE)
        .event_time(|reading: &Reading| Duration::from_secs(reading.second))
        .lateness(Duration::from_secs(5))
        .max_jump(MINUTE * 10, 16);
    let (publish, published) = mpsc::channel();

    let mut graph = Graph::builder("sensors");
    let (sensors, flow) = graph.source::<Reading>("sensors");
    let (means, untimely) = flow
        .edge(Edge::new(1024).overflow(Overflow::DropOldest))
        .try_window(
            "minutes",
            minutes,
            |reading| reading.sensor,
            |mean: &mut Mean, reading| {
                mean.readings += 1;
                mean.sum += reading.celsius;
            },
        );
    means.try_sink("publish", move |minute| publish.send(minute));
    untimely.sink("untimely", drop);
    let running = graph.build()?.start()?;

    for reading in readings() {
        sensors.try_send(reading)?;
    }
    let account = running.stop()?;

    let mut averaged = 0;
    for minute in published {
        let Mean { readings, sum } = minute.value;
        let (at, mean) = (minute.start.as_secs() / 60, sum / f64::from(readings));
        println!("minute {at}, sensor {}: {mean:.1} °C", minute.key);
        averaged += u64::from(readings);
    }
    let shed = account.edges[0].shed;
    let untimely = account.node("untimely").ok_or("no such node")?.delivered;
    println!("{averaged} readings averaged, {untimely} untimely, {shed} shed");
    assert_eq!(averaged + untimely + shed, SECONDS * SENSORS);
    Ok(())
}

#[test]
fn every_reading_is_accounted_for() {
    main().unwrap();
}

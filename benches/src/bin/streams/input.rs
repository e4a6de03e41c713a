//! The generated inputs, each with the result of a plain computation over it.
//!
//! They are CSV files with no header, since Flink cannot skip one. Times are milliseconds since 1970.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::digest::Digest;

pub(crate) const MINUTE: i64 = 60_000;
/// How long after an order a payment counts as its own. Flink's query says so too.
pub(crate) const PAYMENT_TERM: i64 = 10 * MINUTE;
/// When the first event happens, which is on a full hour.
const START: i64 = 1_767_225_600_000;
/// How far a click's time may lie behind those before it. The peers' watermarks wait as long.
const DISORDER: i64 = 2_000;

pub(crate) struct Input {
    pub(crate) folder: PathBuf,
    /// The lines of all its files.
    events: i64,
    expected: Digest,
}

impl Input {
    /// `clicks.csv`: user, page and time, nearly in order, with `each` clicks for a user in a minute on
    /// average. The result is the user, the start and the count of each minute in which a user clicks.
    pub(crate) fn clicks(users: i64, each: i64, minutes: i64) -> Result<Self> {
        Self::kept(format!("clicks-{users}-{each}-{minutes}"), |folder| {
            let (mut random, mut counts) = (Rng::with_seed(1), HashMap::new());
            let events = users * each * minutes;
            let lines = (0..events).map(|index| {
                let (user, page) = (random.i64(0..users), random.u32(..5_000));
                let due = index * MINUTE / (users * each);
                let at = START + (due - random.i64(0..DISORDER)).max(0);
                *counts.entry((user, at - at % MINUTE)).or_insert(0) += 1;
                format!("{user},/products/{page},{at}")
            });
            write(&folder.join("clicks.csv"), lines)?;
            let mut expected = Digest::default();
            for ((user, start), count) in counts {
                expected.add(&[user, start, count]);
            }
            Ok((events, expected))
        })
    }

    /// `orders.csv`: id, customer and time, 200 a second. `payments.csv`: order, cents and time. Both are
    /// in order of time. The result is the order, the customer and the cents of each payment in its term.
    pub(crate) fn orders(orders: i64) -> Result<Self> {
        Self::kept(format!("orders-{orders}"), |folder| {
            let (mut random, mut payments) = (Rng::with_seed(2), Vec::new());
            let mut expected = Digest::default();
            let lines = (0..orders).map(|id| {
                let (customer, at) = (random.i64(0..1_000_000), START + 5 * id);
                // A tenth are never paid, and a twentieth in two parts. One part in eleven is overdue.
                let parts = match random.u8(..20) {
                    0 | 1 => 0,
                    2 => 2,
                    _ => 1,
                };
                for _ in 0..parts {
                    let (cents, delay) = (random.i64(100..50_000), random.i64(0..11 * MINUTE));
                    payments.push((at + delay, id, cents));
                    if delay <= PAYMENT_TERM {
                        expected.add(&[id, customer, cents]);
                    }
                }
                format!("{id},{customer},{at}")
            });
            write(&folder.join("orders.csv"), lines)?;
            payments.sort_unstable();
            let lines = (payments.iter()).map(|(at, id, cents)| format!("{id},{cents},{at}"));
            write(&folder.join("payments.csv"), lines)?;
            Ok((orders + payments.len() as i64, expected))
        })
    }

    /// `clicks.csv`, all in one minute, from `users` users in no order. Then `returns` of them come back,
    /// each followed by a new one. The result is each user once.
    pub(crate) fn visitors(users: i64, returns: i64) -> Result<Self> {
        // An odd factor gives each number an id of its own.
        let id = |number: i64| number.wrapping_mul(0x5851_F42D_4C95_7F2D) & ((1 << 40) - 1);
        Self::kept(format!("visitors-{users}-{returns}"), |folder| {
            let mixed = (0..returns).flat_map(|number| [number, users + number]);
            let line = |number| format!("{},/,{START}", id(number));
            write(
                &folder.join("clicks.csv"),
                (0..users).chain(mixed).map(line),
            )?;
            let mut expected = Digest::default();
            (0..users + returns).for_each(|number| expected.add(&[id(number)]));
            Ok((users + 2 * returns, expected))
        })
    }

    /// Generates an input unless it is there already, so that a profile need not include that.
    fn kept(name: String, generate: impl FnOnce(&Path) -> Result<(i64, Digest)>) -> Result<Self> {
        let folder = braidway_benches::folder()?.join(name);
        let summary = folder.join("summary.json");
        if !summary.exists() {
            fs::create_dir_all(&folder)?;
            fs::write(&summary, serde_json::to_string(&generate(&folder)?)?)?;
        }
        let (events, expected) = serde_json::from_slice(&fs::read(summary)?)?;
        Ok(Self {
            folder,
            events,
            expected,
        })
    }

    pub(crate) fn check(&self, result: Digest) -> Result<()> {
        let expected = self.expected;
        ensure!(result == expected, "expected {expected:?}, got {result:?}");
        Ok(())
    }

    /// Thousands of events a second, if the result is right.
    pub(crate) fn rate(&self, seconds: f64, result: Digest) -> Result<f64> {
        self.check(result)?;
        Ok(self.events as f64 / seconds / 1e3)
    }
}

fn write(path: &Path, mut lines: impl Iterator<Item = String>) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    lines.try_for_each(|line| writeln!(file, "{line}"))?;
    // Or it would be written out during somebody's run.
    Ok(file.into_inner()?.sync_all()?)
}

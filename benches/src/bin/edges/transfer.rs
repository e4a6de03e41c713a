//! Timing numbers on their way from one thread to another.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use braidway_benches::Unit;

/// What every contender's queue holds: as much as a default edge.
pub(crate) const CAPACITY: usize = 1024;

pub(crate) const UNIT: Unit = Unit::Rate("M items/s");

const ITEMS: u64 = 30_000_000;

/// Sensitive to order, at two additions an item.
#[derive(Debug, Default, PartialEq)]
struct Checksum(u64, u64);

impl Checksum {
    #[inline]
    fn of(items: impl Iterator<Item = u64>) -> Self {
        items.fold(Self::default(), |Self(sum, sums), item| {
            Self(sum.wrapping_add(item), sums.wrapping_add(sum))
        })
    }
}

/// Sends from one thread and receives on another. `send` says whether it succeeded, and dropping it
/// must make `receive` end.
pub(crate) fn one_at_a_time(
    send: impl FnMut(u64) -> bool + Send,
    receive: impl FnMut() -> Option<u64>,
) -> Result<f64> {
    let start = Instant::now();
    let received = thread::scope(|scope| {
        scope.spawn(move || (1..ITEMS + 1).all(send));
        Checksum::of(std::iter::from_fn(receive))
    });
    let elapsed = start.elapsed();
    let sent = Checksum::of(1..ITEMS + 1);
    ensure!(received == sent, "sent {sent:?}, received {received:?}");
    Ok(ITEMS as f64 / elapsed.as_secs_f64() / 1e6)
}

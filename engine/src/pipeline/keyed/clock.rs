//! How the items of one split move its time.
//!
//! Nothing here decides an item's fate. An event that is not believed still goes into its window; it
//! only does not make others late.

use std::time::Duration;

use braidway_store::ClockRow;

use crate::pipeline::process::SplitName;
use crate::pipeline::state::Time;

const HOUR: Time = Duration::from_hours(1).as_nanos() as Time;

/// How event time moves at a stage.
#[derive(Clone, Copy, Debug)]
pub(in crate::pipeline) struct Timing {
    /// How far the watermark stays behind each input's time.
    pub(in crate::pipeline) lateness: [Time; 2],
    /// How far one event may move time.
    pub(in crate::pipeline) max_jump: Time,
    /// How many in a row may move it further.
    pub(in crate::pipeline) quorum: u32,
}

impl Timing {
    /// The defaults, for a stage whose windows or intervals have this `length`.
    pub(in crate::pipeline) fn new(lateness: Time, length: Time) -> Self {
        Self {
            lateness: [lateness; 2],
            max_jump: HOUR.max(2 * length),
            quorum: 3,
        }
    }

    /// The time of the last event of an input that has ended with these clocks, whatever the order of its
    /// events. One that stands alone, far beyond the others, is left out.
    pub(in crate::pipeline) fn end<'a>(
        self,
        clocks: impl Iterator<Item = &'a ClockRow> + Clone,
    ) -> Option<Time> {
        let mut latest = Vec::from_iter(
            clocks
                .clone()
                .flat_map(|it| [it.latest, it.runner_up])
                .flatten(),
        );
        latest.sort_unstable();
        let last = match latest[..] {
            [.., before, last] if last - before > self.max_jump => Some(before),
            _ => latest.pop(),
        };
        last.max(clocks.filter_map(|it| it.newest).max())
    }

    /// Moves a clock by an event's `time`. `now` is that of the database.
    #[inline]
    fn tick(self, clock: &mut ClockRow, time: Time, now: Time) {
        let is_future = |time: Time| time - self.max_jump > now;
        if Some(time) > clock.runner_up && !is_future(time) {
            clock.runner_up = clock.latest.min(Some(time));
            clock.latest = clock.latest.max(Some(time));
        }
        match clock.newest {
            Some(newest) if time - newest <= self.max_jump => {
                (clock.newest, clock.suspects) = (Some(newest.max(time)), 0);
                return;
            }
            // However many there are, they come from a clock that is wrong.
            Some(newest) if is_future(time) && !is_future(newest) => return,
            _ if clock.suspects == 0 => (clock.suspects_from, clock.suspects_to) = (time, time),
            _ => {
                clock.suspects_from = clock.suspects_from.min(time);
                clock.suspects_to = clock.suspects_to.max(time);
            }
        }
        clock.suspects += 1;
        // The first event has nothing to be measured by, so the second decides.
        if clock.suspects >= clock.newest.map_or(2, |_| self.quorum) {
            let is_near = clock.suspects_to - clock.suspects_from <= self.max_jump;
            clock.newest = Some([clock.suspects_from, clock.suspects_to][usize::from(is_near)]);
            // The last of them stays in doubt, unless it is near the first.
            (clock.suspects, clock.suspects_from) = (u32::from(!is_near), clock.suspects_to);
        }
    }
}

/// The clock that a source's splits in sequence share.
pub(in crate::pipeline) fn sequence_of(source: u32) -> i64 {
    -1 - i64::from(source)
}

/// The clock that a split's items move.
pub(in crate::pipeline) fn clock_of(row: i64, source: u32, in_sequence: bool) -> i64 {
    if in_sequence {
        sequence_of(source)
    } else {
        row
    }
}

/// The times of neighbouring items that move one clock.
pub(in crate::pipeline) struct Arrivals {
    pub(in crate::pipeline) input: u8,
    pub(in crate::pipeline) split: i64,
    times: Vec<Time>,
}

impl Arrivals {
    #[inline]
    pub(super) fn note(all: &mut Vec<Self>, input: u8, split: &SplitName, time: Time) {
        let split = clock_of(split.row, split.source, split.in_sequence);
        match all.last_mut() {
            Some(last) if (last.input, last.split) == (input, split) => last.times.push(time),
            _ => all.push(Self {
                input,
                split,
                times: vec![time],
            }),
        }
    }

    /// Moves their clock. `now` is in milliseconds.
    pub(in crate::pipeline) fn advance(&self, timing: Timing, clock: &mut ClockRow, now: i64) {
        (clock.input, clock.split, clock.moved_at) = (self.input, self.split, now);
        for &time in &self.times {
            timing.tick(clock, time, now.saturating_mul(1_000_000));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time, in hours, that these events leave when it is hour 1,000.
    fn newest(hours: &[Time]) -> Option<Time> {
        let mut clock = ClockRow::default();
        for hour in hours {
            Timing::new(0, 0).tick(&mut clock, hour * HOUR, 1000 * HOUR);
        }
        clock.newest.map(|newest| newest / HOUR)
    }

    #[test]
    fn lone_events_far_ahead_move_no_time() {
        assert_eq!(newest(&[500]), None);
        assert_eq!(newest(&[500, 1, 2]), Some(2));
        assert_eq!(newest(&[1, 2, 500, 2, 500, 500, 3, 500]), Some(3));
    }

    #[test]
    fn a_stream_that_has_paused_goes_on() {
        assert_eq!(newest(&[1, 2, 50, 51, 50]), Some(51));
        assert_eq!(newest(&[1, 2, 50, 60, 70]), Some(50));
        assert_eq!(newest(&[1, 2, 50, 60, 70, 80, 90]), Some(70));
    }

    #[test]
    fn no_number_of_events_takes_a_live_stream_into_the_future() {
        assert_eq!(newest(&[999, 1000, 1024, 1024, 1024, 1024]), Some(1000));
        assert_eq!(newest(&[5000, 5001, 5024, 5024, 5024]), Some(5024));
    }
}

//! What a keyed stage does with the items and timers of one key.

use std::time::Duration;

use super::Timing;
use crate::pipeline::state::{Fault, Layout, Scope, Slot, Stored, Time};
use crate::source::effect::Effect;

/// An item, with the input that it came by, or a timer. Each has its time.
#[derive(Clone, Copy)]
pub(in crate::pipeline) enum Cause {
    Item(u8, Time),
    Timer(Time),
}

/// What has become of an item.
pub(in crate::pipeline) enum Fate {
    /// If it has made no output, it counts as absorbed.
    Taken,
    /// It has made no output, and counts as filtered.
    Filtered,
    /// It has changed nothing, and is rejected for this reason.
    Late(String),
    /// What it did has been undone, and it is rejected for this reason.
    Failed(String),
}

/// Its methods are called for many keys at once, and may be called again for the same item.
pub(in crate::pipeline) trait Operator:
    Layout<Key: Stored, Out: Stored + Send + 'static> + Send + Sync + 'static
{
    /// What its inputs bring. The two of a join are one enum.
    type Item: Stored + Send + 'static;

    /// Says what it is, with every setting that gives its cells their meaning, to follow "it was".
    /// It is stored, so its words never change.
    fn signature(&self) -> String;

    /// How event time moves, or `None` if it goes by the database's clock.
    fn timing(&self) -> Option<Timing>;

    /// What it makes of an item that this input brings twice.
    fn effect(&self, input: u8) -> Effect {
        let _ = input;
        Effect::Ordered
    }

    /// Gives an item's key to `store`.
    fn key<R>(&self, item: &Self::Item, store: impl FnOnce(&Self::Key) -> R) -> R;

    /// The input that an item comes by, and its event time, if the stage has one.
    fn arrival(&self, item: &Self::Item) -> (u8, Duration);

    /// Names each cell that an item or a timer may read, apart from the timer's own. A timer that sets
    /// another must name that one's too.
    fn needs(&self, cause: Cause, watermark: Time, need: &mut dyn FnMut(Slot));

    /// A timer that this sets up to the watermark fires in the next round.
    fn on_item(&self, item: Self::Item, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault>;

    /// The timer has left its cell. A key's timers fire in order, so any that this sets must be later.
    /// While the stage is closing those fire too, and so must come to an end.
    fn on_timer(&self, timer: Self::Timer, scope: &mut Scope<'_, Self>) -> Result<(), Fault>;

    /// The time up to which the end of an input has closed windows, if its `latest` event has this time.
    fn closed_by(&self, latest: Time) -> Option<Time> {
        let _ = latest;
        None
    }

    /// The earliest time that an output can have once the timers up to `watermark` have fired.
    fn earliest_output(&self, watermark: Time) -> Time {
        watermark
    }
}

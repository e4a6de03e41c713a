//! Numbers, dates and other values as people write them, whatever the format of their file.

mod dates;
mod exact;
mod example;
mod legibility;
mod numbers;
mod reading;
mod values;
mod zone;

pub(super) use self::dates::{DateForm, may_need_order};
pub(super) use self::exact::{
    clock, is_null_word, is_uuid, iso_time, moment, number, plain_integer, plain_moment, truth,
};
pub(super) use self::example::{Example, excerpt};
pub(super) use self::legibility::{Illegible, Legibility};
pub(super) use self::numbers::exact_integer;
pub(super) use self::reading::{Fit, Kind, Reading, Unclear};
pub(super) use self::values::{Unfit, float_if_exact, loose_truth, read_for, whole_number};
pub(super) use self::zone::Zone;

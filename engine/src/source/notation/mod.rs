//! Numbers, dates and other values as people write them, whatever the format of their file.

mod dates;
mod exact;
mod numbers;
mod reading;
mod values;

pub(super) use self::dates::{DateForm, Written, may_need_order};
pub(super) use self::exact::{
    clock, is_null_word, is_uuid, iso_time, moment, number, plain_integer, plain_moment, truth,
};
pub(super) use self::reading::{Fit, Kind, Reading, Unclear};
pub(super) use self::values::{
    Unfit, float_if_exact, guess_as, loose_truth, read_as, whole_number,
};

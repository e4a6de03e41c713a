//! The JSON that the engine stores: how it is written, and what every database can keep of it.

mod encode;
mod escape;
mod storable;
#[cfg(test)]
mod tests;

use std::fmt::Display;

use serde::Serialize;

pub(crate) use self::encode::encode;
pub(crate) use self::escape::write_string;
pub(crate) use self::storable::{check_member, check_text, object};

/// The JSON of `value`, or the problem with it, worded to follow the value's name.
pub(crate) fn write(value: &(impl Serialize + ?Sized)) -> Result<String, String> {
    encode(value).map_err(unwritable)
}

pub(crate) fn unwritable(error: impl Display) -> String {
    format!("cannot be written as JSON: {error}")
}

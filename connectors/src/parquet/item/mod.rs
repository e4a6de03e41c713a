//! Turns a row's [data](super::datum::Datum) into an item, with each value exact or not at all.
//!
//! | Modules | Do |
//! | --- | --- |
//! | `unfit` | Says why a value does not fit |
//! | `json` | Writes data as JSON, and reads them back |
//! | `temporal`, `deserialize`, `fields` | Give them to serde's types |
//! | `fit` | Gives them to the columns of untyped rows |
//! | `target` | Matches a file's columns with an item's |

mod deserialize;
mod fields;
mod fit;
mod json;
mod target;
mod temporal;
mod unfit;

pub(super) use self::json::{comparable, record};
pub(super) use self::target::{Mapping, Target};

//! State by key, as cells.
//!
//! A key has at most one cell of state, and any number of timers and of cells that are kept until some
//! time. Between its turns a key's cells are only bytes. So their size is known, and whatever an item
//! has done to them can be undone by reading them again.

mod cache;
mod cell;
mod key;
mod scope;
mod turn;

pub(super) use self::cache::Cache;
pub(super) use self::cell::{Fit, Slot, Stored, Time, fit, unseal};
pub(super) use self::key::{MAX_KEY, decode_key, encode_key, group_of, key_json};
pub(super) use self::scope::{Fault, Layout, Scope};
pub(super) use self::turn::{Steps, Turn};

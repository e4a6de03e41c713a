//! What a graph measures while it runs.

mod counter;

pub use self::counter::Counter;

//! What a database's error says about trying again. Each database has one table of these.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// It may pass by itself, and says nothing about the data.
    Outage,
    /// It is due to the data, and other rows may succeed.
    Refusal,
    /// Somebody has to put something right.
    Fault,
}

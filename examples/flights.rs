//! Loads flights.

fn main() {}

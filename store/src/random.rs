//! Random numbers that no two processes share.

use std::hash::{BuildHasher, RandomState};

/// A random number that is not negative.
pub(crate) fn new_token() -> i64 {
    (random() >> 1) as i64
}

/// `fastrand` may be seeded by the application; this hasher's keys come from the system.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}

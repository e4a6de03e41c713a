//! The hash that picks a key's branch. It has no random seed, so every run picks alike.

use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The fixed hash by which keys are routed.
///
/// A key function cannot return a borrow of its item. Return this in place of a copy of the key:
/// `|order| route::hash(&order.customer)`.
#[inline]
pub fn hash<K: Hash + ?Sized>(key: &K) -> u64 {
    let mut hasher = Chained(0);
    key.hash(&mut hasher);
    hasher.finish()
}

/// Which of `branches` takes `key`. Scaling the hash spreads as evenly as a remainder, without
/// dividing.
#[inline]
pub(super) fn branch_of(key: &impl Hash, branches: usize) -> usize {
    ((u128::from(hash(key)) * branches as u128) >> u64::BITS) as usize
}

/// Each part of a key seeds the hash of the next. XXH3's own hasher first fills a large buffer,
/// which would cost a short key more than hashing it.
struct Chained(u64);

impl Hasher for Chained {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

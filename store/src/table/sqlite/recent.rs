//! One allocation for the cells of a statement that have the same short text.
//!
//! sqlx owns what it binds, and frees it on the connection's thread, which sets the pace of a load.

use std::sync::Arc;

/// Longer texts seldom repeat.
const SHORT: usize = 32;

pub(super) struct RecentTexts([Option<Arc<str>>; 256]);

impl Default for RecentTexts {
    fn default() -> Self {
        Self([const { None }; _])
    }
}

impl RecentTexts {
    #[inline]
    pub(super) fn share(&mut self, text: &str) -> Arc<str> {
        if text.len() > SHORT {
            return text.into();
        }
        let add = |hash: u32, byte| hash.wrapping_mul(31).wrapping_add(u32::from(byte));
        let hash = text.bytes().fold(0, add).wrapping_mul(0x9e37_79b9);
        let slot = &mut self.0[(hash >> 24) as usize];
        slot.take_if(|known| **known != *text);
        slot.get_or_insert_with(|| text.into()).clone()
    }
}

//! Taking a chunk through stages, while keeping account of every item and of where it came from.

mod breaker;
mod calls;
mod cause;
mod chunk;
mod feed;
mod input;
mod lineage;
mod origin;
mod panic;
mod payload;
mod replay;
mod service;
mod shared;

pub(super) use self::calls::Caller;
pub(super) use self::cause::{cause_of, column_of};
pub(super) use self::chunk::{Chunk, Ledger, REJECT_BYTES};
pub(super) use self::feed::{Feed, Ticket};
pub(super) use self::input::{Entries, Input, Span, SplitName};
pub use self::origin::IdempotencyKey;
pub(super) use self::origin::{Origin, Provenance};
pub(super) use self::panic::{Panicked, guarded, guarded_call};
pub(super) use self::payload::{Codec, MessagePack, decode, encode};
pub(super) use self::replay::{HELD_RETRIES, Replay};
pub use self::shared::SharedCalls;

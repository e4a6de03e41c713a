//! Taking a chunk through stages, while keeping account of every item and of where it came from.

mod accounting;
mod breaker;
mod calls;
mod cause;
mod chunk;
mod codec;
mod entries;
mod feed;
mod input;
mod lineage;
mod message_pack;
mod origin;
mod packer;
mod panic;
mod payload;
mod retry_input;
mod service;
mod shared;

pub(super) use self::accounting::{Accounting, REJECT_BYTES};
pub(super) use self::calls::Caller;
pub(super) use self::cause::{cause_of, column_of};
pub(super) use self::chunk::Chunk;
pub(super) use self::codec::{Codec, show};
pub(super) use self::entries::{Entries, Span, SplitName};
pub(super) use self::feed::{Feed, Ticket};
pub(super) use self::input::Input;
pub(super) use self::message_pack::{MessagePack, decode, encode};
pub use self::origin::IdempotencyKey;
pub(super) use self::origin::{Origin, Provenance};
pub(super) use self::packer::{Packer, Payload};
pub(super) use self::panic::{Panicked, panic_to_error, panic_to_reason};
pub(super) use self::payload::{damaged_chunk, unpack_some};
pub(super) use self::retry_input::{RETRY_CHUNK, RetryInput};
pub use self::shared::SharedCalls;

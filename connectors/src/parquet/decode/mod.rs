//! Turns a file's bytes into [data](super::datum::Datum), a block of rows at a time.
//!
//! The `parquet` crate decodes the pages into their physical values. What those mean is worked out
//! here, since its conversions wrap or refuse whole batches where one row must be rejected. No size
//! that a file states is believed before it has been checked.
//!
//! | Modules | Do |
//! | --- | --- |
//! | `thrift`, `footer` | Read what a file says of itself |
//! | `fetch`, `delta`, `pages` | Get a column's pages, within the limits |
//! | `kind`, `leaf`, `node` | Give its values their types, nest them, and hash them |
//! | `group` | Reads a row group |

mod delta;
mod fetch;
mod footer;
mod group;
mod kind;
mod leaf;
mod node;
mod pages;
mod thrift;

pub(super) use self::fetch::ReadAt;
pub(super) use self::footer::Footer;
pub(super) use self::group::{Block, GroupReader, Limits};
pub(super) use self::node::Node;

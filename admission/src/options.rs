//! Limits as plain data, which serde can load. Zero selects the default.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{Error, Reason};

/// The most that any byte limit or declaration may be.
pub(crate) const MAX_BYTES: u64 = 1 << 40;

/// The limits of a [`Runtime`](crate::Runtime). Zero selects the default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Shown in snapshots, so not secret: up to 64 bytes of `[A-Za-z0-9._-]`.
    pub name: String,
    /// Roots running at once: 16 by default, at most 1,024.
    pub max_active: usize,
    /// Roots waiting their turn: at most 4,096. Zero means that none waits.
    pub max_queued: usize,
    /// Declared bytes of the running operations: 64 MiB by default, at most 2^40.
    pub max_work_bytes: u64,
    /// Declared bytes of the waiting operations: `max_work_bytes` by default, at most 2^40.
    /// It must be zero without a queue.
    pub max_queued_bytes: u64,
    /// Live operations of one family, its root counted: 64 by default, at most 4,096.
    pub max_tasks: usize,
    /// Nesting, where a root is at 1: 8 by default, at most 32.
    pub max_depth: usize,
    /// Live guards of one operation: 64 by default, at most 65,536.
    pub max_holds: usize,
}

impl Options {
    pub(crate) fn validated(self) -> Result<Self, Error> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if self.name.len() > 64 || !self.name.bytes().all(allowed) {
            let detail = "`name` must be up to 64 bytes of `[A-Za-z0-9._-]`";
            return Err(Error::explained(Reason::InvalidOptions, detail));
        }
        if self.max_queued == 0 && self.max_queued_bytes != 0 {
            let detail = "`max_queued_bytes` needs a queue; set `max_queued` too";
            return Err(Error::explained(Reason::InvalidOptions, detail));
        }
        let max_work_bytes = limit("max_work_bytes", self.max_work_bytes, 64 << 20, MAX_BYTES)?;
        let queued_bytes = if self.max_queued == 0 {
            0
        } else {
            max_work_bytes
        };
        Ok(Self {
            name: self.name,
            max_active: limit("max_active", self.max_active, 16, 1024)?,
            max_queued: limit("max_queued", self.max_queued, 0, 4096)?,
            max_work_bytes,
            max_queued_bytes: limit(
                "max_queued_bytes",
                self.max_queued_bytes,
                queued_bytes,
                MAX_BYTES,
            )?,
            max_tasks: limit("max_tasks", self.max_tasks, 64, 4096)?,
            max_depth: limit("max_depth", self.max_depth, 8, 32)?,
            max_holds: limit("max_holds", self.max_holds, 64, 65_536)?,
        })
    }
}

/// The limits of an [`Inbox`](crate::Inbox). Zero selects the default.
///
/// A record counts from submission to acknowledgement, so leave room for every running and
/// waiting operation, and for those that the receiver has yet to reach.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InboxOptions {
    /// Records: 64 by default, at most 65,536.
    pub capacity: usize,
    /// Their declared bytes: 16 MiB by default, at most 2^40.
    pub max_bytes: u64,
}

impl InboxOptions {
    pub(crate) fn validated(self) -> Result<Self, Error> {
        Ok(Self {
            capacity: limit("capacity", self.capacity, 64, 65_536)?,
            max_bytes: limit("max_bytes", self.max_bytes, 16 << 20, MAX_BYTES)?,
        })
    }
}

/// The limits of an [`Owner`](crate::Owner). Zero selects the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceOptions {
    /// What a new configuration does.
    pub binding: Binding,
    /// Generations, those being built or cleaned up counted: 2 by default, from 2 to 16.
    pub max_generations: usize,
    /// Leases over all generations: 1,024 by default, at most 65,536.
    pub max_leases: usize,
    /// Milliseconds allowed for one cleanup: 5,000 by default, at most 60,000.
    pub cleanup_timeout_ms: u64,
}

/// How a resource treats a change of configuration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Binding {
    /// It keeps the first configuration that builds.
    Fixed,
    /// It builds a new generation.
    #[default]
    Follow,
}

impl ResourceOptions {
    pub(crate) fn validated(self) -> Result<Self, Error> {
        if self.max_generations == 1 {
            let detail = "`max_generations` is 1, and a replacement needs at least 2";
            return Err(Error::explained(Reason::InvalidOptions, detail));
        }
        Ok(Self {
            binding: self.binding,
            max_generations: limit("max_generations", self.max_generations, 2, 16)?,
            max_leases: limit("max_leases", self.max_leases, 1024, 65_536)?,
            cleanup_timeout_ms: limit("cleanup_timeout_ms", self.cleanup_timeout_ms, 5000, 60_000)?,
        })
    }
}

pub(crate) fn limit<N: Default + Display + Ord>(
    name: &str,
    value: N,
    default: N,
    max: N,
) -> Result<N, Error> {
    if value > max {
        let detail = format!("`{name}` is {value}, and may be at most {max}");
        return Err(Error::explained(Reason::InvalidOptions, detail));
    }
    Ok(if value == N::default() {
        default
    } else {
        value
    })
}

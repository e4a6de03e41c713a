//! Giving threads their CPUs. A request that cannot be met is reported, and changes nothing.

use std::io;

/// The CPUs that a node's thread may run on, set with [`Flow::pin`](crate::Flow::pin).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Affinity {
    /// This one.
    Cpu(usize),
    /// Those of these that the process may use.
    AnyOf(Vec<usize>),
    /// Those of the thread that starts the graph.
    Inherited,
}

impl Affinity {
    /// The highest CPU number that can be asked for.
    pub const MAX_CPU: usize = 1023;

    pub(crate) fn problem(&self) -> Option<String> {
        let highest = match self {
            Self::Cpu(cpu) => Some(cpu),
            Self::AnyOf(cpus) => cpus.iter().max(),
            Self::Inherited => return None,
        };
        let max = Self::MAX_CPU;
        match highest {
            None => Some("is an empty set; name at least one CPU".to_owned()),
            Some(&cpu) if cpu > max => Some(format!("names CPU {cpu}; use one from 0 to {max}")),
            Some(_) => None,
        }
    }
}

/// How a graph's threads are given CPUs, set with
/// [`GraphBuilder::placement`](crate::GraphBuilder::placement).
///
/// By default only [pinned](crate::Flow::pin) nodes are placed, and the graph runs even if that
/// fails. Placement works on Linux, and is reported as unavailable elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Placement {
    pub(crate) spread: bool,
    pub(crate) strict: bool,
}

impl Placement {
    /// Gives each unpinned thread one of the process's CPUs in turn.
    pub const fn spread(mut self) -> Self {
        self.spread = true;
        self
    }

    /// Has the start fail if a thread can be given none of the CPUs asked for.
    pub const fn strict(mut self) -> Self {
        self.strict = true;
        self
    }
}

/// Where one node was placed. Fused nodes share the placement of their thread.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placed {
    /// The node's name.
    pub node: String,
    /// What was asked for, by a pin or by spreading.
    pub requested: Option<Affinity>,
    /// The CPU that the thread was on afterwards, where the system tells.
    pub observed: Option<usize>,
    /// How it went.
    pub status: PlacementStatus,
    /// The same, for people.
    pub message: String,
}

/// How a request for CPUs went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlacementStatus {
    /// There was none.
    NotRequested,
    /// It was met in full.
    Applied,
    /// The thread has those of its CPUs that the process may use, which is not all of them.
    Degraded,
    /// The process may use none of them, or the system cannot pin threads.
    Unavailable,
    /// The system refused.
    Failed,
}

impl Placed {
    pub(crate) fn is_unmet(&self) -> bool {
        matches!(
            self.status,
            PlacementStatus::Unavailable | PlacementStatus::Failed
        )
    }
}

/// What spreading asks for the `turn`th unpinned thread.
pub(crate) fn spread(turn: usize) -> Affinity {
    // If the CPUs are unknown, `place` meets the same error and reports it.
    let allowed = system::allowed().unwrap_or_default();
    Affinity::Cpu(turn.checked_rem(allowed.len()).map_or(0, |i| allowed[i]))
}

/// Places the calling thread.
pub(crate) fn place(node: &str, requested: Option<Affinity>) -> Placed {
    use PlacementStatus::{Applied, Failed, NotRequested, Unavailable};
    let outcome = match &requested {
        None => Ok((NotRequested, "left to the system".to_owned())),
        Some(Affinity::Inherited) => Ok((Applied, "kept the inherited CPUs".to_owned())),
        Some(Affinity::Cpu(cpu)) => confine(&[*cpu]),
        Some(Affinity::AnyOf(cpus)) => confine(cpus),
    };
    let (status, message) = outcome.unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::Unsupported => (Unavailable, "this system cannot pin threads".to_owned()),
        _ => (Failed, format!("the system refused: {error}")),
    });
    Placed {
        node: node.to_owned(),
        requested,
        observed: system::current(),
        status,
        message,
    }
}

fn confine(wanted: &[usize]) -> io::Result<(PlacementStatus, String)> {
    let allowed = system::allowed()?;
    let (usable, barred): (Vec<usize>, Vec<usize>) =
        wanted.iter().partition(|cpu| allowed.contains(cpu));
    if usable.is_empty() {
        let message = format!("it asks for CPUs {wanted:?}, but the process may use {allowed:?}");
        return Ok((PlacementStatus::Unavailable, message));
    }
    system::pin(&usable)?;
    Ok(if barred.is_empty() {
        (PlacementStatus::Applied, format!("pinned to {usable:?}"))
    } else {
        let message = format!("pinned to {usable:?}; the process may not use {barred:?}");
        (PlacementStatus::Degraded, message)
    })
}

#[cfg(all(target_os = "linux", not(miri)))]
mod system {
    use std::io;

    use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_getcpu, sched_setaffinity};

    /// The main thread's CPUs, since the calling thread may itself be pinned.
    pub(super) fn allowed() -> io::Result<Vec<usize>> {
        let set = sched_getaffinity(Pid::from_raw(std::process::id().cast_signed()))?;
        Ok((0..CpuSet::MAX_CPU)
            .filter(|&cpu| set.is_set(cpu))
            .collect())
    }

    pub(super) fn pin(cpus: &[usize]) -> io::Result<()> {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        Ok(sched_setaffinity(None, &set)?)
    }

    pub(super) fn current() -> Option<usize> {
        Some(sched_getcpu())
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod system {
    use std::io;

    pub(super) fn allowed() -> io::Result<Vec<usize>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn pin(_: &[usize]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn current() -> Option<usize> {
        None
    }
}

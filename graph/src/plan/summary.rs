//! A plan in words.

use std::fmt::{self, Display};

use super::{NodeKind, Plan, PlannedEdge, Runner, Transport};
use crate::edge::Overflow;

/// A line for each node, edge and fallback. The wording may change.
impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "graph {:?}\nnodes:", self.graph)?;
        for node in &self.nodes {
            write!(f, "\n  {:?}: {}", node.name, node.kind)?;
            match &node.runner {
                Runner::Worker => write!(f, ", on its own thread")?,
                Runner::Fused { into } => write!(f, ", on the thread of {into:?}")?,
                Runner::Inline { source } => write!(f, ", on the sender of {source:?}")?,
                Runner::Caller => {}
            }
            if let Some(pin) = &node.pin {
                write!(f, ", pinned to {pin:?}")?;
            }
        }
        write!(f, "\nedges:")?;
        for edge in &self.edges {
            write!(f, "\n  {:?} -> {:?}: {}", edge.from, edge.to, edge.label())?;
        }
        if !self.fallbacks.is_empty() {
            write!(f, "\nfallbacks:")?;
        }
        for row in &self.fallbacks {
            let (reason, code) = (row.reason, row.reason.code());
            write!(f, "\n  {:?} -> {:?}: {reason} ({code})", row.from, row.to)?;
        }
        Ok(())
    }
}

impl PlannedEdge {
    /// How it is carried, in a few words.
    pub(super) fn label(&self) -> String {
        let ring = match self.transport {
            Transport::Fused => return "fused".to_owned(),
            Transport::Inline => return "inline".to_owned(),
            Transport::Merged => return "merged".to_owned(),
            Transport::Spsc => "SPSC",
            Transport::Mpsc => "MPSC",
            Transport::Evicting => "evicting",
        };
        let policy = match self.overflow {
            Overflow::Block => "block",
            Overflow::BlockFor(limit) => &format!("block for {limit:?}"),
            Overflow::FailFast => "fail fast",
            Overflow::DropLatest => "drop latest",
            Overflow::DropOldest => "drop oldest",
            Overflow::Coalesce => "coalesce",
            Overflow::Redirect => "redirect",
        };
        format!("{ring} {}, {policy}", self.capacity)
    }
}

impl Display for NodeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Source => "source",
            Self::Stage => "stage",
            Self::BatchStage => "batch stage",
            Self::TaskStage => "task stage",
            Self::Sink => "sink",
            Self::Dispatch => "dispatch",
            Self::Broadcast => "broadcast",
            Self::Partition => "partition",
            Self::Join => "join",
            Self::Merge => "merge",
            Self::Hosted => "hosted node",
        })
    }
}

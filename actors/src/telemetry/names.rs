//! The bound on each label's values, since a name may come from data.

use std::collections::BTreeSet;

use parking_lot::RwLock;

/// Stands for every name past the bound.
const OTHER: &str = "(other)";

/// The bound for names that data may choose.
const FEW: usize = 100;

/// The bound for names that a program declares.
const MANY: usize = 1000;

const MAX_BYTES: usize = 256;

/// Of jobs, and the namespaces of workflows.
pub static KINDS: Names = Names::new(FEW);
/// Of queues.
pub static QUEUES: Names = Names::new(FEW);
/// Of pipelines.
pub static PIPELINES: Names = Names::new(FEW);
/// Of graphs.
pub(crate) static GRAPHS: Names = Names::new(FEW);
pub(crate) static NODES: Names = Names::new(MANY);
#[cfg(feature = "jobs")]
pub(super) static RUNTIMES: Names = Names::new(FEW);

/// The values that a label has had. They are kept for as long as the process, as a recorder's are.
#[derive(Debug)]
pub struct Names {
    known: RwLock<BTreeSet<&'static str>>,
    bound: usize,
}

impl Names {
    const fn new(bound: usize) -> Self {
        let known = RwLock::new(BTreeSet::new());
        Self { known, bound }
    }

    /// The value for `name`: itself, or `(other)` if it is new and there is no room.
    pub fn value(&self, name: &str) -> &'static str {
        self.within(self.bound, name)
    }

    /// Makes room for a name that the program declares, even if data has used up the bound.
    pub fn declare(&self, name: &str) {
        self.within(MANY, name);
    }

    fn within(&self, bound: usize, name: &str) -> &'static str {
        let settled = |known: &BTreeSet<&'static str>| {
            let no_room = known.len() >= bound || name.len() > MAX_BYTES;
            known.get(name).copied().or(no_room.then_some(OTHER))
        };
        if let Some(value) = settled(&self.known.read()) {
            return value;
        }
        let mut known = self.known.write();
        settled(&known).unwrap_or_else(|| {
            let name: &str = name.to_owned().leak();
            known.insert(name);
            name
        })
    }
}

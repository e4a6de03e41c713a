//! One segment of a plan.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use crate::pipeline::keyed::{AnyKeyed, Shuffled};
use crate::pipeline::process::{Chunk, Codec, Ticket};
use crate::pipeline::read::AnySource;
use crate::pipeline::write::{AnySink, Piece};
use crate::source::effect::Effect;

/// An error is a reason to stop the run.
type Blocking<T = ()> = dyn Fn(&mut Chunk) -> Result<T, String> + Send + Sync;
type Async = dyn Fn(&mut Chunk, Ticket) -> BoxFuture<'_, Result<(), String>> + Send + Sync;
type Prepare =
    fn(&mut Chunk, &[Arc<dyn AnySink>], Range<usize>, bool) -> Result<Vec<Piece>, String>;

/// The steps from a source, a durable edge or a keyed stage to the next of those, or to the sinks. They
/// end in one transaction.
pub(in crate::pipeline) struct Segment {
    /// That of its start.
    pub(in crate::pipeline) name: String,
    pub(in crate::pipeline) start: Start,
    pub(in crate::pipeline) steps: Vec<Step>,
    /// The segment at whose durable edge it ends, if it does.
    pub(in crate::pipeline) next: Option<u32>,
    /// Whether it has a stage that may pass over an item.
    pub(in crate::pipeline) filters: bool,
}

pub(in crate::pipeline) enum Start {
    Source(Arc<dyn AnySource>),
    Edge(DurableEdge),
    Keyed(Arc<dyn AnyKeyed>),
}

pub(in crate::pipeline) struct DurableEdge {
    /// In chunks. Those on their way from an earlier edge may add to that.
    pub(in crate::pipeline) capacity: usize,
    pub(in crate::pipeline) codec: Codec,
}

/// One thing that is done to each chunk.
pub(in crate::pipeline) enum Step {
    /// On a thread, for any number of chunks at once.
    Stage(Box<Blocking>),
    /// On a thread of its own, for as many chunks at once as there are permits.
    Copies(Arc<Semaphore>, Box<Blocking>),
    Calls(Box<Async>),
    /// Ends a branch or the segment at these sinks.
    Sinks(Range<usize>, Prepare),
    /// Ends a branch or the segment at a keyed stage.
    Shuffle(Shuffle),
}

/// One way into a keyed stage.
pub(in crate::pipeline) struct Shuffle {
    pub(in crate::pipeline) stage: String,
    /// Which of the stage's inputs it is: 1 for a join's right side, and otherwise 0.
    pub(in crate::pipeline) input: u8,
    /// What the stage makes of an item that comes twice.
    pub(in crate::pipeline) effect: Effect,
    pub(in crate::pipeline) pack: Box<Blocking<Shuffled>>,
}

impl Segment {
    pub(super) fn new(name: &str, start: Start) -> Self {
        Self {
            name: name.to_owned(),
            start,
            steps: Vec::new(),
            next: None,
            filters: false,
        }
    }

    pub(in crate::pipeline) fn shuffles(&self) -> impl Iterator<Item = &Shuffle> {
        self.steps.iter().filter_map(|step| match step {
            Step::Shuffle(shuffle) => Some(shuffle),
            _ => None,
        })
    }
}

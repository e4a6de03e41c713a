//! How the segments of a plan lead to one another.

use std::iter::successors;
use std::sync::Arc;

use super::{DurableEdge, Plan, Segment, Start, Step};
use crate::pipeline::keyed::AnyKeyed;
use crate::pipeline::read::AnySource;

impl Plan {
    pub(in crate::pipeline) fn segment(&self, segment: u32) -> &Segment {
        &self.segments[segment as usize]
    }

    /// The name of the part at which a segment begins.
    pub(in crate::pipeline) fn start(&self, segment: u32) -> &str {
        &self.segment(segment).name
    }

    /// The durable edge at which a segment begins, if it does.
    pub(in crate::pipeline) fn edge(&self, segment: u32) -> Option<&DurableEdge> {
        match &self.segment(segment).start {
            Start::Edge(edge) => Some(edge),
            _ => None,
        }
    }

    /// Each source, with the segment that it begins. Splits know theirs by its place here.
    pub(in crate::pipeline) fn sources(&self) -> impl Iterator<Item = (u32, &Arc<dyn AnySource>)> {
        self.starts().filter_map(|(segment, start)| match start {
            Start::Source(source) => Some((segment, source)),
            _ => None,
        })
    }

    /// Each keyed stage, with the segment that it begins.
    pub(in crate::pipeline) fn keyed(&self) -> impl Iterator<Item = (u32, &Arc<dyn AnyKeyed>)> {
        self.starts().filter_map(|(segment, start)| match start {
            Start::Keyed(stage) => Some((segment, stage)),
            _ => None,
        })
    }

    fn starts(&self) -> impl Iterator<Item = (u32, &Start)> {
        (0..).zip(self.segments.iter().map(|segment| &segment.start))
    }

    /// The steps of a segment, and of those that follow it over durable edges.
    pub(super) fn steps_from(&self, segment: u32) -> impl Iterator<Item = &Step> {
        self.onward(segment).flat_map(|segment| &segment.steps)
    }

    pub(super) fn onward(&self, segment: u32) -> impl Iterator<Item = &Segment> {
        successors(Some(self.segment(segment)), |last| {
            Some(self.segment(last.next?))
        })
    }

    /// The segments that feed one, in the order of its inputs.
    pub(in crate::pipeline) fn feeders(&self, segment: u32) -> Vec<u32> {
        let mut feeders = Vec::new();
        for (index, earlier) in (0..segment).zip(&self.segments) {
            let ways = earlier.shuffles();
            let ways = ways.filter(|way| way.stage == self.start(segment));
            feeders.extend(ways.map(|way| (way.input, index)));
            feeders.extend((earlier.next == Some(segment)).then_some((0, index)));
        }
        feeders.sort_unstable();
        feeders.into_iter().map(|(_, index)| index).collect()
    }

    /// A segment, after all those from which items can reach it.
    pub(in crate::pipeline) fn upstream(&self, segment: u32) -> Vec<u32> {
        let feeders = self.feeders(segment).into_iter();
        let earlier = feeders.flat_map(|feeder| self.upstream(feeder));
        earlier.chain([segment]).collect()
    }
}

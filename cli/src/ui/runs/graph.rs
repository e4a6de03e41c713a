//! A run's graph as SVG: a box for each part, and a link with its rate from each of its feeders.

use askama::Template;
use askama::filters::HtmlSafe;
use braidway::pipeline::{PartInfo, PartKind, RunId, RunInfo, RunState};

use super::grid::Grid;
use super::layout::{self, Ties};
use crate::human;

#[derive(Template)]
#[template(path = "runs/graph.html")]
pub(super) struct Graph {
    run: RunId,
    width: usize,
    height: usize,
    box_width: usize,
    box_height: usize,
    lines: usize,
    nodes: Vec<Node>,
    links: Vec<Link>,
}

impl HtmlSafe for Graph {}

struct Node {
    part: PartInfo,
    x: usize,
    y: usize,
}

struct Link {
    from: String,
    to: String,
    path: String,
    /// Where its rate is written.
    x: usize,
    y: usize,
    /// Empty unless the run is running.
    rate: String,
    is_moving: bool,
}

impl Graph {
    /// `rates` has one for each part, if they are known yet.
    pub(super) fn new(run: &RunInfo, rates: Option<&[f64]>) -> Self {
        let parts = &run.parts;
        let ties = parts.iter().map(|part| Ties {
            fed_by: part.fed_by,
            joins: part.joins,
            is_aside: part.kind == PartKind::Branch,
        });
        let cells = layout::cells(&Vec::from_iter(ties));
        let into = |(to, part): (usize, &PartInfo)| {
            [part.fed_by, part.joins].map(|from| Some((from?, to)))
        };
        let pairs = Vec::from_iter(parts.iter().enumerate().flat_map(into).flatten());
        let grid = Grid::new(parts, &cells, &pairs);

        let link = |&(from, to): &(usize, usize)| {
            let (path, (x, y)) = grid.route(cells[from], cells[to]);
            let rate = rates.map(|rates| rates[from]);
            Link {
                from: parts[from].name.clone(),
                to: parts[to].name.clone(),
                path,
                x,
                y,
                rate: match run.state {
                    RunState::Running => rate.map_or("…".to_owned(), short_rate),
                    _ => String::new(),
                },
                is_moving: rate > Some(0.0),
            }
        };
        let node = |(part, &cell): (&PartInfo, _)| {
            let ((x, y), part) = (grid.corner(cell), part.clone());
            Node { part, x, y }
        };
        let nodes = Vec::from_iter(parts.iter().zip(&cells).map(node));
        let (width, height) = grid.size();
        Self {
            run: run.id,
            width,
            height,
            box_width: grid.box_width,
            box_height: grid.box_height,
            lines: grid.lines,
            nodes,
            links: pairs.iter().map(link).collect(),
        }
    }
}

/// A rate that fits between two boxes.
fn short_rate(rate: f64) -> String {
    match rate {
        999_500.0.. => format!("{:.1}M/s", rate / 1e6),
        99_999.5.. => format!("{:.0}k/s", rate / 1e3),
        _ => human::rate(rate),
    }
}

impl Node {
    /// Its class, its kind in words, and what it has done with the items that it counts.
    fn words(&self) -> (&'static str, &'static str, &'static str) {
        match self.part.kind {
            PartKind::Source => ("source", "Source", "passed"),
            PartKind::Edge => ("durable", "Durable edge", "passed"),
            PartKind::Keyed if self.part.joins.is_some() => ("keyed", "Join", "passed"),
            PartKind::Keyed => ("keyed", "Keyed stage", "passed"),
            PartKind::Branch => ("branch", "Branch", "copied"),
            PartKind::Sink => ("sink", "Sink", "written"),
            _ => ("stage", "Stage", "passed"),
        }
    }
}

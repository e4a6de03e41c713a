//! A run's graph as SVG: a box for each part, and a link with its rate into each.

use askama::Template;
use askama::filters::HtmlSafe;
use braidway::pipeline::{PartInfo, PartKind, RunId, RunInfo, RunState};

use super::layout::{self, Cell};
use crate::human;

/// The room in a page's card. These are all in pixels.
const FULL_WIDTH: usize = 1168;
const MAX_BOX: usize = 184;
const GAP: usize = 88;
const ROW_GAP: usize = 32;

/// From a box to where its links part, and between links that run side by side.
const STEP: usize = 12;
const BEND: usize = 6;

#[derive(Template)]
#[template(path = "runs/graph.html")]
pub(super) struct Graph {
    run: RunId,
    width: usize,
    height: usize,
    box_width: usize,
    box_height: usize,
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
        let tree = parts
            .iter()
            .map(|part| (part.fed_by, part.kind == PartKind::Branch));
        let cells = layout::cells(&Vec::from_iter(tree));
        let pairs = parts.iter().enumerate();
        let pairs = Vec::from_iter(pairs.filter_map(|(to, part)| Some((part.fed_by?, to))));
        let grid = Grid::new(parts, &cells, &pairs);

        let link = |&(from, to): &(usize, usize)| {
            let (points, (x, y)) = grid.route(cells[from], cells[to]);
            let rate = rates.map(|rates| rates[from]);
            Link {
                from: parts[from].name.clone(),
                to: parts[to].name.clone(),
                path: rounded(&points),
                x,
                y,
                rate: match run.state {
                    RunState::Running => rate.map_or("…".to_owned(), human::rate),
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
        let bottom = nodes.iter().map(|node| node.y).fold(0, usize::max);
        Self {
            run: run.id,
            width: grid.right() + grid.margin,
            height: bottom + grid.box_height + STEP + BEND,
            box_width: grid.box_width,
            box_height: grid.box_height,
            nodes,
            links: pairs.iter().map(link).collect(),
        }
    }
}

impl Node {
    /// Its class, its kind in words, and what it has done with the items that it counts.
    fn words(&self) -> (&'static str, &'static str, &'static str) {
        match self.part.kind {
            PartKind::Source => ("source", "Source", "passed"),
            PartKind::Edge => ("durable", "Durable edge", "passed"),
            PartKind::Branch => ("branch", "Branch", "copied"),
            PartKind::Sink => ("sink", "Sink", "written"),
            _ => ("stage", "Stage", "passed"),
        }
    }
}

type Point = (usize, usize);

/// Turns cells into pixels.
struct Grid {
    columns: usize,
    box_width: usize,
    box_height: usize,
    /// At each side, for the links between bands.
    margin: usize,
    bands: Vec<Band>,
}

struct Band {
    top: usize,
    bottom: usize,
    /// The rows whose links go on in the next band, in order.
    leaving: Vec<usize>,
}

impl Grid {
    fn new(parts: &[PartInfo], cells: &[Cell], links: &[(usize, usize)]) -> Self {
        let leaving = |band| {
            let ends = links.iter().map(|&(from, to)| (cells[from], cells[to]));
            let cut = ends.filter(|(from, to)| from.band == band && to.band != band);
            let mut rows = Vec::from_iter(cut.map(|(from, _)| from.row));
            rows.sort_unstable();
            rows.dedup();
            rows
        };
        let count = |of: fn(&Cell) -> usize| cells.iter().map(of).fold(0, usize::max) + 1;
        let leaving = Vec::from_iter((0..count(|cell| cell.band)).map(leaving));
        let lanes = leaving.iter().map(Vec::len).fold(0, usize::max);
        let margin = BEND + if lanes > 0 { STEP * (lanes + 1) } else { 0 };
        let columns = count(|cell| cell.column);
        let room = FULL_WIDTH.saturating_sub(2 * margin + GAP * (columns - 1));
        let box_width = (room / columns).clamp(140, MAX_BOX);
        // A long name gets a second line. The browser cuts what is still too long.
        let is_long = |part: &PartInfo| part.name.chars().count() * 8 > box_width - 24;
        let box_height = if parts.iter().any(is_long) { 104 } else { 86 };

        let mut top = STEP;
        let band = |(band, leaving): (usize, Vec<usize>)| {
            let own = cells.iter().filter(|cell| cell.band == band);
            let rows = own.map(|cell| cell.row + 1).fold(0, usize::max);
            let bottom = top + rows * (box_height + ROW_GAP);
            let top = std::mem::replace(&mut top, bottom + 2 * STEP * leaving.len());
            Band {
                top,
                bottom,
                leaving,
            }
        };
        Self {
            columns,
            box_width,
            box_height,
            margin,
            bands: leaving.into_iter().enumerate().map(band).collect(),
        }
    }

    fn corner(&self, cell: Cell) -> Point {
        (
            self.margin + cell.column * (self.box_width + GAP),
            self.bands[cell.band].top + cell.row * (self.box_height + ROW_GAP),
        )
    }

    fn right(&self) -> usize {
        self.margin + self.columns * (self.box_width + GAP) - GAP
    }

    /// The corners of a link, and the place of its label.
    fn route(&self, from: Cell, to: Cell) -> (Vec<Point>, Point) {
        let ((x, y), (end, to_y)) = (self.corner(from), self.corner(to));
        let (start, y) = (x + self.box_width, y + self.box_height / 2);
        let to_y = to_y + self.box_height / 2;
        if from.band == to.band {
            let fork = start + STEP;
            let points = vec![(start, y), (fork, y), (fork, to_y), (end - 1, to_y)];
            return (points, (fork.midpoint(end) - 3, to_y - 9));
        }
        // The higher a link starts, the further out it goes, and the lower it passes back.
        let band = &self.bands[from.band];
        let above = band.leaving.partition_point(|&row| row < from.row);
        let below = band.leaving.len() - above - 1;
        let (right, left) = (start + STEP * (below + 1) + BEND, end - STEP * (above + 2));
        let back = band.bottom + 2 * STEP * below;
        let points = vec![
            (start, y),
            (right, y),
            (right, back),
            (left, back),
            (left, to_y),
            (end - 1, to_y),
        ];
        (points, (left.midpoint(right), back - 7))
    }
}

/// A path through points that are level or plumb with their neighbours, with rounded corners.
fn rounded(points: &[Point]) -> String {
    let toward = |(x, y): Point, (to_x, to_y): Point| {
        let near = |from: usize, to: usize| to.clamp(from.saturating_sub(BEND), from + BEND);
        format!("{} {}", near(x, to_x), near(y, to_y))
    };
    let ((x, y), (end_x, end_y)) = (points[0], points[points.len() - 1]);
    let mut path = format!("M{x} {y}");
    for corner in points.windows(3) {
        let (before, at, after) = (corner[0], corner[1], corner[2]);
        let (enter, leave) = (toward(at, before), toward(at, after));
        path += &format!("L{enter}Q{} {} {leave}", at.0, at.1);
    }
    path + &format!("L{end_x} {end_y}")
}

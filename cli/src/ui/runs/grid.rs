//! A layout in pixels: the size and place of each box, and the way of each link.

use braidway::pipeline::PartInfo;

use super::layout::Cell;

/// The room in a page's card. These are all in pixels.
const FULL_WIDTH: usize = 1168;
const MAX_BOX: usize = 184;
const GAP: usize = 88;
const ROW_GAP: usize = 32;

/// From a box to where its links part, and between links that run side by side.
const STEP: usize = 12;
const BEND: usize = 6;

/// For a part's name.
const MAX_LINES: usize = 4;

type Point = (usize, usize);

pub(super) struct Grid {
    columns: usize,
    pub(super) box_width: usize,
    pub(super) box_height: usize,
    /// The lines that a box has for its name.
    pub(super) lines: usize,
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
    pub(super) fn new(parts: &[PartInfo], cells: &[Cell], links: &[(usize, usize)]) -> Self {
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
        // This is a guess, and the browser cuts what is still too long.
        let letter = |letter: char| if letter.is_ascii() { 9 } else { 14 };
        let names = parts.iter().map(|part| part.name.chars().map(letter).sum());
        let longest: usize = names.fold(1, usize::max);
        let lines = longest.div_ceil(box_width - 2 * STEP).min(MAX_LINES);
        let has_watermark = parts.iter().any(|part| part.watermark.is_some());
        let box_height = 68 + 18 * (lines + usize::from(has_watermark));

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
            lines,
            margin,
            bands: leaving.into_iter().enumerate().map(band).collect(),
        }
    }

    pub(super) fn corner(&self, cell: Cell) -> Point {
        (
            self.margin + cell.column * (self.box_width + GAP),
            self.bands[cell.band].top + cell.row * (self.box_height + ROW_GAP),
        )
    }

    pub(super) fn size(&self) -> Point {
        let bottom = self.bands.last().map_or(0, |band| band.bottom);
        (
            2 * self.margin + self.columns * (self.box_width + GAP) - GAP,
            bottom.saturating_sub(STEP),
        )
    }

    /// The path of a link, and the place of its label.
    pub(super) fn route(&self, from: Cell, to: Cell) -> (String, Point) {
        let ((x, y), (end, to_y)) = (self.corner(from), self.corner(to));
        let (start, y) = (x + self.box_width, y + self.box_height / 2);
        let to_y = to_y + self.box_height / 2;
        if from.band == to.band && to_y < y {
            // It rises to a join, clear of where other links part.
            let rise = end - STEP - BEND;
            let points = [(start, y), (rise, y), (rise, to_y), (end - 1, to_y)];
            return (rounded(&points), (start.midpoint(rise), y - 9));
        } else if from.band == to.band {
            let fork = start + STEP;
            let points = [(start, y), (fork, y), (fork, to_y), (end - 1, to_y)];
            return (rounded(&points), (fork.midpoint(end) - 3, to_y - 9));
        }
        // The higher a link starts, the further out it goes, and the lower it passes back.
        let band = &self.bands[from.band];
        let above = band.leaving.partition_point(|&row| row < from.row);
        let below = band.leaving.len() - above - 1;
        let (right, left) = (start + STEP * (below + 1) + BEND, end - STEP * (above + 2));
        let back = band.bottom + 2 * STEP * below;
        let points = [
            (start, y),
            (right, y),
            (right, back),
            (left, back),
            (left, to_y),
            (end - 1, to_y),
        ];
        (rounded(&points), (left.midpoint(right), back - 7))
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

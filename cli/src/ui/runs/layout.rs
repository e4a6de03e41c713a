//! Where each part of a pipeline stands, in a grid that wraps like lines of text.
//!
//! A part stands one column after its feeders, and the trunk stays in the top row. Each further source
//! has its tree below. A graph with more than [`COLUMNS`] is cut into bands, one below the other. No two
//! links cross, but for those that rise to a join.

use std::collections::BTreeSet;
use std::iter::successors;

/// The most columns that are readable side by side.
const COLUMNS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cell {
    pub(super) band: usize,
    pub(super) column: usize,
    /// Within its band.
    pub(super) row: usize,
}

/// How a part is linked to earlier ones.
#[derive(Clone, Copy, Default)]
pub(super) struct Ties {
    pub(super) fed_by: Option<usize>,
    pub(super) joins: Option<usize>,
    /// Whether it leaves the trunk.
    pub(super) is_aside: bool,
}

/// The column of each part, before any wrapping.
fn depths(parts: &[Ties]) -> Vec<usize> {
    let mut depths = vec![0_isize; parts.len()];
    for (part, ties) in parts.iter().enumerate() {
        depths[part] = ties.fed_by.map_or(0, |feeder| depths[feeder] + 1);
        if let Some(right) = ties.joins {
            // The right side's parts come just before their join, and move as one.
            let source = successors(Some(right), |&it| parts[it].fed_by).last();
            let shift = depths[part] - 1 - depths[right];
            for depth in &mut depths[source.unwrap_or(right)..part] {
                *depth += shift;
            }
        }
    }
    let least = depths.iter().copied().fold(0, isize::min);
    depths.iter().map(|depth| depth.abs_diff(least)).collect()
}

pub(super) fn cells(parts: &[Ties]) -> Vec<Cell> {
    let (depths, mut fed) = (depths(parts), vec![Vec::new(); parts.len()]);
    let mut sources = Vec::new();
    for (part, ties) in parts.iter().enumerate() {
        match ties.fed_by {
            Some(feeder) => fed[feeder].push(part),
            None => sources.push(part),
        }
    }
    // The depth of the last part that each one leads to.
    let mut reach = depths.clone();
    for (part, fed) in fed.iter_mut().enumerate().rev() {
        fed.sort_by_key(|&next| parts[next].is_aside);
        reach[part] = fed
            .iter()
            .map(|&next| reach[next])
            .fold(reach[part], usize::max);
    }

    // Each chain takes the first row below all that stands in the columns which it will need.
    let deepest = depths.iter().copied().fold(0, usize::max) + 1;
    let (mut free, mut rows) = (vec![0; deepest], vec![0; parts.len()]);
    let mut waiting = Vec::from_iter(sources.iter().rev().map(|&source| (source, None)));
    while let Some((part, row)) = waiting.pop() {
        let below = || {
            free[depths[part]..=reach[part]]
                .iter()
                .copied()
                .fold(0, usize::max)
        };
        let row = row.unwrap_or_else(below);
        (rows[part], free[depths[part]]) = (row, row + 1);
        let next = fed[part].iter().enumerate().rev();
        waiting.extend(next.map(|(nth, &next)| (next, (nth == 0).then_some(row))));
    }

    let width = deepest.div_ceil(deepest.div_ceil(COLUMNS));
    let places = || depths.iter().zip(&rows);
    let used = BTreeSet::from_iter(places().map(|(depth, &row)| (depth / width, row)));
    let cell = |(depth, &row): (&usize, _)| {
        let (band, column) = (depth / width, depth % width);
        let row = used.range((band, 0)..(band, row)).count();
        Cell { band, column, row }
    };
    places().map(cell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(parts: &[(usize, bool)]) -> Vec<[usize; 3]> {
        let fed = parts.iter().map(|&(feeder, is_aside)| Ties {
            fed_by: Some(feeder),
            joins: None,
            is_aside,
        });
        let cells = cells(&Vec::from_iter([Ties::default()].into_iter().chain(fed)));
        Vec::from_iter(cells.iter().map(|cell| [cell.band, cell.column, cell.row]))
    }

    #[test]
    fn the_trunk_stays_on_top_and_a_branch_takes_the_first_free_row() {
        let parts = [
            (0, true),
            (1, false),
            (0, false),
            (3, false),
            (4, false),
            (4, false),
        ];
        let expected = [[0, 0], [1, 1], [2, 1], [1, 0], [2, 0], [3, 0], [3, 1]];
        assert_eq!(
            places(&parts),
            expected.map(|[column, row]| [0, column, row])
        );
    }

    #[test]
    fn both_sides_of_a_join_end_just_before_it() {
        let part = |fed_by, joins| Ties {
            fed_by,
            joins,
            is_aside: false,
        };
        let (source, join) = (Ties::default(), part(Some(0), Some(2)));
        let cells = cells(&[source, source, part(Some(1), None), join]);
        let places = Vec::from_iter(cells.iter().map(|cell| [cell.column, cell.row]));
        assert_eq!(places, [[1, 0], [0, 1], [1, 1], [2, 0]]);
    }

    #[test]
    fn a_long_chain_wraps_into_even_bands() {
        let chain = Vec::from_iter((0..11).map(|feeder| (feeder, false)));
        let expected = Vec::from_iter((0..12).map(|part| [part / 4, part % 4, 0]));
        assert_eq!(places(&chain), expected);
    }
}

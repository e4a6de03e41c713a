//! Where each part of a tree stands, in a grid that wraps like lines of text.
//!
//! A part stands one column after its feeder, and the trunk stays in the top row. A tree with more
//! than [`COLUMNS`] is cut into bands, one below the other. No two links cross.

use std::collections::BTreeSet;

/// The most columns that are readable side by side.
const COLUMNS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cell {
    pub(super) band: usize,
    pub(super) column: usize,
    /// Within its band.
    pub(super) row: usize,
}

/// Lays out parts, each given by the earlier part that feeds it, and whether it leaves the trunk.
pub(super) fn cells(parts: &[(Option<usize>, bool)]) -> Vec<Cell> {
    let mut fed = vec![Vec::new(); parts.len()];
    let mut depths = vec![0; parts.len()];
    for (part, &(feeder, _)) in parts.iter().enumerate() {
        if let Some(feeder) = feeder {
            fed[feeder].push(part);
            depths[part] = depths[feeder] + 1;
        }
    }
    // The depth of the last part that each one leads to.
    let mut reach = depths.clone();
    for (part, fed) in fed.iter_mut().enumerate().rev() {
        fed.sort_by_key(|&next| parts[next].1);
        reach[part] = fed
            .iter()
            .map(|&next| reach[next])
            .fold(reach[part], usize::max);
    }

    // Each chain takes the first row below all that stands in the columns which it will need.
    let deepest = reach.first().map_or(1, |reach| reach + 1);
    let (mut free, mut rows) = (vec![0; deepest], vec![0; parts.len()]);
    let mut waiting = Vec::from_iter((!parts.is_empty()).then_some((0, None)));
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
        let fed = parts.iter().map(|&(feeder, aside)| (Some(feeder), aside));
        let cells = cells(&Vec::from_iter([(None, false)].into_iter().chain(fed)));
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
    fn a_long_chain_wraps_into_even_bands() {
        let chain = Vec::from_iter((0..11).map(|feeder| (feeder, false)));
        let expected = Vec::from_iter((0..12).map(|part| [part / 4, part % 4, 0]));
        assert_eq!(places(&chain), expected);
    }
}

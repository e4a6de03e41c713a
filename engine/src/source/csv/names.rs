//! Which field a column's name means, however it is spelt.

use std::collections::HashMap;

use super::fields::Field;

/// Looks up fields by the names of columns.
pub(super) struct Names<'a> {
    pub(super) fields: &'a [Field],
    exact: HashMap<&'a str, usize>,
    folded: HashMap<String, Vec<usize>>,
}

impl<'a> Names<'a> {
    pub(super) fn new(fields: &'a [Field]) -> Self {
        let mut exact = HashMap::new();
        let mut folded = HashMap::<_, Vec<_>>::new();
        for (index, field) in fields.iter().enumerate() {
            for name in &field.names {
                exact.insert(name.as_str(), index);
                let alike = folded.entry(fold(name)).or_default();
                alike.push(index);
                alike.dedup();
            }
        }
        Self {
            fields,
            exact,
            folded,
        }
    }

    /// The field that `column` names exactly, or else all that it resembles.
    pub(super) fn fields(&self, column: &str) -> &[usize] {
        match self.exact.get(column) {
            Some(field) => std::slice::from_ref(field),
            None => self.folded.get(&fold(column)).map_or(&[], Vec::as_slice),
        }
    }
}

/// Drops what differs between `Arr Delay`, `arr-delay` and `arr_delay`.
pub(super) fn fold(name: &str) -> String {
    name.chars()
        .filter(|&c| !c.is_whitespace() && !matches!(c, '_' | '-' | '\u{feff}'))
        .flat_map(char::to_lowercase)
        .collect()
}

/// The number of columns up to the last that has a name.
pub(super) fn named_width(names: &[String]) -> usize {
    let last = names.iter().rposition(|name| !name.is_empty());
    last.map_or(0, |last| last + 1)
}

/// The column that is most likely a misspelling of `field`.
pub(super) fn nearest<'a>(
    field: &Field,
    columns: impl Iterator<Item = &'a String>,
) -> Option<&'a String> {
    let distance = |column: &str| {
        let close = field.names.iter().filter_map(|name| {
            let distance = strsim::osa_distance(&fold(name), &fold(column));
            (distance <= name.len().div_ceil(3)).then_some(distance)
        });
        close.min()
    };
    let scored = columns.filter_map(|column| Some((distance(column)?, column)));
    scored.min().map(|(_, column)| column)
}

//! Which field or column a name in an input means, however it is spelt.

use std::collections::HashMap;

/// Finds things by their names and aliases.
#[derive(Clone, Debug, Default)]
pub(super) struct NameIndex {
    exact: HashMap<String, usize>,
    folded: HashMap<String, Vec<usize>>,
}

impl NameIndex {
    /// The alias of one takes the place of another's own name.
    pub(super) fn new<'a>(names_of_each: impl IntoIterator<Item = &'a [String]>) -> Self {
        let mut names = Self::default();
        for (index, own) in names_of_each.into_iter().enumerate() {
            for (place, name) in own.iter().enumerate() {
                let exact = names.exact.entry(name.clone()).or_insert(index);
                if place > 0 {
                    *exact = index;
                }
                let alike = names.folded.entry(fold(name)).or_default();
                alike.push(index);
                alike.dedup();
            }
        }
        names
    }

    /// The index of the one that has exactly this name, or else those of all that it resembles.
    pub(super) fn find(&self, name: &str) -> &[usize] {
        match self.exact.get(name) {
            Some(index) => std::slice::from_ref(index),
            None => self.folded.get(&fold(name)).map_or(&[], Vec::as_slice),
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

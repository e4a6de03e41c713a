//! Giving a field the type of a column that names it, as a reject does: with dots between the fields.

use std::{iter, mem};

use super::shape::{Field, Leaf, Shape};

/// Gives the field at `path` this shape, and says whether there is one.
pub(super) fn retype(fields: &mut [Field], path: &str, shape: &Shape) -> bool {
    for field in &mut *fields {
        if names(field).iter().any(|name| name == path) {
            let takes_lists =
                matches!(shape, Shape::Leaf(Leaf::AnyText | Leaf::Json | Leaf::Bytes));
            match takes_lists {
                true => field.shape = shape.clone(),
                false => *field.shape.innermost() = shape.clone(),
            }
            (field.name, field.aliases, field.is_given) = (path.to_owned(), Vec::new(), true);
            return true;
        }
    }
    for field in fields {
        for name in names(field) {
            let rest = path.strip_prefix(&name).and_then(|it| it.strip_prefix('.'));
            let inner = field.shape.innermost();
            if let (Some(rest), Shape::Struct(within)) = (rest, &mut *inner)
                && retype(within, rest, shape)
            {
                *inner = Shape::of_fields(mem::take(within));
                (field.name, field.aliases) = (name, Vec::new());
                return true;
            }
        }
    }
    false
}

/// The paths of a field of which it is not known under which name it is written, if there is one.
pub(super) fn unsettled(fields: &mut [Field]) -> Option<Vec<String>> {
    fields.iter_mut().find_map(|field| {
        if !field.aliases.is_empty() {
            return Some(names(field));
        }
        let Shape::Struct(within) = field.shape.innermost() else {
            return None;
        };
        let paths = unsettled(within)?.into_iter();
        Some(paths.map(|path| format!("{}.{path}", field.name)).collect())
    })
}

fn names(field: &Field) -> Vec<String> {
    let aliases = field.aliases.iter().map(|&alias| alias.to_owned());
    iter::once(field.name.clone()).chain(aliases).collect()
}

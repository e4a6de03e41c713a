//! A split's id and position, as they are stored.

use braidway_store::SplitRow;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{BoxError, checksum};

/// Stands on both sides of a source's number, before the ids of its splits.
const MARK: char = '\u{1f}';

/// The name under which a source's split is stored, which no split of another source can have.
pub(super) fn split_name(source: u32, id: String) -> String {
    match source == 0 && !id.starts_with(MARK) {
        true => id,
        false => format!("{MARK}{source}{MARK}{id}"),
    }
}

/// The id by which its source knows the split with this name.
pub(crate) fn split_id(name: &str) -> &str {
    let marked = name.strip_prefix(MARK).and_then(|it| it.split_once(MARK));
    marked.map_or(name, |(_, id)| id)
}

pub(crate) fn encode_position(position: &impl Serialize) -> Result<String, BoxError> {
    let json = serde_json::to_string(position);
    let json = json.map_err(|error| format!("a position cannot be stored as JSON: {error}"))?;
    Ok(checksum::append_text(&json))
}

/// The outer error says that it is damaged, and the inner one that it has another type.
pub(crate) fn decode_position<P: DeserializeOwned>(
    split: &SplitRow,
) -> Result<Result<P, String>, BoxError> {
    let what = || {
        let name = split.file.as_ref().or(split.location.as_ref());
        format!(
            "the stored position of run {} in {}",
            split.run,
            name.map_or_else(
                || format!("split {:?}", split_id(&split.name)),
                String::clone
            )
        )
    };
    let Some(checksummed) = &split.position else {
        return Ok(Err(format!("{} is missing", what())));
    };
    let json = checksum::verify_text(checksummed).ok_or_else(|| {
        format!(
            "{} is damaged, so it is not known what has been read; restore it in `braidway_split` \
             from a backup and run again, or remove what was loaded and delete that run",
            what()
        )
    })?;
    let unfit = |error| format!("{} is not one of this source: {error}", what());
    Ok(serde_json::from_str(json).map_err(unfit))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_splits_have_one_name() {
        let mut names = HashSet::new();
        for id in ["", "a", "1a", "\u{1f}", "\u{1f}1\u{1f}a", "\u{1f}0\u{1f}a"] {
            for source in [0, 1, 11] {
                let name = split_name(source, id.to_owned());
                assert_eq!(split_id(&name), id);
                assert!(names.insert(name));
            }
        }
    }
}

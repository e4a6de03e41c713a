//! What the schema, and the other clients that share it, allow in a job.

use std::num::NonZeroUsize;
use std::time::Duration;

use braidway_store::Due;

use crate::bounds::require;
use crate::{Error, json};

/// The longest time that every client can represent, about 292 years.
pub(super) const MAX_DURATION: Duration = Duration::from_nanos(i64::MAX as u64);

const MAX_WORKERS: usize = 10_000;

pub(crate) fn kind(kind: &str) -> Result<(), Error> {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let valid = (2..=127).contains(&kind.len())
        && kind.starts_with(word)
        && kind.chars().all(|c| word(c) || "-[]<>/.·:+".contains(c));
    let problem =
        "must be 2 to 127 bytes: a letter, digit or `_`, then those or any of `-[]<>/.·:+`";
    require(valid, || format!("the kind {kind:?}"), problem)
}

pub(crate) fn queue(name: &str) -> Result<(), Error> {
    let letter = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let word = |word: &str| !word.is_empty() && word.bytes().all(letter);
    let valid = name.len() <= 64 && name.split(['_', '-', '|']).all(word);
    let problem = "must be up to 64 bytes of `a-z` and `0-9`, joined by single `_`, `-` or `|`";
    require(valid, || format!("the queue name {name:?}"), problem)
}

pub(crate) fn priority(priority: u8) -> Result<(), Error> {
    let problem = "must be from 1, which runs first, to 4";
    require(
        (1..=4).contains(&priority),
        || format!("the priority {priority}"),
        problem,
    )
}

pub(crate) fn max_attempts(attempts: u16) -> Result<(), Error> {
    let valid = (1..=i16::MAX as u16).contains(&attempts);
    require(
        valid,
        || format!("the limit of {attempts} attempts"),
        "must be from 1 to 32,767",
    )
}

pub(crate) fn workers(count: usize) -> Result<NonZeroUsize, Error> {
    let valid = NonZeroUsize::new(count).filter(|count| count.get() <= MAX_WORKERS);
    let what = || format!("the number of workers, {count},");
    valid.ok_or_else(|| Error::invalid(what(), "must be from 1 to 10,000"))
}

pub(super) fn tag(tag: &str) -> Result<(), Error> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let valid =
        (3..=255).contains(&tag.len()) && tag.bytes().all(allowed) && tag.trim_matches('-') == tag;
    let problem = "must be 3 to 255 ASCII letters, digits, `_` and `-`, with no `-` first or last";
    require(valid, || format!("the tag {tag:?}"), problem)
}

pub(super) fn due(due: Due) -> Result<(), Error> {
    match due {
        Due::Now => Ok(()),
        Due::At(time) => require(
            time.as_second() >= 0,
            || format!("the scheduled time {time}"),
            "must not be before 1970",
        ),
        Due::After(delay) => require(
            delay <= MAX_DURATION,
            || format!("the delay of {delay:?}"),
            "must be at most 292 years",
        ),
    }
}

/// Checks the JSON of a job's metadata, or reports why there is none.
pub(super) fn metadata(encoded: &Result<String, String>) -> Result<(), Error> {
    let what = || "the job's metadata".to_owned();
    let json = (encoded.as_ref()).map_err(|problem| Error::invalid(what(), problem))?;
    require(json.starts_with('{'), what, "must be a JSON object")?;
    json::check_text(json, what)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_shared_rules() {
        assert!(
            ["ab", "_a", "a.b[c]·d"]
                .iter()
                .all(|name| kind(name).is_ok())
        );
        assert!(
            ["a", "-a", "a b", "é1"]
                .iter()
                .all(|name| kind(name).is_err())
        );
        assert!(["a", "a-1_b|c"].iter().all(|name| queue(name).is_ok()));
        assert!(
            ["", "A", "a--b", "-a", "a_"]
                .iter()
                .all(|name| queue(name).is_err())
        );
    }
}

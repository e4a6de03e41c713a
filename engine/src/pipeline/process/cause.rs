//! A reject's cause: its reason without the values, so that rejects of one kind are counted together.
//!
//! Reasons come from parsers, databases and users' own errors, and are only text. So a value is
//! whatever is quoted, has a digit or an `@`, or is a word of the record.

/// Words after which quoted text is a name, and no value.
const NAMING: [&str; 9] = [
    "column",
    "field",
    "constraint",
    "relation",
    "table",
    "index",
    "type",
    "enum",
    "domain",
];

/// The most bytes of a reason, and of a record, that are looked at.
const REASON_BYTES: usize = 300;
const RECORD_BYTES: usize = 4096;

pub(in crate::pipeline) fn cause_of(reason: &str, record: &str) -> String {
    let record = &record[..record.floor_char_boundary(RECORD_BYTES)];
    let mut rest = reason.lines().next().unwrap_or_default();
    let (mut cause, mut previous) = (String::new(), "");
    while let Some(first) = rest.chars().next().filter(|_| cause.len() < REASON_BYTES) {
        let (token, is_value) = if is_in_word(first) {
            let word = rest
                .split(|c| !is_in_word(c) && c != '.' && c != '\'')
                .next();
            let word = word.unwrap_or(rest).trim_end_matches(['.', '\'']);
            let is_name = NAMING.contains(&previous) || word.contains('_');
            previous = word;
            let has_digit = !is_name && word.contains(|c: char| c.is_numeric()) && !is_type(word);
            (
                word,
                has_digit || word.contains('@') || is_value_in(record, word),
            )
        } else if "`\"'".contains(first) {
            let quoted = rest[1..].find(first).map_or(rest, |end| &rest[..end + 2]);
            (quoted, !NAMING.contains(&std::mem::take(&mut previous)))
        } else {
            (&rest[..first.len_utf8()], false)
        };
        match is_value {
            // A value of several words is one value.
            true if cause.ends_with("… ") => drop(cause.pop()),
            true => cause.push('…'),
            false => cause.push_str(token),
        }
        rest = &rest[token.len()..];
    }
    cause
}

/// The column or field that a cause names.
pub(in crate::pipeline) fn column_of(cause: &str) -> Option<String> {
    let quoted = ["column ", "field "].iter().find_map(|word| {
        let (_, rest) = cause.split_once(word)?;
        let quote = rest.chars().next().filter(|quote| "`\"".contains(*quote))?;
        rest[1..].split(quote).next()
    });
    // SQLite says `NOT NULL constraint failed: table.column`.
    let qualified = || {
        let (_, columns) = cause.split_once("constraint failed: ")?;
        let (_, column) = columns.split_once('.')?;
        column.chars().all(is_in_word).then_some(column)
    };
    quoted.or_else(qualified).map(str::to_owned)
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || "_@-+".contains(c)
}

/// Such as `i64` and `UTF-8`.
fn is_type(word: &str) -> bool {
    let bits = word
        .strip_prefix(['i', 'u', 'f'])
        .or(word.strip_prefix("UTF-"));
    bits.is_some_and(|bits| ["8", "16", "32", "64", "128"].contains(&bits))
}

/// Whether `word` is all or the start of a value of `record`. A key of JSON is none, and a short word
/// in lower case is more likely the reason's own.
fn is_value_in(record: &str, word: &str) -> bool {
    let is_plain = word.chars().all(char::is_lowercase);
    let starts_cell =
        |before: &str| before.is_empty() || before.ends_with([',', ';', '\t', '|', '"']);
    let ends_cell = |after: &str| after.is_empty() || after.starts_with([',', ';', '\t', '|', '"']);
    record.match_indices(word).any(|(at, _)| {
        let (before, after) = (&record[..at], &record[at + word.len()..]);
        let stands_alone = match is_plain {
            true => word.len() > 3 && starts_cell(before) && ends_cell(after),
            false => !before.ends_with(is_in_word) && !after.starts_with(is_in_word),
        };
        stands_alone && !after.starts_with("\":")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_leave_a_reason_and_names_stay() {
        for (reason, record, cause, column) in [
            (
                "column `cents` has `12x`: expected an i64",
                "7,12x",
                "column `cents` has …: expected an i64",
                Some("cents"),
            ),
            (
                r#"null value in column "name" of relation "people" violates not-null constraint"#,
                r#"{"name":null}"#,
                r#"null value in column "name" of relation "people" violates not-null constraint"#,
                Some("name"),
            ),
            (
                "NOT NULL constraint failed: people.name",
                "7,",
                "NOT NULL constraint failed: people.name",
                Some("name"),
            ),
            (
                r#"invalid input syntax for type integer: "x y""#,
                "",
                "invalid input syntax for type integer: …",
                None,
            ),
            (
                "order 17 isn't paid: -3.50 short",
                "17",
                "order … isn't paid: … short",
                None,
            ),
            (
                "unknown country New Zealand",
                "3,New Zealand",
                "unknown country …",
                None,
            ),
            (
                "no such colour: mauve",
                r#"{"colour":"mauve","a":"no"}"#,
                "no such colour: …",
                None,
            ),
            ("a@b.example has bounced", "", "… has bounced", None),
        ] {
            assert_eq!(cause_of(reason, record), cause);
            assert_eq!(column_of(cause).as_deref(), column);
        }
    }

    #[test]
    fn fuzzed_reasons_have_a_cause_of_bounded_size() {
        braidway_testbed::fuzz::texts(&["column `é` has \"x\": it's 1.5, a@b."], |text| {
            let cause = cause_of(text, text);
            assert!(cause.len() <= REASON_BYTES + text.len().max(3));
            drop(column_of(&cause));
        });
    }
}

//! The library's messages, with flags in place of its settings.

/// The settings whose flags have their names.
const SETTINGS: [&str; 24] = [
    "backslash_escapes",
    "columns",
    "database_id",
    "day_first",
    "decimal_comma",
    "decimal_point",
    "delimiter",
    "encoding",
    "if_newer",
    "ignore",
    "max_inflation",
    "max_page_bytes",
    "max_record_bytes",
    "max_rejects",
    "month_first",
    "null",
    "page_rows",
    "reject_limit",
    "replace",
    "sheet",
    "skip_lines",
    "time_zone",
    "upsert",
    "watch",
];

const NO_INDEX: &str =
    "the columns of --upsert have no unique index; make one with CREATE UNIQUE INDEX";

const PHRASES: [(&str, &str); 17] = [
    (
        "is not in the schema; `ignore` it, or make it the `alias` of a column there",
        "is not in the table; add it there, load it with --map NAME=COLUMN, or leave it out with --ignore NAME",
    ),
    (
        "give it the `alias` that it has in the input",
        "load it with --map NAME=COLUMN",
    ),
    (
        "make it the `alias` of one",
        "say which with --map NAME=COLUMN",
    ),
    (
        "`backslash_escapes` to true if it does, or to false",
        "--backslash-escapes if it does, or --backslash-escapes=false",
    ),
    ("`then_by`", "--key"),
    ("`rename`", "--map"),
    ("`alias`", "--map"),
    (
        "name a file in it",
        "name a file in it, or give a quoted pattern such as 'FOLDER/*'",
    ),
    ("give it another name, or remove", "remove"),
    ("give it another name or path", "give it another path"),
    (
        "read it under another name into an upsert",
        "run the command with --upsert and without --watch",
    ),
    ("another name, or write with", "another name, or give"),
    ("the schema", "the table"),
    (
        "ON CONFLICT clause does not match any PRIMARY KEY or UNIQUE constraint",
        NO_INDEX,
    ),
    (
        "there is no unique or exclusion constraint matching the ON CONFLICT specification",
        NO_INDEX,
    ),
    ("the query \"", "the input \""),
    ("sink `table` failed: ", ""),
];

/// What comes before a name or a value of the user's, which may be spelt like a setting.
const BEFORE_TEXT: [&str; 5] = ["column ", "field ", "has ", "table ", "("];

pub(super) fn in_flags(message: &str) -> String {
    let replace = |text: String, (from, to): &(&str, &str)| text.replace(from, to);
    let message = PHRASES.iter().fold(message.to_owned(), replace);
    let (mut done, mut rest) = (String::new(), &*message);
    while let Some((before, quoted)) = rest.split_once('`')
        && let Some((word, after)) = quoted.split_once('`')
    {
        done += before;
        let is_listed = done.ends_with("`, ");
        let (setting, value) = match word.split_once('(') {
            Some((setting, value)) => (setting, format!(" {}", value.trim_end_matches(')'))),
            None => (word, String::new()),
        };
        match SETTINGS.contains(&setting)
            && !is_listed
            && !BEFORE_TEXT.iter().any(|it| done.ends_with(it))
        {
            true => done += &format!("--{}{value}", setting.replace('_', "-")),
            false => done += &format!("`{word}`"),
        }
        rest = after;
    }
    done + rest
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command};

    use super::*;
    use crate::load::Options;

    #[test]
    fn each_setting_is_a_flag() {
        let command = Options::augment_args(Command::new("load"));
        for setting in SETTINGS.map(|it| it.replace('_', "-")) {
            let mut flags = command.get_arguments();
            assert!(flags.any(|it| it.get_long() == Some(&setting)), "{setting}");
        }
    }

    #[test]
    fn a_column_keeps_a_name_that_is_also_a_setting() {
        let message = "column `sheet` has `null`; set `day_first` or `month_first`";
        let expected = "column `sheet` has `null`; set --day-first or --month-first";
        assert_eq!(in_flags(message), expected);
        assert_eq!(
            in_flags(r#"with `database_id("a")`"#),
            r#"with --database-id "a""#
        );
    }
}

//! Reading a definition. SQLite has no `LIKE`, and keeps checks and conditions only as text.

/// What a `CREATE TABLE` or `CREATE INDEX` of `table` says from its first parenthesis on, for the
/// table `copy` and without foreign keys. SQLite has accepted `sql`.
pub(crate) fn body(sql: &str, table: &str, copy: &str) -> String {
    let tokens = tokens(sql);
    let start = tokens.iter().position(|(_, token)| *token == "(");
    let (mut rest, mut body) = (&tokens[start.unwrap_or(0)..], String::new());
    while let [(space, token), after @ ..] = rest {
        if !body.is_empty() {
            body.push_str(space);
        }
        // Both words are reserved. A check fits wherever they do, and takes over a constraint's name.
        (rest, body) = if is(rest, &["FOREIGN", "REFERENCES"]) {
            (after_foreign_key(rest), body + "CHECK (1)")
        } else if is(after, &["."]) && unquoted(token).eq_ignore_ascii_case(table) {
            (after, body + copy)
        } else {
            (after, body + token)
        };
    }
    body
}

/// The condition of a partial index of `table`, for that table under the name `alias`.
pub(crate) fn condition(sql: &str, table: &str, alias: &str) -> Option<String> {
    let body = body(sql, table, alias);
    let tokens = tokens(&body);
    let start = (0..tokens.len()).find(|&at| is(&tokens[at..], &["WHERE"]))?;
    let text = tokens[start + 1..]
        .iter()
        .flat_map(|&(space, token)| [space, token]);
    Some(text.collect())
}

/// The words that end a column's type.
const CONSTRAINTS: [&str; 12] = [
    "CONSTRAINT",
    "PRIMARY",
    "NOT",
    "NULL",
    "UNIQUE",
    "CHECK",
    "DEFAULT",
    "COLLATE",
    "REFERENCES",
    "DEFERRABLE",
    "GENERATED",
    "AS",
];

/// A `CREATE TABLE` in which the column of each index has the type that `new_type` gives, if any.
pub(crate) fn retyped(sql: &str, new_type: impl Fn(usize) -> Option<&'static str>) -> String {
    let tokens = tokens(sql);
    let (mut rest, mut retyped) = (&tokens[..], String::new());
    let (mut depth, mut column, mut is_name) = (0, 0, false);
    while let [(space, token), after @ ..] = rest {
        retyped.extend([*space, *token]);
        rest = after;
        if is_name {
            if let Some(name) = new_type(column) {
                retyped.extend([" ", name, " "]);
                rest = after_type(rest);
            }
            column += 1;
        }
        depth += i32::from(*token == "(") - i32::from(*token == ")");
        is_name = depth == 1 && matches!(*token, "(" | ",");
    }
    retyped
}

fn after_type<'a, 'b>(mut rest: &'a [Token<'b>]) -> &'a [Token<'b>] {
    let mut is_in_size = false;
    while let [(_, token), after @ ..] = rest
        && (is_in_size || !is(rest, &CONSTRAINTS) && !is(rest, &[",", ")"]))
    {
        is_in_size = (is_in_size || *token == "(") && *token != ")";
        rest = after;
    }
    rest
}

/// A token, after the spaces and comments before it.
type Token<'a> = (&'a str, &'a str);

fn is(tokens: &[Token<'_>], words: &[&str]) -> bool {
    let is_word = |token: &str| words.iter().any(|word| token.eq_ignore_ascii_case(word));
    tokens.first().is_some_and(|(_, token)| is_word(token))
}

fn after_foreign_key<'a, 'b>(mut rest: &'a [Token<'b>]) -> &'a [Token<'b>] {
    let skip = |tokens: &'a [Token<'b>], count| tokens.get(count..).unwrap_or_default();
    let past = |tokens: &'a [Token<'b>], word| {
        let at = (0..tokens.len()).find(|&at| is(&tokens[at..], &[word]));
        skip(tokens, at.map_or(tokens.len(), |at| at + 1))
    };
    rest = skip(past(rest, "REFERENCES"), 1);
    if is(rest, &["("]) {
        rest = past(rest, ")");
    }
    loop {
        let length = if is(rest, &["ON"]) {
            3 + usize::from(is(skip(rest, 2), &["SET", "NO"]))
        } else if is(rest, &["MATCH", "INITIALLY"])
            || is(rest, &["NOT"]) && is(skip(rest, 1), &["DEFERRABLE"])
        {
            2
        } else if is(rest, &["DEFERRABLE"]) {
            1
        } else {
            return rest;
        };
        rest = skip(rest, length);
    }
}

fn unquoted(token: &str) -> String {
    let inner = || &token[1..token.len() - 1];
    match token.get(..1) {
        Some("[") => inner().to_owned(),
        Some(quote @ ("\"" | "'" | "`")) => inner().replace(&quote.repeat(2), quote),
        _ => token.to_owned(),
    }
}

fn tokens(mut sql: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    loop {
        let (space, rest) = sql.split_at(sql.len() - after_space(sql).len());
        let Some(first) = rest.chars().next() else {
            return tokens;
        };
        let in_word = |it: char| it.is_ascii_alphanumeric() || "_$".contains(it) || !it.is_ascii();
        sql = match first {
            '[' => after(rest, "]"),
            // A quote within is doubled, which reads as one text right after another.
            '"' | '\'' | '`' => {
                let (quote, mut left) = (&rest[..1], rest);
                while let Some(inner) = left.strip_prefix(quote) {
                    left = after(inner, quote);
                }
                left
            }
            _ if in_word(first) => rest.trim_start_matches(in_word),
            _ => &rest[1..],
        };
        tokens.push((space, &rest[..rest.len() - sql.len()]));
    }
}

fn after_space(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_ascii_start();
        sql = match sql.split_at_checked(2) {
            Some(("--", comment)) => after(comment, "\n"),
            Some(("/*", comment)) => after(comment, "*/"),
            _ => return sql,
        };
    }
}

fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::body;

    #[test]
    fn only_foreign_keys_and_the_tables_name_are_changed() {
        let cases = [
            (
                "CREATE TABLE \"a(\" /* ( */ (n int REFERENCES p NOT NULL, é text) STRICT",
                "(n int CHECK (1) NOT NULL, é text) STRICT",
            ),
            (
                "CREATE TABLE t(n references [p q](a) on delete set null on update cascade default 1)",
                "(n CHECK (1) default 1)",
            ),
            (
                "CREATE TABLE t(a, b, CONSTRAINT c FOREIGN KEY (a, b) REFERENCES \"p\"\"\" (a, b) \
                 ON DELETE NO ACTION MATCH full NOT DEFERRABLE INITIALLY IMMEDIATE, UNIQUE (a))",
                "(a, b, CONSTRAINT c CHECK (1), UNIQUE (a))",
            ),
            (
                "CREATE TABLE t(\"references\" DEFAULT 'it''s t.n' -- REFERENCES p\n, t CHECK (\"T\".t > t.t))",
                "(\"references\" DEFAULT 'it''s t.n' -- REFERENCES p\n, t CHECK (s.t > s.t))",
            ),
            (
                "CREATE UNIQUE INDEX i ON t (lower(a)) WHERE t.b > 1.5",
                "(lower(a)) WHERE s.b > 1.5",
            ),
        ];
        for (sql, expected) in cases {
            assert_eq!(body(sql, "t", "s"), expected);
        }
    }
}

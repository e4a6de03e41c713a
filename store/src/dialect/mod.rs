//! What the two databases spell differently.
//!
//! A verb formats its statement from one [`Dialect`], and binds whatever its caller supplies. The
//! phrases here suit any table, and a subject adds those for its own in an `impl Dialect`. Only
//! where a statement's shape or the driver's types differ does a verb call into its subject's
//! `postgres` or `sqlite`.

mod json;

pub(crate) use self::json::{amended, as_array, sound};

/// A kind of database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    Postgres,
    Sqlite,
}

/// The SQL of one open database.
///
/// A list is bound as one JSON array, so that a statement has the same text for any length.
pub(crate) struct Dialect {
    pub(crate) vendor: Vendor,
    /// The schema of River's tables and ours, as SQL.
    pub(crate) schema: String,
    /// The database's clock, in the stored form. It stands still within a statement.
    pub(crate) now: &'static str,
    /// These end a `SELECT` that locks its rows. SQLite's one writer has no need of them.
    pub(crate) for_update: &'static str,
    pub(crate) for_no_key_update: &'static str,
    pub(crate) for_key_share: &'static str,
    /// Like `for_update`, but it passes over the rows that others have locked.
    pub(crate) skip_locked: &'static str,
}

/// SQLite's [`Dialect::now`].
pub(crate) const NOW: &str = "datetime('now', 'subsec')";

impl Dialect {
    pub(crate) fn new(vendor: Vendor, schema: &str) -> Self {
        let lock = |clause| match vendor {
            Vendor::Postgres => clause,
            Vendor::Sqlite => "",
        };
        Self {
            vendor,
            schema: schema.to_owned(),
            now: match vendor {
                Vendor::Postgres => "statement_timestamp()",
                Vendor::Sqlite => NOW,
            },
            for_update: lock("FOR UPDATE"),
            for_no_key_update: lock("FOR NO KEY UPDATE"),
            for_key_share: lock("FOR KEY SHARE"),
            skip_locked: lock("FOR UPDATE SKIP LOCKED"),
        }
    }

    /// The time that is a number of seconds from now.
    pub(crate) fn now_plus(&self, seconds: &str) -> String {
        match self.vendor {
            Vendor::Postgres => self.plus(self.now, seconds),
            Vendor::Sqlite => format!("datetime('now', {seconds} || ' seconds', 'subsec')"),
        }
    }

    /// The time that is a number of seconds after another.
    pub(crate) fn plus(&self, time: &str, seconds: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("({time} + {seconds} * interval '1 second')"),
            Vendor::Sqlite => {
                format!("datetime({time}, printf('%.3f seconds', {seconds}), 'subsec')")
            }
        }
    }

    /// The stored form of a time that is given as RFC 3339 text.
    pub(crate) fn time(&self, text: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("CAST({text} AS timestamptz)"),
            Vendor::Sqlite => format!("datetime({text}, 'subsec')"),
        }
    }

    /// A time as RFC 3339 text.
    pub(crate) fn rfc3339(&self, time: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("to_json({time}) #>> '{{}}'"),
            Vendor::Sqlite => format!("strftime('%Y-%m-%dT%H:%M:%fZ', {time})"),
        }
    }

    /// A time as milliseconds since 1970. An infinite one becomes a distant one.
    pub(crate) fn millis(&self, time: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!(
                "CAST(floor(CASE WHEN isfinite({time}) THEN extract(epoch FROM {time})
                     WHEN {time} < 'epoch' THEN 0
                     WHEN {time} > 'epoch' THEN 2e11 END * 1000) AS bigint)"
            ),
            Vendor::Sqlite => format!("CAST(round(unixepoch({time}, 'subsec') * 1000) AS integer)"),
        }
    }

    /// The stored form of JSON text.
    pub(crate) fn json(&self, text: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("{text}::jsonb"),
            Vendor::Sqlite => format!("jsonb({text})"),
        }
    }

    /// A table of the elements of a list, as JSON in the column `value`.
    pub(crate) fn json_rows(&self, list: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("jsonb_array_elements(CAST({list} AS jsonb))"),
            Vendor::Sqlite => format!("json_each({list})"),
        }
    }

    /// The table `list` of the elements of a list, as text in the column `value`.
    pub(crate) fn texts(&self, list: &str) -> String {
        match self.vendor {
            Vendor::Postgres => {
                format!("json_array_elements_text(CAST({list} AS json)) AS list (value)")
            }
            Vendor::Sqlite => format!("json_each({list}) AS list"),
        }
    }

    /// A table of the members of a JSON object, in the columns `key` and `value`.
    pub(crate) fn members(&self, object: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("json_each_text(CAST({object} AS json))"),
            Vendor::Sqlite => format!("json_each({object})"),
        }
    }

    /// Follows an expression, to test whether it is among what a `SELECT` gives.
    pub(crate) fn among(&self, select: &str) -> String {
        match self.vendor {
            // An array is looked up in an index, where a join could be planned as a scan.
            Vendor::Postgres => format!("= ANY (ARRAY ({select}))"),
            Vendor::Sqlite => format!("IN ({select})"),
        }
    }

    /// Follows an expression, to test whether it is in a list of ids, which the planner can see.
    pub(crate) fn among_ids(&self, list: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("= ANY (translate({list}, '[]', '{{}}')::int8[])"),
            Vendor::Sqlite => format!("IN (SELECT value FROM json_each({list}))"),
        }
    }

    /// The condition that `column` is in a list of integers.
    pub(crate) fn is_among_numbers(&self, column: &str, list: &str) -> String {
        let select = format!("SELECT CAST(value AS bigint) FROM {}", self.texts(list));
        format!("{column} {}", self.among(&select))
    }

    /// The condition that `column` is in a list of strings.
    pub(crate) fn is_among_texts(&self, column: &str, list: &str) -> String {
        let select = format!("SELECT value FROM {}", self.texts(list));
        format!("{column} {}", self.among(&select))
    }
}

pub(crate) fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

pub(crate) fn list(identifiers: &[impl AsRef<str>]) -> String {
    let quoted: Vec<_> = identifiers
        .iter()
        .map(|name| quote(name.as_ref()))
        .collect();
    quoted.join(", ")
}

//! How each database writes what the statements on limits leave open.
//!
//! The parameters are those of a [`Scope`](super::scope::Scope)'s statements.

use crate::dialect::{Dialect, Vendor, amended};

impl Dialect {
    /// What a transaction on limits runs first.
    pub(super) fn limit_settings(&self) -> Option<&'static str> {
        match self.vendor {
            // A plan may be cached while the tables are empty, so only walks of an index are left
            // to it. Every claim from the queue waits for this transaction, so it may idle less
            // than others.
            Vendor::Postgres => Some(
                "SELECT set_config('idle_in_transaction_session_timeout', '5s', true),
                     set_config('enable_seqscan', 'off', true),
                     set_config('enable_bitmapscan', 'off', true),
                     set_config('enable_hashjoin', 'off', true),
                     set_config('enable_mergejoin', 'off', true),
                     set_config('enable_material', 'off', true),
                     set_config('enable_sort', 'off', true),
                     set_config('jit', 'off', true)",
            ),
            Vendor::Sqlite => None,
        }
    }

    /// A path of field names, in the form in which [`Self::job_key`] takes it.
    pub(super) fn key_path(&self, path: &str) -> String {
        match self.vendor {
            Vendor::Postgres => path.to_owned(),
            Vendor::Sqlite => format!("$.\"{}\"", path.replace('.', "\".\"")),
        }
    }

    /// The key of `job`, after the name of its scope.
    pub(super) fn job_key(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => {
                "($1 || '=' || CASE
                    WHEN jsonb_typeof(job.args #> string_to_array($2, '.')) IN ('string', 'number')
                    THEN left(job.args #>> string_to_array($2, '.'), 256) ELSE '' END)"
            }
            // In hexadecimal, since JSON's escapes can spell text that is not UTF-8.
            Vendor::Sqlite => {
                "($1 || '=' || CASE WHEN NOT json_valid(job.args, 9) THEN ''
                    WHEN json_type(job.args, $2) IN ('text', 'integer', 'real')
                    THEN hex(substr(job.args ->> $2, 1, 256)) ELSE '' END)"
            }
        }
    }

    /// Whether a row is of one of the kinds that are claimed.
    pub(super) fn is_known(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "$3::jsonb ? kind",
            Vendor::Sqlite => "+kind IN (SELECT value FROM json_each($3))",
        }
    }

    /// The `value` of one of [`Self::members`], as JSON.
    pub(super) fn member_json(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "value::json",
            Vendor::Sqlite => "value",
        }
    }

    /// The database's clock in nanoseconds, which runs on within a statement.
    pub(super) fn nanos(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => {
                "((extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1000)"
            }
            Vendor::Sqlite => "(CAST(round(unixepoch('subsec') * 1000) AS integer) * 1000000)",
        }
    }

    /// The milliseconds that are left of a process's lease, if it has one.
    pub(super) fn lease_left(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => {
                "floor(extract(epoch FROM expires_at - clock_timestamp()) * 1000)::bigint"
            }
            Vendor::Sqlite => "NULL",
        }
    }

    /// The function that gives the greatest of its arguments.
    pub(super) fn greatest(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "greatest",
            Vendor::Sqlite => "max",
        }
    }

    /// A job's metadata with the mark of a throttled job.
    pub(super) fn marked(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => r#"metadata || '{"braidway:held": true}'"#,
            Vendor::Sqlite => {
                amended!(r#"jsonb_set(metadata, '$."braidway:held"', jsonb('true'))"#)
            }
        }
    }

    /// A job's metadata without that mark.
    pub(super) fn unmarked(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => {
                "CASE jsonb_typeof(metadata) WHEN 'object' THEN metadata - 'braidway:held'
                 ELSE metadata END"
            }
            Vendor::Sqlite => amended!(r#"jsonb_remove(metadata, '$."braidway:held"')"#),
        }
    }
}

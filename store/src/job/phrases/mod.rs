//! How each database speaks of a job's row. Where a phrase needs a name for it, that is `job`.
//!
//! States are written as literals everywhere, so that a generic plan can use the indexes.

pub(crate) mod postgres;
pub(crate) mod sqlite;

use self::sqlite::{ERRORS, METADATA};
use crate::dialect::{Dialect, Vendor, amended, sound};

impl Dialect {
    /// What [`fetch_jobs`](super::fetch_jobs) reads.
    pub(crate) fn job_columns(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => postgres::COLUMNS,
            Vendor::Sqlite => sqlite::COLUMNS,
        }
    }

    /// The same for an [abridged](crate::Selection::abridged) job, with its arguments as a JSON
    /// string.
    pub(super) fn abridged_job_columns(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => postgres::ABRIDGED_COLUMNS,
            Vendor::Sqlite => sqlite::ABRIDGED_COLUMNS,
        }
    }

    /// Reads the job `$1`, and keeps other writers off it until the transaction ends.
    pub(super) fn lock_job(&self) -> String {
        let (schema, columns) = (&self.schema, self.job_columns());
        match self.vendor {
            Vendor::Postgres => {
                format!("SELECT {columns} FROM {schema}.river_job AS job WHERE id = $1 FOR UPDATE")
            }
            // The caller's transaction may be a deferred one, which waits its turn only if it
            // writes first.
            Vendor::Sqlite => {
                format!("UPDATE river_job SET attempt = attempt WHERE id = $1 RETURNING {columns}")
            }
        }
    }

    /// The assignments that begin an attempt by the engine `$1`.
    pub(crate) fn begin_attempt(&self) -> String {
        let (attempt, owners) = match self.vendor {
            Vendor::Postgres => (
                postgres::NEXT_ATTEMPT,
                format!("{} || $1::text", postgres::EARLIER_OWNERS),
            ),
            Vendor::Sqlite => (sqlite::NEXT_ATTEMPT, sqlite::signed("$1")),
        };
        let now = self.now;
        format!(
            "state = 'running', attempt = {attempt}, attempted_at = {now}, attempted_by = {owners}"
        )
    }

    /// The id of the engine that claimed it last.
    pub(crate) fn owner(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => postgres::OWNER,
            Vendor::Sqlite => sqlite::OWNER,
        }
    }

    /// The type of its state.
    pub(crate) fn state_type(&self) -> String {
        match self.vendor {
            Vendor::Postgres => format!("{}.river_job_state", self.schema),
            Vendor::Sqlite => "text".to_owned(),
        }
    }

    /// Whether it holds its unique key.
    pub(crate) fn holds_key(&self) -> String {
        match self.vendor {
            Vendor::Postgres => format!(
                "unique_key IS NOT NULL AND unique_states IS NOT NULL
                 AND {}.river_job_state_in_bitmask(unique_states, state)",
                self.schema
            ),
            Vendor::Sqlite => sqlite::HOLDS_KEY.to_owned(),
        }
    }

    /// Whether it would hold its unique key if it were discarded.
    pub(crate) fn keeps_key_when_discarded(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "get_bit(unique_states, 4) = 1",
            Vendor::Sqlite => "unique_states & (1 << 3) <> 0",
        }
    }

    /// Whether its unique period has not ended.
    pub(crate) fn in_unique_period(&self) -> String {
        match self.vendor {
            Vendor::Postgres => format!(
                "metadata -> 'braidway:unique_until' > to_jsonb(extract(epoch FROM {}))",
                self.now
            ),
            Vendor::Sqlite => {
                format!(r#"{METADATA} ->> '$."braidway:unique_until"' > unixepoch()"#)
            }
        }
    }

    /// Whether a workflow has started it.
    pub(crate) fn is_child(&self) -> String {
        match self.vendor {
            Vendor::Postgres => "metadata ? 'braidway:parent'".to_owned(),
            Vendor::Sqlite => format!(r#"{METADATA} -> '$."braidway:parent"' IS NOT NULL"#),
        }
    }

    /// Its output, as JSON.
    pub(crate) fn output(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "(metadata -> 'output')::text",
            Vendor::Sqlite => concat!(sound!("metadata"), " -> '$.output'"),
        }
    }

    /// The message of its last error.
    pub(crate) fn last_error(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "errors[cardinality(errors)] ->> 'error'",
            Vendor::Sqlite => concat!(sound!("errors"), " ->> '$[#-1].error'"),
        }
    }

    /// Its errors and one more, which is given as JSON.
    pub(crate) fn errors_with(&self, error: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!(
                "array_append(CASE array_ndims(errors) WHEN 1 THEN errors[:] END, CAST({error} AS jsonb))"
            ),
            Vendor::Sqlite => format!("jsonb_insert({ERRORS}, '$[#]', jsonb({error}))"),
        }
    }

    /// Its metadata with the keys of a JSON object. SQLite removes a key that is set to null.
    pub(crate) fn metadata_with(&self, keys: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("(metadata || CAST({keys} AS jsonb))"),
            Vendor::Sqlite => format!(amended!("jsonb_patch(metadata, {})"), keys),
        }
    }

    /// Follows [`Self::metadata_with`], so that both databases remove a key that it has set to
    /// null.
    pub(super) fn without_null(&self, key: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("- '{key}'"),
            Vendor::Sqlite => String::new(),
        }
    }
}

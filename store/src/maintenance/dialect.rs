//! The few phrases in which the databases differ, so that each statement of upkeep is written once.

use jiff::Timestamp;

use crate::session::Link;
#[cfg(feature = "sqlite")]
use crate::sqlite::{amended, list, sound};
use crate::{Error, Query, Session};

/// Placeholders, and the SQL that stands for them.
type Phrases = &'static [(&'static str, &'static str)];

#[cfg(feature = "postgres")]
const POSTGRES: Phrases = &[
    ("{now + $1}", "({now} + $1 * interval '1 second')"),
    ("{now + $5}", "({now} + $5 * interval '1 second')"),
    ("{time $1}", "CAST($1 AS timestamptz)"),
    ("{time $2}", "CAST($2 AS timestamptz)"),
    ("{time $4}", "CAST($4 AS timestamptz)"),
    ("{rfc3339}", "to_json(moment) #>> '{}'"),
    ("{skip locked}", "FOR UPDATE SKIP LOCKED"),
    ("{lock}", "FOR UPDATE"),
    ("{deadline + $1}", "deadline + $1 * interval '1 second'"),
    ("{among $1}", "= ANY (translate($1, '[]', '{}')::int8[])"),
    ("{among $2}", "= ANY (translate($2, '[]', '{}')::int8[])"),
    (
        "{places and ids $3}",
        "(SELECT number - 1 AS place, id
          FROM unnest(translate($3, '[]', '{}')::int8[]) WITH ORDINALITY AS list (id, number)) AS list",
    ),
    (
        "{texts $1}",
        "json_array_elements_text(CAST($1 AS json)) AS list (value)",
    ),
    (
        "{served as json}",
        "to_json(queues)::text, to_json(kinds)::text",
    ),
    ("{lease expired}", "expires_at < {now}"),
    ("{values $1}", "json_array_elements(CAST($1 AS json))"),
    ("{now + seconds}", "({now} + seconds * interval '1 second')"),
    ("{is a child}", "metadata ? 'braidway:parent'"),
    (
        "{in unique period}",
        "metadata -> 'braidway:unique_until' > to_jsonb(extract(epoch FROM {now}))",
    ),
    ("{output}", "(metadata -> 'output')::text"),
    ("{last error}", "errors[cardinality(errors)] ->> 'error'"),
    ("{owner}", "attempted_by[cardinality(attempted_by)]"),
    ("{state $3}", "CAST($3 AS {schema}.river_job_state)"),
    ("{state}", "{schema}.river_job_state"),
    ("{errors + $4}", "array_append(CASE array_ndims(errors) WHEN 1 THEN errors[:] END, CAST($4 AS jsonb))"),
    ("{metadata + $2}", "(metadata || CAST($2 AS jsonb))"),
    (
        "{keeps key when discarded}",
        "get_bit(unique_states, 4) = 1",
    ),
    (
        "{holds key}",
        "unique_key IS NOT NULL AND unique_states IS NOT NULL
          AND {schema}.river_job_state_in_bitmask(unique_states, state)",
    ),
];

#[cfg(feature = "sqlite")]
const SQLITE: Phrases = &[
    ("{now + $1}", "datetime('now', $1 || ' seconds', 'subsec')"),
    ("{now + $5}", "datetime('now', $5 || ' seconds', 'subsec')"),
    ("{time $1}", "datetime($1, 'subsec')"),
    ("{time $2}", "datetime($2, 'subsec')"),
    ("{time $4}", "datetime($4, 'subsec')"),
    ("{rfc3339}", "strftime('%Y-%m-%dT%H:%M:%fZ', moment)"),
    ("{skip locked}", ""),
    ("{lock}", ""),
    (
        "{deadline + $1}",
        "datetime(deadline, printf('%.3f seconds', $1), 'subsec')",
    ),
    ("{among $1}", "IN (SELECT value FROM json_each($1))"),
    ("{among $2}", "IN (SELECT value FROM json_each($2))"),
    (
        "{places and ids $3}",
        "(SELECT key AS place, value AS id FROM json_each($3))",
    ),
    ("{texts $1}", "json_each($1) AS list"),
    ("{served as json}", "queues, kinds"),
    ("{lease expired}", "FALSE"),
    ("{values $1}", "json_each($1)"),
    (
        "{now + seconds}",
        "datetime('now', printf('%.3f seconds', seconds), 'subsec')",
    ),
    (
        "{is a child}",
        concat!(
            sound!("metadata"),
            " -> '$.\"braidway:parent\"' IS NOT NULL"
        ),
    ),
    (
        "{in unique period}",
        concat!(
            sound!("metadata"),
            " ->> '$.\"braidway:unique_until\"' > unixepoch()"
        ),
    ),
    ("{output}", concat!(sound!("metadata"), " -> '$.output'")),
    (
        "{last error}",
        concat!(sound!("errors"), " ->> '$[#-1].error'"),
    ),
    ("{owner}", concat!(sound!("attempted_by"), " ->> '$[#-1]'")),
    ("{state $3}", "$3"),
    ("{state}", "text"),
    (
        "{errors + $4}",
        concat!("jsonb_insert(", list!("errors"), ", '$[#]', jsonb($4))"),
    ),
    ("{metadata + $2}", amended!("jsonb_patch(metadata, $2)")),
    (
        "{keeps key when discarded}",
        "unique_states & (1 << 3) <> 0",
    ),
    ("{holds key}", crate::sqlite::HOLDS_KEY),
];

impl Session<'_> {
    /// Like [`Self::query`], with the phrases above filled in too. Times are bound as RFC 3339
    /// text, and distances from now as seconds.
    pub(crate) fn phrased(&mut self, template: &str) -> Query<'_> {
        let phrases = match self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(_) => POSTGRES,
            #[cfg(feature = "sqlite")]
            Link::Sqlite(_) => SQLITE,
        };
        let fill = |sql: String, (name, phrase): &(&str, &str)| sql.replace(name, phrase);
        self.query(&phrases.iter().fold(template.to_owned(), fill))
    }

    pub(crate) fn is_postgres(&self) -> bool {
        match self.link {
            #[cfg(feature = "postgres")]
            Link::Postgres(_) => true,
            #[cfg(feature = "sqlite")]
            Link::Sqlite(_) => false,
        }
    }

    /// Reads the database's clock.
    pub async fn clock(&mut self) -> Result<Timestamp, Error> {
        let sql = "SELECT {rfc3339} FROM (SELECT {now} AS moment) AS clock";
        let rows: Vec<(String,)> = self.phrased(sql).fetch().await?;
        read_time(&rows[0].0)
    }
}

/// Reads what `{rfc3339}` selected.
pub(crate) fn read_time(text: &str) -> Result<Timestamp, Error> {
    let malformed = |error: jiff::Error| sqlx::Error::Decode(error.into()).into();
    text.parse().map_err(malformed)
}

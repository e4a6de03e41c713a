//! The time zone and the order of dates under which the database reads a time that leaves them open.
//!
//! sqlx opens every connection with UTC and month-day-year, whatever the database has been set to. So
//! such a time is read under the settings that `psql` would have, or refused if those are hidden.

use crate::connection::postgres::{Conn, Route};

/// The value of the setting `$1` if the session has set it; that of the session, the role or the
/// database; and whether the server's files can be read. Unless `$2`, a pooler may have set sqlx's
/// own value.
const SETTINGS: &str = "
    SELECT CASE WHEN source = 'session' THEN setting END,
           CASE WHEN source = 'session' AND ($2 OR setting NOT IN ('UTC', 'ISO, MDY')) THEN setting ELSE (
               SELECT substr(line, length(name) + 2) FROM pg_db_role_setting, unnest(setconfig) AS line
               WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
                 AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
                 AND line ILIKE name || '=%'
               ORDER BY setrole DESC, setdatabase DESC LIMIT 1) END,
           has_table_privilege('pg_file_settings', 'SELECT')
               AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')
    FROM pg_settings WHERE name = $1";

const IN_FILES: &str = "SELECT setting FROM pg_file_settings
     WHERE name ILIKE $1 AND error IS NULL ORDER BY seqno DESC LIMIT 1";

/// Which of the settings are known.
#[derive(Clone, Copy, Default)]
pub(super) struct Locale {
    has_order: bool,
    has_zone: bool,
}

/// The settings to restore, each with its value unless that was the connection's default.
#[derive(Default)]
pub(super) struct Earlier(Vec<(&'static str, Option<String>)>);

impl Locale {
    /// Fails if the meaning of `text`, which is one time or several, depends on what is not known.
    pub(super) fn check(self, text: &str, is_zoned: bool) -> Result<(), String> {
        let hidden = |lack: &str, how: &str, setting: &str| {
            Err(format!(
                "`{text}` {lack}, and this role cannot see the database's; {how}, or run \
                 `ALTER ROLE CURRENT_USER SET {setting}`"
            ))
        };
        let is_listed = text.starts_with(['{', '[', '(']);
        for time in text.split(|it| is_listed && it == ',') {
            let time = time.trim_matches(['{', '}', '[', ']', '(', ')', '"', ' ']);
            if !self.has_order && leaves_order_open(time) {
                let how = "write it as year-month-day";
                return hidden(
                    "needs an order of day and month",
                    how,
                    "DateStyle = 'ISO, DMY'",
                );
            } else if !self.has_zone && is_zoned && leaves_zone_open(time) {
                return hidden("has no time zone", "add its offset", "TimeZone = 'UTC'");
            }
        }
        Ok(())
    }
}

/// Whether it begins like `03/04`, and not with a year or a month's name.
fn leaves_order_open(time: &str) -> bool {
    let digits = time.bytes().take_while(u8::is_ascii_digit).count();
    let rest = &time.as_bytes()[digits..];
    matches!(
        (digits, rest),
        (1 | 2, [b'/' | b'-' | b'.' | b' ', b'0'..=b'9', ..])
    )
}

/// Whether neither an offset nor a zone's name follows its time of day. `infinity` needs none.
fn leaves_zone_open(time: &str) -> bool {
    let Some((_, rest)) = time.split_once(':') else {
        return time.contains(|it: char| it.is_ascii_digit()) && !time.ends_with('Z');
    };
    let rest = rest.trim_start_matches(|it: char| it.is_ascii_digit() || ":. ".contains(it));
    let is_no_zone = |word: &str| {
        word.bytes().all(|byte| byte.is_ascii_digit())
            || ["am", "pm", "ad", "bc"]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(word))
    };
    rest.split(' ').all(is_no_zone)
}

/// Takes on the database's settings, as far as they can be seen.
pub(super) async fn adopt_locale(conn: &mut Conn<'_>) -> sqlx::Result<(Locale, Earlier)> {
    let (mut earlier, mut known) = (Vec::new(), [false; 2]);
    for (name, is_known) in ["DateStyle", "TimeZone"].into_iter().zip(&mut known) {
        let query = sqlx::query_as(SETTINGS)
            .bind(name)
            .bind(conn.route == Route::Direct);
        let (now, mut own, sees_files): (Option<String>, Option<String>, bool) =
            query.fetch_one(conn.raw()).await?;
        if own.is_none() && sees_files {
            let query = sqlx::query_scalar(IN_FILES).bind(name);
            own = query.fetch_optional(conn.raw()).await?;
        }
        if let Some(own) = own {
            set_local(conn, name, Some(own)).await?;
            earlier.push((name, now));
            *is_known = true;
        }
    }
    let [has_order, has_zone] = known;
    Ok((
        Locale {
            has_order,
            has_zone,
        },
        Earlier(earlier),
    ))
}

pub(super) async fn restore_locale(conn: &mut Conn<'_>, earlier: Earlier) -> sqlx::Result<()> {
    for (name, value) in earlier.0 {
        set_local(conn, name, value).await?;
    }
    Ok(())
}

async fn set_local(conn: &mut Conn<'_>, name: &str, value: Option<String>) -> sqlx::Result<()> {
    let query = sqlx::query("SELECT set_config($1, $2, true)").bind(name);
    query.bind(value).execute(conn.raw()).await.map(drop)
}

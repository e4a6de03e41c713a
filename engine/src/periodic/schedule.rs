//! When something recurs. These are plain functions of a time.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::Error;
use crate::bounds::within;

const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_secs(3650 * 24 * 60 * 60);

/// The times at which something recurs.
///
/// ```
/// use braidway::periodic::Schedule;
///
/// let mornings = Schedule::cron_in("0 9 * * mon-fri", "Europe/Paris")?;
/// let saturday = "2026-01-03T12:00:00Z".parse()?;
/// assert_eq!(mornings.next(saturday), Some("2026-01-05T08:00:00Z".parse()?));
/// # Ok::<(), braidway::BoxError>(())
/// ```
///
/// # Daylight saving
///
/// A schedule that names its times of day, such as `30 2 * * *` or `0 1,13 * * *`, keeps each of
/// them once a day. A time that the clocks skip occurs at the first instant after the gap, and one
/// that they repeat occurs the first time round. (River leaves out the former, and runs the latter
/// twice.)
///
/// A schedule with `*` or a step in its minute or hour, such as `*/15 * * * *`, follows the clock
/// through both changes, and so keeps its pace. The host's time zone never matters.
#[derive(Clone)]
pub struct Schedule {
    /// Stored beside the next occurrence, so that a change is noticed.
    name: String,
    rule: Rule,
}

#[derive(Clone)]
enum Rule {
    Every(Duration),
    Cron(Arc<Cron>, TimeZone),
    Custom(Arc<dyn Fn(Timestamp) -> Option<Timestamp> + Send + Sync>),
}

impl Schedule {
    /// Once in each `interval`, which is from 10 ms to ten years, and counts in whole milliseconds.
    /// An interval of whole seconds falls on whole seconds.
    pub fn every(interval: Duration) -> Self {
        Self {
            name: format!("@every {}ms", interval.as_millis()),
            rule: Rule::Every(interval),
        }
    }

    /// A cron expression, in UTC unless it begins with a zone, as in `CRON_TZ=Asia/Tokyo 0 9 * * *`.
    ///
    /// The five fields are minute, hour, day, month and weekday (0 is Sunday). Each is a list of
    /// `*`, numbers, three-letter names and ranges, with an optional `/step`. If both the day and
    /// the weekday are restricted, either may match.
    ///
    /// `@hourly`, `@daily`, `@midnight`, `@weekly`, `@monthly`, `@yearly` and `@annually` stand for
    /// the usual fields. `@every 1h30m` is an interval, in whole seconds.
    pub fn cron(expression: &str) -> Result<Self, Error> {
        Self::cron_in(expression, "UTC")
    }

    /// Like [`Self::cron`], in a zone of the system's time zone database, such as `Europe/Paris`.
    pub fn cron_in(expression: &str, zone: &str) -> Result<Self, Error> {
        let invalid = |problem| Error::invalid(format!("the schedule {expression:?}"), problem);
        parse(expression, zone).map_err(invalid)
    }

    /// Any rule: `next` gives the first occurrence after a time, or `None` if there are no more. It
    /// must not block, and an answer that is not later counts as `None`.
    ///
    /// Change `name` whenever the rule changes, or the occurrence already planned will stand.
    pub fn custom(
        name: &str,
        next: impl Fn(Timestamp) -> Option<Timestamp> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: format!("@custom {name:?}"),
            rule: Rule::Custom(Arc::new(next)),
        }
    }

    /// No occurrence at all.
    pub fn never() -> Self {
        Self::custom("never", |_| None)
    }

    /// The first occurrence after `time`, if there is one.
    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        self.resume(time, time)
    }

    /// The first occurrence after both times, of a series that had one at `last`.
    pub(super) fn resume(&self, last: Timestamp, horizon: Timestamp) -> Option<Timestamp> {
        let after = last.max(horizon);
        let next = match &self.rule {
            Rule::Every(interval) => {
                let step = i64::try_from(interval.as_millis()).ok()?;
                let unit = if step % 1000 == 0 { 1000 } else { 1 };
                let origin = last.as_millisecond().div_euclid(unit) * unit;
                let steps = (after.as_millisecond() - origin).checked_div(step)? + 1;
                Timestamp::from_millisecond(origin.checked_add(steps.checked_mul(step)?)?).ok()?
            }
            Rule::Cron(cron, zone) => {
                let after = Timestamp::from_second(after.as_second()).ok()?;
                let next = cron.find_next_occurrence(&after.to_zoned_datetime(zone.clone()), false);
                next.ok()?.timestamp()
            }
            Rule::Custom(next) => {
                // Up to the next millisecond, which is all that SQLite keeps.
                let next = next(after)?.checked_add(Duration::from_nanos(999_999));
                Timestamp::from_millisecond(next.ok()?.as_millisecond()).ok()?
            }
        };
        (next > after).then_some(next)
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.rule {
            Rule::Every(interval) => within("interval", interval, MIN_INTERVAL..=MAX_INTERVAL),
            Rule::Cron(..) | Rule::Custom(_) => Ok(()),
        }
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schedule").field(&self.name).finish()
    }
}

fn parse(expression: &str, zone: &str) -> Result<Schedule, String> {
    let mut fields = expression.split_whitespace().peekable();
    let prefix = fields.next_if(|field| field.starts_with("CRON_TZ=") || field.starts_with("TZ="));
    let zone = prefix
        .and_then(|prefix| prefix.split_once('='))
        .map_or(zone, |(_, zone)| zone);
    let time_zone = TimeZone::get(zone).map_err(|_| {
        format!("is in the unknown zone {zone:?}; use a name such as `Europe/Paris`, and check that `tzdata` is installed")
    })?;
    let pattern = match *Vec::from_iter(fields) {
        ["@every", interval] => {
            let interval: SignedDuration = interval
                .parse()
                .map_err(|_| "needs an interval such as `90s` or `1h30m`")?;
            let seconds = interval.as_secs().max(1).unsigned_abs();
            return Ok(Schedule::every(Duration::from_secs(seconds)));
        }
        [descriptor] if descriptor.starts_with('@') => descriptor.to_owned(),
        [minute, hour, day, month, weekday] => {
            let values = |item: &str| item.split('/').next().is_some_and(|v| v.contains('7'));
            if weekday.split(',').any(values) {
                return Err("has the weekday 7; weekdays are from 0, Sunday, to 6".to_owned());
            }
            if day.contains(char::is_alphabetic) || weekday.contains(['L', 'l', '#', '+']) {
                return Err("uses `L`, `W`, `#` or `+`; use `Schedule::custom` for that".to_owned());
            }
            [minute, hour, day, month, weekday].map(plain).join(" ")
        }
        _ => return Err("needs five fields: minute, hour, day, month and weekday".to_owned()),
    };
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    let cron = parser.build().parse(&pattern);
    let cron = cron.map_err(|error| format!("is not a cron expression: {error}"))?;
    Ok(Schedule {
        name: format!("CRON_TZ={zone} {}", pattern.to_lowercase()),
        rule: Rule::Cron(Arc::new(cron), time_zone),
    })
}

/// Spells every wildcard `*`, the only one that the parser takes for a day that is not restricted.
fn plain(field: &str) -> String {
    let field = field.replace('?', "*");
    let wild = field.split(',').any(|item| matches!(item, "*" | "*/1"));
    if wild { "*".to_owned() } else { field }
}

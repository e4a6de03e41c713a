//! Decimals, times and UUIDs from their text. Each is exact, or an error that follows the value in a
//! message.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;

use super::shape::{PRECISION, Unit};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// The number times ten to the power of `scale`.
pub(super) fn decimal(text: &str, scale: u32) -> Result<i128, String> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    let count = whole.len() + fraction.len();
    let (Ok(exponent), true) = (
        exponent.parse::<i32>(),
        count > 0 && digits().all(|byte| byte.is_ascii_digit()),
    ) else {
        return Err("is no finite number".into());
    };
    let zeros = digits().rev().take_while(|&byte| byte == b'0').count();
    if zeros == count {
        return Ok(0);
    }
    let shift = i64::from(exponent) + i64::from(scale) + zeros as i64 - fraction.len() as i64;
    if shift < 0 {
        return Err(format!(
            "has more than {scale} digits after its point; round it, or raise its column's \
             `with_decimals`"
        ));
    }
    let add = |sum: i128, byte: u8| sum.checked_mul(10)?.checked_add((byte - b'0').into());
    let scaled = (digits().take(count - zeros).try_fold(0, add))
        .and_then(|number| number.checked_mul(10_i128.checked_pow(shift.try_into().ok()?)?))
        .filter(|&number| number < 10_i128.pow(PRECISION));
    match scaled {
        Some(number) if mantissa.starts_with('-') => Ok(-number),
        Some(number) => Ok(number),
        None => Err(format!(
            "has more than {} digits before its point; lower its column's `with_decimals`, or \
             make that text",
            PRECISION - scale
        )),
    }
}

/// Days since 1970.
pub(super) fn date(text: &str) -> Result<i64, String> {
    match pieces(text)? {
        (date, None, None) => Ok(date.duration_since(EPOCH.date()).as_hours() / 24),
        _ => Err("has a time, which a column of dates would lose".into()),
    }
}

/// Units since midnight.
pub(super) fn time(text: &str, unit: Unit) -> Result<i64, String> {
    // jiff would drop a date or an offset.
    let is_plain = text.bytes().all(|it| matches!(it, b'0'..=b':' | b'.'));
    let time = text.parse::<Time>().ok().filter(|_| is_plain);
    let time = time.ok_or("is no time of day, such as 09:30:00")?;
    check_second(text)?;
    in_units(time.duration_since(Time::midnight()).as_nanos(), unit)
}

/// Units since 1970. Only an instant has an offset.
pub(super) fn date_time(text: &str, unit: Unit, is_instant: bool) -> Result<i64, String> {
    let (date, time, offset) = pieces(text)?;
    let offset = match (offset, is_instant) {
        (Some(seconds), true) => i128::from(seconds) * 1_000_000_000,
        (None, false) => 0,
        (None, true) => return Err("has no offset, which a timestamp needs".into()),
        (Some(_), false) => return Err("has an offset; make its column one of timestamps".into()),
    };
    let civil = date.to_datetime(time.unwrap_or(Time::midnight()));
    in_units(civil.duration_since(EPOCH).as_nanos() - offset, unit)
}

pub(super) fn uuid(text: &str) -> Result<u128, String> {
    let text = text.trim_start_matches("urn:uuid:");
    let digits = text.trim_matches(['{', '}']).replace('-', "");
    let is_whole = digits.len() == 32 && !digits.starts_with('+');
    let number = u128::from_str_radix(&digits, 16).ok().filter(|_| is_whole);
    number.ok_or_else(|| "is no UUID".into())
}

fn pieces(text: &str) -> Result<(Date, Option<Time>, Option<i32>), String> {
    let pieces = Pieces::parse(text).map_err(|_| "is no date in the form of ISO 8601")?;
    let offset = pieces.to_numeric_offset().map(|offset| offset.seconds());
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return Err("has a time zone and no offset".into());
    }
    check_second(text)?;
    Ok((pieces.date(), pieces.time(), offset))
}

/// jiff would make a leap second the one before.
fn check_second(text: &str) -> Result<(), String> {
    match text.contains(":60") {
        true => Err("is a leap second, which Parquet lacks".into()),
        false => Ok(()),
    }
}

fn in_units(nanoseconds: i128, unit: Unit) -> Result<i64, String> {
    match unit {
        Unit::Micros if nanoseconds % 1000 == 0 => Ok((nanoseconds / 1000) as i64),
        Unit::Micros => {
            Err("is finer than a microsecond; give its column `with_decimals(9)`".into())
        }
        Unit::Nanos => nanoseconds.try_into().map_err(|_| {
            "is outside the years 1678 to 2261, which nanoseconds can count; give it a column \
             `with_decimals(6)`"
                .into()
        }),
    }
}

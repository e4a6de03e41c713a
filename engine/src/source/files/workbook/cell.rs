//! One cell of a sheet as one cell of CSV.

use std::fmt::Write;

use calamine::{DataRef, ExcelDateTime, ExcelDateTimeType, NumberFormat};

/// The digits that Excel keeps of a number. Any further ones in its float are noise.
const DIGITS: usize = 15;
/// A float holds every whole number up to this.
const MAX_EXACT: f64 = (1_u64 << 53) as f64;
/// Excel keeps times to the millisecond.
const DAY: f64 = 86_400_000.0;
/// The day after 31 December 9999, counted from 1900 and from 1904.
const END_OF_DAYS: [f64; 2] = [2_958_466.0, 2_957_004.0];

/// What a cell's format says of its number. calamine tells whether that is a date or a duration at all.
#[derive(Clone, Copy, Default)]
pub(super) struct Look {
    /// The digits of a format such as `00000` or `000-00-0000`, which pads with zeros.
    zeros: u8,
    has_day: bool,
    has_time: bool,
}

impl Look {
    pub(super) fn of(format: &NumberFormat) -> Self {
        let code = &format.format_code;
        let (mut look, mut rest) = (Self::default(), code.chars());
        let positive = code.split(';').next().unwrap_or_default();
        if positive.bytes().all(|byte| b"0- ()\\\"".contains(&byte)) {
            look.zeros = positive.matches('0').count().try_into().unwrap_or_default();
        }
        while let Some(character) = rest.next() {
            match character.to_ascii_lowercase() {
                '"' => _ = rest.find(|&it| it == '"'),
                '[' => _ = rest.find(|&it| it == ']'),
                '\\' | '_' | '*' => _ = rest.next(),
                'd' | 'y' => look.has_day = true,
                'h' | 's' => look.has_time = true,
                ';' => break,
                _ => {}
            }
        }
        look
    }
}

pub(super) fn is_empty(value: &DataRef<'_>) -> bool {
    match value {
        DataRef::Empty => true,
        DataRef::String(text) => text.is_empty(),
        DataRef::SharedString(text) => text.is_empty(),
        _ => false,
    }
}

pub(super) fn is_zero(value: &DataRef<'_>) -> bool {
    match value {
        DataRef::DateTime(time) => time.as_f64() == 0.0,
        value => matches!(value, DataRef::Int(0) | DataRef::Float(0.0)),
    }
}

pub(super) fn write(value: &DataRef<'_>, look: Look, is_1904: bool, text: &mut String) {
    // Writing to a `String` cannot fail.
    let _ = match value {
        DataRef::Empty => Ok(()),
        DataRef::Bool(truth) => write!(text, "{truth}"),
        DataRef::Int(number) => write!(text, "{number}"),
        DataRef::Float(number) => write_number(*number, look.zeros.into(), text),
        DataRef::DateTime(time) => write_time(time, look, is_1904, text),
        DataRef::DateTimeIso(own) => match own.strip_suffix("T00:00:00") {
            Some(day) if !look.has_time => write_quoted(day, text),
            _ => write_quoted(own, text),
        },
        DataRef::Error(error) => write_quoted(&error.to_string(), text),
        DataRef::String(own) | DataRef::DurationIso(own) => write_quoted(own, text),
        DataRef::SharedString(own) => write_quoted(own, text),
    };
}

type Written = std::fmt::Result;

fn write_quoted(own: &str, text: &mut String) -> Written {
    match own.contains('"') {
        true => write!(text, "\"{}\"", own.replace('"', "\"\"")),
        false => write!(text, "\"{own}\""),
    }
}

fn write_number(number: f64, zeros: usize, text: &mut String) -> Written {
    // Other programs write ids of 16 digits, which are exact.
    if number.fract() == 0.0 && number.abs() <= MAX_EXACT {
        let zeros = if number < 0.0 { 0 } else { zeros };
        return write!(text, "{:0zeros$}", number as i64);
    }
    let rounded = format!("{number:.*e}", DIGITS - 1).parse().ok();
    match rounded.filter(|it: &f64| it.is_finite()).unwrap_or(number) {
        number if (1e-30..1e30).contains(&number.abs()) => write!(text, "{number}"),
        number => write!(text, "{number:e}"),
    }
}

fn write_time(time: &ExcelDateTime, look: Look, is_1904: bool, text: &mut String) -> Written {
    let milliseconds = (time.as_f64() * DAY).round();
    let (days, end) = (milliseconds / DAY, END_OF_DAYS[usize::from(is_1904)]);
    let is_only_time = look.has_time && !look.has_day;
    // Days from 1900 begin with 1.
    let is_clock = time.is_duration()
        || (is_only_time && days < 1.0)
        || (!is_1904 && (0.0..1.0).contains(&days));
    if is_clock && days.abs() < end {
        text.extend((milliseconds < 0.0).then_some('-'));
        return write_clock(milliseconds.abs() as u64, text);
    } else if !(0.0..end).contains(&days) {
        // Excel shows no date for it, and other programs disagree by a day.
        return write_number(time.as_f64(), 0, text);
    }
    let whole = ExcelDateTime::new(days.floor(), ExcelDateTimeType::DateTime, is_1904);
    let (year, month, day, ..) = whole.to_ymd_hms_milli();
    write!(text, "{year:04}-{month:02}-{day:02}")?;
    match (milliseconds % DAY) as u64 {
        0 if !look.has_time => Ok(()),
        clock => {
            text.push('T');
            write_clock(clock, text)
        }
    }
}

fn write_clock(milliseconds: u64, text: &mut String) -> Written {
    let seconds = milliseconds / 1000;
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    write!(text, "{hours:02}:{minutes:02}:{:02}", seconds % 60)?;
    match milliseconds % 1000 {
        0 => Ok(()),
        fraction => write!(text, ".{fraction:03}"),
    }
}

//! The two formats of `COPY`.
//!
//! The text format is the definition: the server reads each value as its column's type, so a
//! string can fill a date, a UUID or an enum. The binary format spares the server that parsing. A
//! cell has a binary form only where the server would accept its text and store the same value.

use jiff::civil::Date;
use jiff::tz::Offset;
use sqlx::postgres::types::Oid;

use crate::table::cell::Cell;
use crate::table::values::Row;

/// What the server counts dates and times from, 2000-01-01, in days since 1970.
const EPOCH: i64 = 10_957;

#[derive(Clone, Copy)]
pub(super) enum Format<'a> {
    Text,
    /// For columns of these types.
    Binary(&'a [Binary]),
}

impl Format<'_> {
    /// Its name, and what comes before and after the rows.
    pub(super) fn frame(self) -> (&'static str, &'static [u8], &'static [u8]) {
        match self {
            Self::Text => ("text", b"", b""),
            // The signature, no flags and no extension; and a row of -1 cells.
            Self::Binary(_) => ("binary", b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0", b"\xff\xff"),
        }
    }

    /// Returns `false`, and writes nothing, if a cell has no form in this format.
    pub(super) fn write(self, row: Row<'_>, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        match self {
            Self::Text => text_row(row, out),
            Self::Binary(types) => {
                binary_row(row, types, out).unwrap_or_else(|| out.truncate(start))
            }
        }
        out.len() > start
    }
}

/// Passes on the text that the server reads as the cell's value. A null has none.
#[inline]
pub(super) fn as_text<R>(cell: Cell<'_>, take: impl FnOnce(&str) -> R) -> Option<R> {
    Some(match cell {
        Cell::Null | Cell::Absent => return None,
        Cell::Bool(value) => take(if value { "1" } else { "0" }),
        Cell::Integer(value) => take(itoa::Buffer::new().format(value)),
        Cell::Real(value) => take(zmij::Buffer::new().format(value)),
        Cell::WideInteger(text) | Cell::Text(text, _) => take(text),
        Cell::Bytes(bytes) => take(&format!("\\x{}", hex::encode(bytes))),
    })
}

fn text_row(row: Row<'_>, out: &mut Vec<u8>) {
    for cell in row {
        if as_text(cell, |text| escape(text.as_bytes(), out)).is_none() {
            out.extend_from_slice(b"\\N");
        }
        out.push(b'\t');
    }
    out.pop();
    out.push(b'\n');
}

#[inline]
fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    let special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    while let Some(at) = text.iter().position(special) {
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(match text[at] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            _ => b"\\\\",
        });
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

/// A column type whose binary format we write.
#[derive(Clone, Copy)]
pub(super) enum Binary {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    /// Any type whose binary format is its text.
    Text,
    Jsonb,
    Bytea,
    Uuid,
    Date,
    Time,
    Timestamp,
    TimestampTz,
}

impl Binary {
    /// The numbers of built-in types are fixed in PostgreSQL's `pg_type.dat`.
    pub(super) fn of(base_type: Oid) -> Option<Self> {
        Some(match base_type.0 {
            16 => Self::Bool,
            17 => Self::Bytea,
            20 => Self::Int8,
            21 => Self::Int2,
            23 => Self::Int4,
            // text, json, char(n) and varchar(n)
            25 | 114 | 1042 | 1043 => Self::Text,
            700 => Self::Float4,
            701 => Self::Float8,
            1082 => Self::Date,
            1083 => Self::Time,
            1114 => Self::Timestamp,
            1184 => Self::TimestampTz,
            1700 => Self::Numeric,
            2950 => Self::Uuid,
            3802 => Self::Jsonb,
            _ => return None,
        })
    }

    /// Writes the cell's length and contents. Gives `None`, part way, if it has no binary form.
    #[inline(always)]
    pub(super) fn write(self, cell: Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
        let cell = match cell {
            Cell::Bool(value) => Cell::Integer(value.into()),
            cell => cell,
        };
        match (self, cell) {
            (_, Cell::Null) => out.extend_from_slice(&(-1_i32).to_be_bytes()),
            (Self::Bool, Cell::Integer(bit @ (0 | 1))) => field(&[], &[bit as u8], out)?,
            (Self::Int2, Cell::Integer(n)) => {
                field(&[], &i16::try_from(n).ok()?.to_be_bytes(), out)?
            }
            (Self::Int4, Cell::Integer(n)) => {
                field(&[], &i32::try_from(n).ok()?.to_be_bytes(), out)?
            }
            (Self::Int8, Cell::Integer(n)) => field(&[], &n.to_be_bytes(), out)?,
            (Self::Float4, Cell::Integer(n)) => field(&[], &(n as f32).to_be_bytes(), out)?,
            (Self::Float4, Cell::Real(x)) => field(&[], &narrow(x)?.to_be_bytes(), out)?,
            (Self::Float8, Cell::Integer(n)) => field(&[], &(n as f64).to_be_bytes(), out)?,
            (Self::Float8, Cell::Real(x)) => field(&[], &x.to_be_bytes(), out)?,
            (Self::Bytea, Cell::Bytes(bytes)) => field(&[], bytes, out)?,
            (Self::Numeric, _) => as_text(cell, |text| numeric(text, out))??,
            (Self::Uuid, Cell::Text(text, _)) => field(&[], &uuid(text)?.to_be_bytes(), out)?,
            (Self::Time, Cell::Text(text, _)) => {
                field(&[], &time_of_day(text.as_bytes())?.to_be_bytes(), out)?
            }
            (Self::Date, Cell::Text(text, _)) => {
                field(&[], &days(text.as_bytes())?.to_be_bytes(), out)?
            }
            (Self::Timestamp, Cell::Text(text, _)) => {
                field(&[], &micros(text)?.to_be_bytes(), out)?
            }
            (Self::TimestampTz, Cell::Text(text, _)) => {
                field(&[], &micros(text.strip_suffix('Z')?)?.to_be_bytes(), out)?
            }
            (Self::Text, Cell::Text(text, _)) => field(&[], text.as_bytes(), out)?,
            (Self::Text, _) => as_text(cell, |text| field(&[], text.as_bytes(), out))??,
            (Self::Jsonb, _) => as_text(cell, |text| field(&[1], text.as_bytes(), out))??,
            _ => return None,
        }
        Some(())
    }
}

/// Gives `None`, part way, if a cell has no binary form.
fn binary_row(row: Row<'_>, types: &[Binary], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(&i16::try_from(types.len()).ok()?.to_be_bytes());
    for (cell, column) in row.zip(types) {
        column.write(cell, out)?;
    }
    Some(())
}

#[inline(always)]
fn field(version: &[u8], value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let length = i32::try_from(version.len() + value.len()).ok()?;
    out.extend_from_slice(&length.to_be_bytes());
    out.extend_from_slice(version);
    out.extend_from_slice(value);
    Some(())
}

/// Rounds from the decimal form, as the server does, and leaves overflow and underflow to it.
fn narrow(value: f64) -> Option<f32> {
    let narrow: f32 = zmij::Buffer::new().format(value).parse().ok()?;
    (narrow.classify() == value.classify()).then_some(narrow)
}

/// Writes a number like `-1234.50`: the count of its digits to the base 10,000, the power of the first,
/// its sign, its decimals, and those digits. The server drops the zeros at either end.
fn numeric(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (sign, digits) = text.strip_prefix('-').map_or((0, text), |it| (0x4000, it));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() || digits.len() > 1000 {
        return None;
    }
    let (whole, fraction) = (whole.as_bytes().rchunks(4).rev(), fraction.as_bytes());
    let count = whole.len() + fraction.len().div_ceil(4);
    out.extend_from_slice(&(8 + 2 * count as i32).to_be_bytes());
    for word in [count, whole.len() - 1, sign, fraction.len()] {
        out.extend_from_slice(&(word as u16).to_be_bytes());
    }
    let fraction = fraction.chunks(4).map(|it| (it, 4 - it.len() as u32));
    for (digits, missing) in whole.map(|it| (it, 0)).chain(fraction) {
        out.extend_from_slice(&(number(digits)? as u16 * 10_u16.pow(missing)).to_be_bytes());
    }
    Some(())
}

/// Reads exactly the form with four hyphens.
fn uuid(text: &str) -> Option<u128> {
    let add = |uuid: u128, (at, byte): (usize, u8)| match at {
        8 | 13 | 18 | 23 => (byte == b'-').then_some(uuid),
        _ => Some(uuid << 4 | u128::from(char::from(byte).to_digit(16)?)),
    };
    (text.len() == 36).then(|| text.bytes().enumerate().try_fold(0, add))?
}

/// Reads exactly `2013-01-31`, which means the same under every `DateStyle`.
fn days(text: &[u8]) -> Option<i32> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else {
        return None;
    };
    let year = number(&[y1, y2, y3, y4]).filter(|&year| year > 0)?;
    let (month, day) = (number(&[m1, m2])?, number(&[d1, d2])?);
    let date = Date::new(year as i16, month as i8, day as i8).ok()?;
    let midnight = Offset::UTC.to_timestamp(date.into()).ok()?;
    Some((midnight.as_second() / 86_400 - EPOCH) as i32)
}

/// Reads exactly `2013-01-31T05:00:00`, with up to six decimals. Rounding, leap seconds and the
/// many other spellings are left to the server.
fn micros(text: &str) -> Option<i64> {
    let (date, time) = text.as_bytes().split_at_checked(10)?;
    let [b'T' | b' ', time @ ..] = time else {
        return None;
    };
    Some(i64::from(days(date)?) * 86_400_000_000 + time_of_day(time)?)
}

/// Reads what follows the date there, as microseconds.
fn time_of_day(time: &[u8]) -> Option<i64> {
    let &[h1, h2, b':', m1, m2, b':', s1, s2, ref rest @ ..] = time else {
        return None;
    };
    let fraction = match rest {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
            number(digits)? * 10_i64.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    let below = |limit, digits: [u8; 2]| number(&digits).filter(|&value| value < limit);
    let hours = below(24, [h1, h2])?;
    let seconds = (hours * 60 + below(60, [m1, m2])?) * 60 + below(60, [s1, s2])?;
    Some(seconds * 1_000_000 + fraction)
}

fn number(digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(0, |number, digit| {
        (digit.is_ascii_digit()).then(|| number * 10 + i64::from(digit - b'0'))
    })
}

//! Numbers with a decimal comma or with grouped thousands, and integers that are written as floats.

/// What may stand between thousands, besides the mark that is not the decimal one.
const GROUPING: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// The number with a decimal point and no grouping, if `text` is one with that decimal mark.
pub(super) fn respell_number(text: &str, has_decimal_comma: bool) -> Option<String> {
    let (mark, other) = match has_decimal_comma {
        true => (',', '.'),
        false => ('.', ','),
    };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let sign = &text[..text.len() - unsigned.len()];
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = match digits.split_once(mark) {
        Some((whole, fraction)) => (whole, Some(fraction)),
        None => (digits, None),
    };
    if !fraction.is_none_or(is_digits)
        || !(exponent.is_empty() || exponent[1..].parse::<i32>().is_ok())
    {
        return None;
    }
    let whole = match whole.chars().find(|character| !character.is_ascii_digit()) {
        None if !whole.is_empty() => whole.to_owned(),
        Some(between)
            if exponent.is_empty() && (between == other || GROUPING.contains(&between)) =>
        {
            ungroup(whole, between)?
        }
        _ => return None,
    };
    let point = fraction.map_or("", |_| ".");
    Some([sign, &whole, point, fraction.unwrap_or_default(), exponent].concat())
}

fn ungroup(whole: &str, between: char) -> Option<String> {
    let (first, rest) = whole.split_once(between)?;
    let is_thousands = |group: &str| group.len() == 3 && is_digits(group);
    let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
    (leads && rest.split(between).all(is_thousands)).then(|| whole.replace(between, ""))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The digits of a number written as in JSON, if it is exactly one integer.
pub(in crate::source) fn exact_integer(number: &str) -> Option<String> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let shift = i32::from(exponent.parse::<i16>().ok()?);
    let (sign, whole) = whole.split_at(whole.starts_with('-').into());
    let digits = [whole, fraction].concat();
    let point = usize::try_from(i32::try_from(whole.len()).ok()?.checked_add(shift)?).ok()?;
    let (kept, dropped) = digits.split_at_checked(point.min(digits.len()))?;
    let value: u128 = format!("0{kept}{}", "0".repeat(point - kept.len()))
        .parse()
        .ok()?;
    // Where floats skip integers, digits that were left out may not have been zeros.
    let is_exact =
        dropped.bytes().all(|digit| digit == b'0') && (point <= digits.len() || value < 1 << 53);
    is_exact.then(|| format!("{}{value}", if value == 0 { "" } else { sign }))
}

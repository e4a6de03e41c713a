//! Text with the escapes that Go writes.

pub(crate) fn write_string(json: &mut String, text: &str) {
    json.push('"');
    let (mut written, mut at) = (0, 0);
    let bytes = text.as_bytes();
    while let [byte, ..] = bytes[at..] {
        // 0xe2 begins the two line separators, among other characters.
        if matches!(byte, ..b' ' | b'"' | b'\\' | b'<' | b'>' | b'&' | 0xe2)
            && let Some(c) = text[at..].chars().next()
            && (c.is_ascii() || is_markup(c))
        {
            json.push_str(&text[written..at]);
            write_escape(json, c);
            written = at + c.len_utf8();
        }
        at += 1;
    }
    json.push_str(&text[written..]);
    json.push('"');
}

fn is_markup(c: char) -> bool {
    matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}')
}

fn write_escape(json: &mut String, c: char) {
    json.push('\\');
    match c {
        '"' | '\\' => json.push(c),
        '\u{8}' => json.push('b'),
        '\u{c}' => json.push('f'),
        '\n' => json.push('n'),
        '\r' => json.push('r'),
        '\t' => json.push('t'),
        _ => json.push_str(&format!("u{:04x}", u32::from(c))),
    }
}

/// Copies JSON text without its layout.
pub(super) fn write_compact(json: &mut String, text: &str) {
    let (mut quoted, mut escaped) = (false, false);
    for c in text.chars() {
        if is_markup(c) {
            write_escape(json, c);
        } else if quoted || !c.is_ascii_whitespace() {
            json.push(c);
        }
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
    }
}

//! Bytes that are not text, as a reject shows them.

/// Shows `bytes` without losing any: those that are not UTF-8 are written as `\xE9`.
pub(crate) fn escape_invalid(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    text
}

/// Fails if a reject's stored `content` may hold escapes, which would parse as other text than the
/// file had.
pub(crate) fn check_verbatim(content: &str) -> Result<(), String> {
    let escapes = content.split('\\').skip(1).any(|rest| {
        matches!(
            rest.as_bytes(),
            [b'0', ..] | [b'x', b'8' | b'9' | b'A'..=b'F', ..]
        )
    });
    if escapes {
        let reason = "the record may have had a NUL or bytes that are not UTF-8, which were stored \
                      as escapes; export the rejects, mend it there, and hand that file back";
        return Err(reason.to_owned());
    }
    Ok(())
}

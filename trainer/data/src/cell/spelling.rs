//! The differences in spelling that never matter, such as the spaces around a cell.

use unicode_normalization::UnicodeNormalization;

/// Without the spaces around it, and the marks that joining or ending DOS files leaves.
#[inline]
pub fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [] | [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{1a}'),
    }
}

/// `Sepal Length` and `sepal_length` are the same column.
pub fn plain_name(name: &str) -> String {
    let words =
        name.split(|c: char| c.is_whitespace() || c == '_' || c == '-').filter(|word| !word.is_empty());
    // Upper case, because `ß` becomes `SS` there and does not come back.
    words.collect::<Vec<_>>().join(" ").to_uppercase().nfc().collect()
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

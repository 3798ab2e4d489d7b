//! Text that is not UTF-8.

use encoding_rs::{EUC_KR, Encoding, GBK, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};

use super::*;

/// Each word in many rows, after a number that differs in each.
fn table(words: &str) -> String {
    let lines =
        words.split('|').cycle().take(300).zip(0..).map(|(word, row)| format!("{row}{word},{}\n", row % 2));
    format!("a,label\n{}", lines.collect::<String>())
}

fn saved(encoding: &'static Encoding, text: &str) -> Vec<u8> {
    encoding.encode(text).0.into()
}

fn assert_reads_as_utf8(encoding: &'static Encoding, text: &str) {
    let (schema, rows) = read(saved(encoding, text), "--sparse a");
    assert_eq!(schema.encoding, Some(encoding), "{}", text.lines().last().unwrap());
    assert_eq!(rows, read(text, "--sparse a").1);
}

#[test]
fn western_words_and_signs_are_windows_1252() {
    let words =
        "größe|ÄÖÜ|AÇÃO|Ærø|Ísafjörður|ÄÄNEKOSKI|créée|«oui»|“hi”|it’s|°C|°|£|££|£££|€€€|µg|µg/m³|½|±|••••";
    words.split('|').chain([words]).for_each(|words| assert_reads_as_utf8(WINDOWS_1252, &table(words)));
}

#[test]
fn other_scripts_are_recognised() {
    let cases = [
        (WINDOWS_1251, "Москва|Санкт-Петербург|Казань"),
        (SHIFT_JIS, "東京|大阪|さっぽろ"),
        (GBK, "北京|上海|广州"),
        (EUC_KR, "서울|부산|인천"),
    ];
    cases.into_iter().for_each(|(encoding, words)| assert_reads_as_utf8(encoding, &table(words)));
}

#[test]
fn legacy_lines_may_come_late_and_among_lines_of_utf8() {
    let start = format!("a,label\nZürich,1\n{}", format!("{},0\n", "x".repeat(999)).repeat(1200));
    for (encoding, end) in [(WINDOWS_1252, "Zürich,1\n"), (WINDOWS_1251, "Санкт-Петербург Москва,1\n")]
    {
        let joined = [start.as_bytes(), &saved(encoding, end)].concat();
        assert_eq!(read(joined, "").1, read(start.clone() + end, "").1);
    }
}

#[test]
fn new_data_is_read_in_the_encoding_of_the_training_data() {
    let text = table("Москва|Санкт-Петербург|Казань");
    let stored = serde_json::to_string(&read(saved(WINDOWS_1251, &text), "--sparse a").0).unwrap();
    let key_under = |stored: &str| {
        let schema = serde_json::from_str(stored).unwrap();
        read_as(&schema, saved(WINDOWS_1251, "a\nя\n"), "", false)[0].slots[0][0]
    };
    assert_eq!(key_under(&stored), key("a", "я"));

    let format_1 = stored.replace(r#","encoding":"windows-1251""#, "");
    let misread = WINDOWS_1252.decode(&saved(WINDOWS_1251, &text)).0.into_owned();
    let schema = serde_json::from_str(&format_1).unwrap();
    assert_eq!(read_as(&schema, saved(WINDOWS_1251, &text), "", true), read(misread, "--sparse a").1);
}

#[test]
fn utf16_that_is_cut_inside_a_character_is_refused() {
    let bytes: Vec<_> = "\u{feff}a,label\n1,no\n2,yes\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_refused(&bytes[..bytes.len() - 1], "", &["line 3", "truncated"]);
}

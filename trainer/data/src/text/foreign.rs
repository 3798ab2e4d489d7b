//! Formats that people may well bring, and that are of no use until another program converts them. They
//! are refused by name, as some would otherwise pass for a table or a slot format.

use anyhow::{Result, bail};

use crate::cell::spelling::{is_digits, trim};

/// Where a tar archive has its mark.
const TAR_OFFSET: usize = 257;
pub const MAGIC_BYTES: u64 = TAR_OFFSET as u64 + 8;
pub const PARQUET: &[u8] = b"PAR1\x15";
const MAGIC: [(&[u8], &str); 14] = [
    (b"PK\x03\x04", "a zip archive, such as an Excel workbook (xlsx) or NumPy's npz"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1", "an Excel workbook (xls)"),
    (b"\xfd7zXZ", "xz compression"),
    (b"\x28\xb5\x2f\xfd", "zstd compression"),
    (b"\x04\x22\x4d\x18", "lz4 compression"),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (b"ARROW1\0", "an Arrow or Feather file"),
    (b"Obj\x01", "an Avro file"),
    (b"\x93NUMPY", "a NumPy array (npy)"),
    (b"\x89HDF\r\n", "an HDF5 file"),
    (b"SQLite format 3\0", "an SQLite database"),
    (b"\x80\x04\x95", "a Python pickle"),
    (b"\x80\x05\x95", "a Python pickle"),
    (b"X\n\0\0\0", "an R object (rds)"),
];
const SAMPLE_LINES: usize = 100;

/// Judges a file by its first [`MAGIC_BYTES`].
pub fn refuse_binary(start: &[u8]) -> Result<()> {
    let kind = match start {
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Some("bzip2 compression (bz2)"),
        _ if matches!(start.get(TAR_OFFSET..), Some(b"ustar\x0000" | b"ustar  \0")) => Some("a tar archive"),
        _ => MAGIC.iter().find(|(magic, _)| start.starts_with(magic)).map(|&(_, kind)| kind),
    };
    if let Some(kind) = kind {
        bail!("expected plain or gzip data, found binary data ({kind}): unpack it, or save it as CSV");
    }
    Ok(())
}

/// Judges a text by its first lines.
pub fn refuse_text(text: &str) -> Result<()> {
    let lines: Vec<_> = text.lines().map(trim).filter(|line| !line.is_empty()).take(SAMPLE_LINES).collect();
    if let Some(kind) = kind_of(&lines) {
        bail!("this looks like {kind}, which is not read: save it as CSV, or say what it is with --format");
    }
    Ok(())
}

fn kind_of(lines: &[&str]) -> Option<&'static str> {
    let opening = |line: &str| line.chars().take(64).collect::<String>().to_lowercase();
    let first = opening(lines.first()?);
    let after_comments = lines.iter().find(|line| !line.starts_with('%')).map(|line| opening(line));
    let lines: Vec<_> = lines.iter().copied().filter(|line| !line.starts_with('#')).collect();
    let mostly =
        |test: fn(&str) -> bool| 10 * lines.iter().filter(|line| test(line)).count() > 9 * lines.len();
    // A header shows that the lines below it are a table's.
    let throughout = |test: fn(&str) -> bool| lines.first().is_some_and(|line| test(line)) && mostly(test);
    let is_rule =
        |line: &&str| line.contains('|') && line.contains('-') && line.chars().all(|c| "|-:+ ".contains(c));
    Some(match first.as_str() {
        _ if first.starts_with("%%matrixmarket") => "a Matrix Market file",
        _ if first.starts_with("version https://git-lfs") => "a Git LFS pointer in place of the file",
        _ if after_comments.is_some_and(|line| line.starts_with("@relation")) => "ARFF",
        _ if ["<?xml", "<!doctype", "<html", "<table"].iter().any(|tag| first.starts_with(tag)) => {
            "XML or HTML"
        }
        _ if throughout(is_json_line) => "JSON lines (JSONL)",
        "[" | "{" => "JSON",
        _ if ["{\"", "[{", "[["].iter().any(|start| first.starts_with(start)) => "JSON",
        _ if throughout(|line| line.split_whitespace().any(|word| word.starts_with("__label__"))) => {
            "fastText's format"
        }
        _ if lines.iter().take(5).any(is_rule) => "a Markdown table",
        _ if throughout(is_libffm) => "libffm's format (field:feature:value)",
        _ if throughout(is_vowpal_wabbit) => "Vowpal Wabbit's format",
        _ if mostly(has_indexed_values) && lines.iter().any(|line| has_several_labels(line)) => {
            "LIBSVM with several labels a row"
        }
        _ => return None,
    })
}

fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok()
}

fn is_json_line(line: &str) -> bool {
    line.starts_with('{') && line.ends_with('}')
        || line.starts_with('[') && serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok()
}

fn is_libffm(line: &str) -> bool {
    let is_triple =
        |field: &&str| matches!(field.split(':').collect::<Vec<_>>()[..], [_, _, value] if is_number(value));
    let is_clock_time = |field: &&str| field.split(':').skip(1).all(|part| part.len() == 2);
    let fields: Vec<_> = line.split_whitespace().skip_while(|field| is_number(field)).collect();
    fields.iter().all(|field| is_triple(field) && !field.contains([',', ';', '|']))
        && !fields.iter().all(is_clock_time)
}

/// A label and perhaps a weight and a tag, then bars that each open a namespace of features.
fn is_vowpal_wabbit(line: &str) -> bool {
    let Some((label, rest)) = line.split_once('|') else { return false };
    let starts_well = label
        .split([' ', ':'])
        .next()
        .is_none_or(|word| word.is_empty() || word.starts_with('\'') || is_number(word));
    let is_pair =
        |word: &str| word.split_once(':').is_some_and(|(name, value)| !is_digits(name) && is_number(value));
    let is_bar_apart = label.is_empty() || label.contains(' ');
    // A table has the same spacing on both sides of a bar.
    let has_namespace =
        is_bar_apart && !rest.starts_with([' ', '|']) && rest.split('|').all(|part| part.contains(' '));
    let has_features = is_bar_apart && !rest.contains('|') && rest.split_whitespace().count() > 1;
    starts_well
        && !line.contains(['\t', ';'])
        && !label.contains(',')
        && (has_namespace || has_features || rest.contains(' ') && rest.split([' ', '|']).any(is_pair))
}

fn has_indexed_values(line: &str) -> bool {
    let is_pair = |field: &str| {
        field.split_once(':').is_some_and(|(index, value)| is_digits(index) && is_number(value))
    };
    line.split_whitespace().skip(1).all(is_pair)
}

fn has_several_labels(line: &str) -> bool {
    line.split_once(' ').is_some_and(|(labels, pairs)| {
        labels.contains(',') && labels.split(',').all(is_digits) && pairs.contains(':')
    })
}

//! The scores, the importances and the report's page, against figures that are worked out from `predict` and `eval`.

#[path = "../common/mod.rs"]
mod common;
mod importances;
mod numbers;
mod page;
mod wording;

use std::ops::Range;

/// A number from 0 to 1 that depends on nothing else.
fn draw(row: u64, column: u64) -> f64 {
    (xxhash_rust::xxh3::xxh3_64_with_seed(&row.to_le_bytes(), column) % 1000) as f64 / 1000.0
}

/// A CSV file with this header, and a `line` for each row.
fn table(header: &str, rows: Range<u64>, line: impl Fn(u64) -> String) -> String {
    format!("{header}\n{}", String::from_iter(rows.map(|row| line(row) + "\n")))
}

/// The lines of a CSV file below its header, cell by cell.
fn cells(file: &str) -> Vec<Vec<&str>> {
    file.lines().skip(1).map(|line| line.split(',').collect()).collect()
}

/// `strong` says much of whether the label is `yes`, `kind` a little, and `noise` nothing.
fn customers(rows: Range<u64>) -> String {
    table("strong,kind,noise,w,label", rows, |row| {
        let [strong, kind, noise, weight, luck] = [0, 1, 2, 3, 4].map(|column| draw(row, column));
        let (kind, weight) = ((3.0 * kind) as usize, (4.0 * weight) as usize);
        let label = if strong + 0.1 * kind as f64 + 0.6 * luck > 1.0 { "yes" } else { "no" };
        format!("{strong},{},{noise},{weight},{label}", ["a", "b", "c"][kind])
    })
}

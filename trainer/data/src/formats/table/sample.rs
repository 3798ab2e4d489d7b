//! Rows drawn from all over a table, by which its columns are judged.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use anyhow::{Context, Result};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::file::Table;
use crate::cell::number::is_missing;
use crate::limits;

/// Rows are drawn from this much text, shared among a folder's files.
const SEARCHED_BYTES: usize = 32 << 20;
const MOST_FILES: usize = 32;
const CELLS: usize = 1 << 20;
const FEWEST_ROWS: usize = 1000;
const MOST_ROWS: usize = 50_000;
/// A column with fewer values than this in the sample is searched for more.
const FEWEST_VALUES: usize = 50;

pub struct Sample {
    /// Each row's number among all, and its cells, in file order. A NUL, which no text has, ends each cell.
    rows: Vec<(usize, String)>,
    /// Whether these are all the rows that there are.
    pub has_all: bool,
}

impl Sample {
    /// Draws from `first`, and from others of `tables` that have its columns. Data that is sorted by the
    /// column `label` is read on until a second label has had as many rows as the first.
    /// Of a frame, only the `columns` are read.
    pub fn draw(
        first: &Table,
        tables: &[Arc<Table>],
        label: Option<usize>,
        columns: &[usize],
    ) -> Result<Self> {
        let width = first.layout.names.len();
        let alike: Vec<_> = tables.iter().filter(|table| table.layout.names == first.layout.names).collect();
        let chosen: Vec<_> = alike.iter().step_by(alike.len().div_ceil(MOST_FILES)).collect();
        let size = (CELLS / width).clamp(FEWEST_ROWS, MOST_ROWS);
        let (mut rows, mut seen, mut covers_all) = (Vec::new(), 0, chosen.len() == tables.len());
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let (mut first_label, mut has_second_label) = (None::<String>, false);
        for table in &chosen {
            let (mut bytes, mut length, mut most_bytes) = (0, 0, SEARCHED_BYTES / chosen.len());
            let stopped = table.search(columns, |row| {
                // A frame's row is taken to be as long as the last that was drawn.
                length = row.text_bytes().unwrap_or(length);
                let place = if seen < size { seen } else { random.random_range(0..=seen) };
                if place < size {
                    let mut text = String::with_capacity(length);
                    for cell in (0..width).map(|column| row.text(column)) {
                        let cell = &cell[..cell.floor_char_boundary(limits::FIELD_BYTES)];
                        text.extend(cell.split('\0').chain(["\0"]));
                    }
                    length = text.len();
                    rows.resize(rows.len().max(place + 1), Default::default());
                    rows[place] = (seen, text);
                }
                (seen, bytes) = (seen + 1, bytes + length);
                if let Some(label) = label.filter(|_| !has_second_label) {
                    has_second_label =
                        *first_label.get_or_insert_with(|| row.text(label).into()) != row.text(label);
                    most_bytes = most_bytes.max(2 * bytes);
                }
                if bytes > most_bytes { Break(()) } else { Continue(()) }
            });
            covers_all &= stopped.with_context(|| table.name())?.is_none();
        }
        rows.sort_unstable();
        Ok(Self { has_all: covers_all && seen <= size, rows })
    }

    /// Each row's number among all, from 0.
    pub fn row_numbers(&self) -> impl Iterator<Item = usize> {
        self.rows.iter().map(|row| row.0)
    }

    /// Whether each row is the first with all its cells.
    pub fn originals(&self) -> Vec<bool> {
        let mut seen = rustc_hash::FxHashSet::default();
        self.rows.iter().map(|row| seen.insert(&row.1)).collect()
    }

    /// The cells of each column in turn, without end.
    pub fn columns(&self) -> impl Iterator<Item = Vec<&str>> {
        let mut rows: Vec<_> = self.rows.iter().map(|row| row.1.split('\0')).collect();
        std::iter::repeat_with(move || {
            rows.iter_mut().map(|cells| cells.next().unwrap_or_default()).collect()
        })
    }

    /// For each of `columns` that has too few values here, its first values in `table`, however late they
    /// come. The lists of the others are empty.
    pub fn rare_values(&self, table: &Table, columns: &[bool]) -> Result<Vec<Vec<String>>> {
        let mut values = vec![Vec::new(); columns.len()];
        if self.has_all {
            return Ok(values);
        }
        let is_rare =
            |cells: &[&str]| cells.iter().filter(|cell| !is_missing(cell)).nth(FEWEST_VALUES).is_none();
        let rare =
            (0..columns.len()).zip(self.columns()).filter(|(at, cells)| columns[*at] && is_rare(cells));
        let mut open: Vec<_> = rare.map(|(column, _)| column).collect();
        table.search(&open.clone(), |row| {
            open.retain(|&column| {
                values[column]
                    .extend(Some(row.text(column)).filter(|cell| !is_missing(cell)).map(String::from));
                values[column].len() < FEWEST_VALUES
            });
            if open.is_empty() { Break(()) } else { Continue(()) }
        })?;
        Ok(values)
    }
}

//! Tables: CSV, TSV and the like, as people save them.

mod body;
mod columns;
mod layout;
mod number;
mod text;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use columns::Columns;
pub use number::DecimalMark;
pub use text::Separator;

use super::options::{ColumnOptions, DialectOptions};
use super::{RawRows, files};
use crate::console::{counted, note, quoted};
use body::Table;

/// Reads training data, choosing the columns from the first file's header.
pub fn read_choosing(
    path: &Path,
    files: &[PathBuf],
    dialect: &DialectOptions,
    roles: &ColumnOptions,
    wanted: super::Wanted,
) -> Result<(Columns, RawRows)> {
    let mut tables = open_all(files, dialect);
    let Some(first) = tables.next().transpose()? else { bail!("{}: found no rows of data", path.display()) };
    let columns = Columns::choose(&first.layout, roles, |column| {
        wanted != super::Wanted::Dense && !first.has_numbers(column)
    })
    .with_context(|| first.name.clone())?;
    let rows = read_tables(path, std::iter::once(Ok(first)).chain(tables), &columns, true)?;
    if let (Some(column), None) = (columns.weight, &rows.weights) {
        bail!("{}: expected a column {}", path.display(), quoted(&columns.names[column]));
    }
    Ok((columns, rows))
}

/// Reads data that has the given columns, in any order and among any others.
pub fn read_matching(
    path: &Path,
    files: &[PathBuf],
    dialect: &DialectOptions,
    columns: &Columns,
    labelled: bool,
) -> Result<RawRows> {
    let rows = read_tables(path, open_all(files, dialect), columns, labelled)?;
    if let (true, Some(column), None) = (labelled, columns.weight, &rows.weights) {
        let name = quoted(&columns.names[column]);
        note(format_args!("{}: there is no column {name}, so every row has weight 1", path.display()));
    }
    Ok(rows)
}

fn read_tables(
    path: &Path,
    tables: impl Iterator<Item = Result<Table>>,
    columns: &Columns,
    labelled: bool,
) -> Result<RawRows> {
    let mut rows = RawRows::new(path.display().to_string(), columns.features.len());
    for (index, table) in tables.enumerate() {
        let table = table?;
        let positions = columns.locate(&table.layout, labelled).with_context(|| table.name.clone())?;
        if index == 0 {
            rows.weights = positions.weight.map(|_| Vec::new());
        }
        ensure!(
            rows.weights.is_some() == positions.weight.is_some(),
            "{}: expected the weight column in every file of the folder, or in none",
            table.name
        );
        table.append_to(&mut rows, &positions).with_context(|| table.name.clone())?;
    }
    ensure!(rows.features.len() + rows.key_ends.len() > 0, "{}: found no rows of data", path.display());
    Ok(rows)
}

/// Opens one file at a time, and passes over empty ones.
fn open_all(files: &[PathBuf], dialect: &DialectOptions) -> impl Iterator<Item = Result<Table>> {
    files.iter().filter_map(|file| open(file, dialect).transpose())
}

fn open(file: &Path, dialect: &DialectOptions) -> Result<Option<Table>> {
    let name = file.display().to_string();
    let mut text = text::decode(files::read(file)?).with_context(|| name.clone())?;
    let Some(layout) = layout::detect(&mut text, dialect).with_context(|| name.clone())? else {
        note(format_args!("{name}: the file is empty"));
        return Ok(None);
    };
    if layout.skipped_rows > 0 {
        note(format_args!("{name}: skipped {} above the table", counted(layout.skipped_rows, "line")));
    }
    if !layout.has_header && dialect.header.is_none() {
        note(format_args!("{name}: found no header, so columns go by position"));
    }
    Ok(Some(Table { name, text, layout, decimal: dialect.decimal }))
}

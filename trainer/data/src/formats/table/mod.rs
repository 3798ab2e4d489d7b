//! Tables: CSV, TSV and the like, as people save them.
//!
//! A file's first rows give its `layout`. For training data, a `sample` of the rows then decides the `kinds`
//! of the columns. Each file's `positions` say where it keeps those columns, and `body` reads them.

mod body;
mod contents;
mod criteo;
pub mod dialect;
mod file;
mod kinds;
mod layout;
mod positions;
mod sample;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::{counted, note, quoted};

use super::Located;
use crate::cell::number::DecimalMark;
use crate::columns::binding::{self, Signature};
use crate::columns::header::Header;
use crate::columns::names::{is_surely_label, may_be_label};
use crate::columns::roles::{Columns, Role, Roles};
use crate::options::{ColumnOptions, Format, Wanted};
use crate::rows::labels::Labels;
use crate::rows::reader::Reader;
use crate::text::blocks::TextFile;
use body::TableParser;
pub use criteo::recognises as is_criteo;
use dialect::Dialect;
use file::Table;
use layout::Hints;
use positions::Positions;

/// A folder's files are mostly alike, and so are the notes on them.
const NOTES_SHOWN: usize = 4;

/// The files of a path that have rows, with their layouts. There is at least one.
pub struct Tables {
    name: String,
    tables: Vec<Table>,
    decimal: Option<DecimalMark>,
}

impl Tables {
    /// `known` are the model's columns, if there is a model yet.
    pub fn open(data: &Located, known: Option<&Columns>, dialect: &Dialect, labelled: bool) -> Result<Self> {
        let Located { name, files, format, options } = data;
        let (mut tables, mut notes) = (Vec::<Table>::new(), Vec::new());
        for file in files {
            let (names, had_header) = match (known, tables.first()) {
                (Some(columns), _) => (&columns.names[..], Some(columns.has_header)),
                (_, Some(first)) => (&first.layout.names[..], Some(first.layout.has_header)),
                _ => (&[][..], None),
            };
            let hints = Hints { options: &options.dialect, dialect, names, had_header };
            let layout = file.head().and_then(|head| match format {
                Format::Criteo => criteo::layout(&head, options.dialect.separator.as_ref(), labelled),
                _ => layout::detect(&head, &hints),
            });
            let mut remark = |text: &str| notes.push(format!("{}: {text}", file.name()));
            let Some(layout) = layout.with_context(|| file.name())? else {
                remark("the file is empty");
                continue;
            };
            if layout.skipped_rows > 0 {
                remark(&format!("skipped {} above the table", counted(layout.skipped_rows, "line")));
            }
            let is_news = tables.last().is_none_or(|table| table.layout.has_header);
            if !layout.has_header && options.dialect.header.is_none() && is_news {
                remark("found no header, so columns go by position");
            }
            let file = TextFile { separator: Some(layout.separator.clone()), ..file.clone() };
            tables.push(Table { file, layout });
        }
        notes.iter().take(NOTES_SHOWN).for_each(note);
        if notes.len() > NOTES_SHOWN {
            note(format_args!("{name}: and {}", counted(notes.len() - NOTES_SHOWN, "more such note")));
        }
        ensure!(!tables.is_empty(), "{name}: found no rows of data");
        Ok(Self { name: name.clone(), tables, decimal: options.dialect.decimal })
    }

    /// The number of columns in the first file.
    pub fn width(&self) -> usize {
        self.tables[0].layout.names.len()
    }

    /// Gives each column of the first file with rows its part.
    pub fn choose_columns(
        &self,
        options: &ColumnOptions,
        dialect: &mut Dialect,
        wanted: Wanted,
        model: Signature,
    ) -> Result<Columns> {
        let table = self.tables.iter().find(|table| table.has_rows());
        let table = table.with_context(|| format!("{}: found no rows of data", self.name))?;
        let (layout, names) = (&table.layout, &table.layout.names);
        let mut choose = || {
            let header = Header::of_table(names);
            let default_label = || model.default_label(&header, || default_label(&header, options));
            let mut roles = Roles::claim(&header, options, default_label, wanted)?;
            for column in roles.unlisted() {
                // pandas and R write row numbers in a column with no name.
                if names[column].is_empty() || names[column].starts_with("Unnamed: 0") {
                    note(format_args!("Column {} has no name and is left out; --dense keeps it", column + 1));
                    roles.set(column, Role::Ignored);
                }
            }
            binding::bind(&mut roles, model, |_| 1)?;
            let wanted = roles.wanted;
            let sparse = match layout.is_criteo {
                true => roles.unlisted().into_iter().filter(|&at| criteo::holds_ids(layout, at)).collect(),
                false => kinds::choose(table, &self.tables, &mut roles, dialect, wanted)?,
            };
            let columns = roles.finish(&sparse, layout.has_header)?;
            dialect.pad_alike(&columns);
            let dense_names: Vec<_> = columns.features.iter().map(|&at| names[at].clone()).collect();
            binding::check_sizes(&columns, &dense_names).map(|()| columns)
        };
        choose().with_context(|| table.file.name())
    }

    /// The position in `columns` of this data's column `text`, which is added if it is new.
    pub fn adopt_column(&self, columns: &mut Columns, text: &str) -> Result<usize> {
        let layout = &self.tables[0].layout;
        if !(layout.has_header && columns.has_header) {
            return Header::of_table(if layout.has_header { &layout.names } else { &columns.names })
                .column(text);
        }
        let name = &layout.names[Header::of_table(&layout.names).column(text)?];
        let known = Header::of_table(&columns.names).find(name)?;
        Ok(known.unwrap_or_else(|| columns.add(name)))
    }

    /// Prepares to read the given columns, which files may have in any order and among any others.
    pub fn into_reader(self, columns: &Columns, dialect: &Dialect, labels: Labels) -> Result<Reader> {
        let mut reader = Reader::new(&self.name, columns.features.len(), columns.sparse.len());
        let labelled = labels != Labels::Unread;
        for table in self.tables {
            let name = table.file.name();
            let positions =
                Positions::find(columns, dialect, &table.layout, labelled).with_context(|| name.clone())?;
            ensure!(
                reader.parsers.is_empty() || reader.has_weights == positions.weight.is_some(),
                "{name}: expected the weight column in every file of the folder, or in none"
            );
            reader.has_weights = positions.weight.is_some();
            let parser = TableParser {
                table,
                positions,
                labels,
                dialect: dialect.clone(),
                decimal: self.decimal.map_or_else(OnceLock::new, |mark| Some(mark).into()),
                last_row_line: OnceLock::new(),
            };
            reader.parsers.push(Arc::new(parser));
        }
        if let (true, Some(column), false) = (labelled, columns.weight, reader.has_weights) {
            let name = quoted(&columns.names[column]);
            note(format_args!("{}: there is no column {name}, so every row has weight 1", reader.name));
        }
        Ok(reader)
    }
}

/// The column `label`, else the last, unless another has a better claim.
fn default_label(header: &Header, options: &ColumnOptions) -> Result<usize> {
    if let Some(label) = header.find("label")? {
        return Ok(label);
    }
    let (names, last) = (header.names, header.names.len() - 1);
    let lists = [&options.dense[..], &options.sparse, &options.ignore, options.weight.as_slice()];
    // A fault in a list comes up again when the columns get their parts.
    let claimed = header.columns(&lists.concat()).unwrap_or_default();
    let rival = (0..last).find(|column| is_surely_label(&names[*column]) && !claimed.contains(column));
    if let Some(rival) = rival.filter(|_| !may_be_label(&names[last])) {
        let (rival, last) = (quoted(&names[rival]), quoted(&names[last]));
        bail!("cannot tell whether the label is {rival} or the last column, {last}: name it with --label");
    }
    Ok(last)
}

//! Tables: CSV, TSV and the like, as people save them, and frames, whose columns have types.
//!
//! A text file's first rows give its `layout`. For training data, a `sample` of the rows then decides the `kinds`
//! of the columns. Each file's `positions` say where it keeps those columns, and `cells` reads them from each
//! `record`, whichever kind of table it is from.

mod amounts;
mod body;
mod cells;
mod contents;
mod criteo;
pub mod dialect;
mod file;
mod judge;
pub mod kept;
mod kinds;
mod layout;
mod meanings;
mod parsers;
mod positions;
mod record;
mod sample;
mod verdicts;

use std::ops::ControlFlow::Break;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Error, Result, bail, ensure};
use oarlock_messages::{counted, note, quoted};

use super::Located;
use crate::cell::dates::Temporal;
use crate::cell::keys::KeyRule;
use crate::cell::value::Value;
use crate::columns::binding::{self, Signature};
use crate::columns::header::Header;
use crate::columns::names::{is_surely_label, may_be_label};
use crate::columns::roles::{Columns, Role, Roles};
use crate::options::{ColumnOptions, Format, ReadOptions, Wanted};
use crate::rows::labels::Labels;
use crate::rows::reader::Reader;
use crate::text::blocks::TextFile;
use amounts::Amounts;
use body::Lines;
use cells::Cells;
pub use criteo::recognises as is_criteo;
use dialect::Dialect;
use file::{Body, Table};
use kept::KeptColumns;
use layout::Hints;
use parsers::{FrameDecoder, TextParser};
use positions::Positions;

/// A folder's files are mostly alike, and so are the notes on them.
const NOTES_SHOWN: usize = 4;

/// The files of a path that have rows, with their layouts. There is at least one.
pub struct Tables {
    name: String,
    tables: Vec<Arc<Table>>,
    options: ReadOptions,
}

impl Tables {
    /// `known` are the model's columns, if there is a model yet.
    pub fn open(data: &Located, known: Option<&Columns>, dialect: &Dialect, labelled: bool) -> Result<Self> {
        let Located { name, files, frames, format, options } = data;
        let mut tables: Vec<_> = frames.iter().map(|frame| Arc::new(Table::of_frame(frame))).collect();
        // Writers leave files with no rows, and not always with the others' columns.
        if tables.iter().any(|table| table.has_rows()) {
            tables.retain(|table| table.has_rows());
        }
        let mut notes = Vec::new();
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
            tables.push(Arc::new(Table { body: Body::Text(file), layout }));
        }
        notes.iter().take(NOTES_SHOWN).for_each(note);
        if notes.len() > NOTES_SHOWN {
            note(format_args!("{name}: and {}", counted(notes.len() - NOTES_SHOWN, "more such note")));
        }
        ensure!(!tables.is_empty(), "{name}: found no rows of data");
        Ok(Self { name: name.clone(), tables, options: (*options).clone() })
    }

    /// The number of columns in the first file.
    pub fn width(&self) -> usize {
        self.tables[0].layout.names.len()
    }

    /// About the length of all their text.
    pub fn bytes(&self) -> u64 {
        self.tables.iter().fold(0, |sum, table| sum.saturating_add(table.bytes()))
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
            // An input of the model may still take one of these by its name.
            let is_index = |&column: &usize| {
                let is_read = model.inputs.iter().any(|input| input.name == names[column]);
                table.frame().is_some_and(|frame| frame.fields[column].is_index) && !is_read
            };
            let indices: Vec<_> = roles.unlisted().into_iter().filter(is_index).collect();
            roles.leave_out(&indices, "pandas made them of its index (--dense or --sparse keeps them)");
            for column in roles.unlisted() {
                // pandas and R write row numbers in a column with no name.
                if names[column].is_empty() || names[column].starts_with("Unnamed: 0") {
                    note(format_args!("Column {} has no name and is left out; --dense keeps it", column + 1));
                    roles.set(column, Role::Ignored);
                }
            }
            binding::bind(&mut roles, model, |column| values_in(table, column))?;
            let date_order = self.options.dialect.date_order;
            let sparse = match layout.is_criteo {
                true => roles.unlisted().into_iter().filter(|&at| criteo::holds_ids(layout, at)).collect(),
                false => kinds::choose(table, &self.tables, &mut roles, dialect, date_order)?,
            };
            let columns = roles.finish(&sparse, layout.has_header)?;
            dialect.pad_alike(&columns);
            let dense_names: Vec<_> = columns.features.iter().map(|&at| names[at].clone()).collect();
            binding::check_sizes(&columns, &dense_names).map(|()| columns)
        };
        // An error in reading a file has that file's name already.
        let is_named = |error: &Error| self.tables.iter().any(|table| error.to_string() == table.name());
        choose().map_err(|error| if is_named(&error) { error } else { error.context(table.name()) })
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
    pub fn reader(&self, columns: &Columns, dialect: &Dialect, labels: Labels) -> Result<Reader> {
        let mut reader = Reader::new(&self.name, columns.features.len(), columns.sparse.len());
        let (labelled, mut frames) = (labels != Labels::Unread, Vec::new());
        let all = self.positions(columns, dialect, labelled)?;
        let shared = Arc::new(dialect.clone());
        reader.has_weights = all[0].weight.is_some();
        reader.is_needed_whole = dialect.gives_texts;
        for (table, positions) in self.tables.iter().zip(all) {
            ensure!(
                reader.has_weights == positions.weight.is_some(),
                "{}: expected the weight column in every file of the folder, or in none",
                table.name()
            );
            let amounts = Amounts {
                table: table.clone(),
                decimal: self.options.dialect.decimal.map_or_else(OnceLock::new, |mark| Some(mark).into()),
                columns: positions.amounts(),
                usual_decimal: dialect.decimal,
            };
            let cells = Cells { amounts, positions, labels, dialect: shared.clone() };
            match &table.body {
                Body::Text(file) => {
                    let lines = lines(table, columns, dialect, labelled);
                    reader.parsers.push(Arc::new(TextParser { file: file.clone(), lines, cells }));
                }
                Body::Frame(frame) => frames.push((frame.clone(), Arc::new(cells))),
            }
        }
        if !frames.is_empty() {
            reader.decoder = Some(Arc::new(FrameDecoder(frames)));
        }
        if let (true, Some(column), false) = (labelled, columns.weight, reader.has_weights) {
            let name = quoted(&columns.names[column]);
            note(format_args!("{}: there is no column {name}, so every row has weight 1", reader.name));
        }
        Ok(reader)
    }

    /// Each file's positions, with the order of day and month that all the files show.
    fn positions(&self, columns: &Columns, dialect: &Dialect, labelled: bool) -> Result<Vec<Positions>> {
        let (separator, order) = (self.options.list_separator.as_ref(), self.options.dialect.date_order);
        let find = |table: &Arc<Table>| {
            Positions::find(columns, dialect, &table.layout, labelled, separator)
                .with_context(|| table.name())
        };
        let mut all = self.tables.iter().map(find).collect::<Result<Vec<_>>>()?;
        for &(trained, _) in dialect.temporal.iter().filter(|entry| entry.1 == Temporal::Date) {
            let found = all
                .iter_mut()
                .zip(&self.tables)
                .filter_map(|(it, table)| Some((&**table, it.reading(trained)?)));
            let found: Vec<_> = found.collect();
            let evidence =
                meanings::find_order(found.iter().map(|(table, reading)| (*table, reading.column)))?;
            for dates in found.into_iter().filter_map(|(_, reading)| reading.dates.as_mut()) {
                dates.spelling = dates.spelling.settled(&evidence, order);
            }
        }
        Ok(all)
    }

    /// The columns of `--keep`, for the rows that a model with these columns predicts on.
    pub fn keep(
        &self,
        columns: &Columns,
        dialect: &Dialect,
        lists: &[String],
        keeps_types: bool,
    ) -> Result<KeptColumns> {
        let layout = &self.tables[0].layout;
        let has_trained_names = !layout.has_header && layout.names.len() == columns.names.len();
        let names = if has_trained_names { &columns.names } else { &layout.names };
        let files = self.tables.iter().map(|table| lines(table, columns, dialect, false)).collect();
        kept::open(files, names, lists, keeps_types).with_context(|| format!("{}: --keep", self.name))
    }
}

fn lines(table: &Arc<Table>, columns: &Columns, dialect: &Dialect, labelled: bool) -> Lines {
    let texts = columns.sparse.iter().filter(|&&column| !dialect.is_unread(column)).count();
    Lines {
        table: table.clone(),
        keeps_empty_rows: !labelled,
        is_lone_text: table.layout.names.len() == 1 && texts == 1,
        is_strict: dialect.keys == KeyRule::Value,
        last_row_line: OnceLock::new(),
        totals_line: OnceLock::new(),
    }
}

/// How many values a column has in its first row.
fn values_in(table: &Table, column: usize) -> usize {
    let count = |value: Value| if let Value::List(values) = value { values.len() } else { 1 };
    let first = || table.search(&[column], |row| Break(count(row.value(column)))).ok()?;
    if table.column_type(column).is_single() { 1 } else { first().unwrap_or(1) }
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

//! The slot formats: `multislot`, `slot:id` and `id:slot`, in which an id is its own key, and LIBSVM's.
//!
//! `line` is their grammar, and `guess` tells them apart. A `census` of the training data finds its slots,
//! and `parser` then reads the rows.

mod census;
mod counting;
mod guess;
mod libsvm;
mod line;
mod parser;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_messages::{ensure_usage, listed, note, quoted};
use serde::{Deserialize, Serialize};

use super::Located;
use crate::columns::binding::{self, Signature};
use crate::columns::header::{Header, numbered_range, split_number};
use crate::columns::inputs::NamedInput;
use crate::columns::names::{Meaning, may_be_label, meaning};
use crate::columns::roles::{Columns, Role, Roles};
use crate::limits;
use crate::options::{ColumnOptions, Format, ReadOptions, Wanted};
use crate::rows::labels::Labels;
use crate::rows::reader::Reader;
use crate::text::blocks::TextFile;
use census::{Census, Contents};
pub use guess::guess;
pub use libsvm::recognises as is_libsvm;
use line::Slot;
use parser::SlotParser;

/// The training data's slots.
#[derive(Clone, Serialize, Deserialize)]
pub struct Slots {
    pub format: Format,
    /// For `multislot`, the names are in the lines' order.
    pub columns: Columns,
    /// The number of values in each dense slot.
    widths: Vec<usize>,
    pub padding_id: Option<u64>,
}

impl Slots {
    /// Finds the slots of training data, and gives each its part.
    pub fn choose(data: &Located, options: &ColumnOptions, wanted: Wanted, model: Signature) -> Result<Self> {
        let &Located { ref name, ref files, format, options: read, .. } = data;
        if format == Format::Libsvm {
            return libsvm::choose(data, options, wanted, model)?.checked(name);
        }
        let declared = declared_names(read)?;
        let census = Census::take(files, format, read.peers.as_deref())?;
        ensure!(!census.slots.is_empty(), "{name}: found no rows of data");
        let (names, contents) = match format {
            Format::Multislot => {
                let names = match &declared {
                    Some(names) => names.clone(),
                    None => (1..=slot_count(files)?.unwrap_or(1)).map(|number| number.to_string()).collect(),
                };
                let contents = |(name, number): (&String, usize)| {
                    let mut contents = census.get(&number.to_string());
                    contents.name.clone_from(name);
                    contents
                };
                let contents = names.iter().zip(1..).map(contents).collect();
                (names, contents)
            }
            _ => {
                let found = census.slots.iter().map(|slot| &slot.name);
                let mut names: Vec<_> = found.chain(declared.iter().flatten()).cloned().collect();
                names.sort_by(|a, b| (split_number(a), a).cmp(&(split_number(b), b)));
                names.dedup();
                let contents: Vec<_> = names.iter().map(|name| census.get(name)).collect();
                (names, contents)
            }
        };
        let header = Header::of_slots(&names);
        let position = |slot: &Contents| names.iter().position(|name| *name == slot.name);
        let in_line_order = match format {
            Format::Multislot => (0..names.len()).collect(),
            _ => census.slots.iter().filter_map(position).collect::<Vec<_>>(),
        };
        let choose = || {
            let default_label =
                || model.default_label(&header, || default_label(&header, &contents, &in_line_order));
            let mut roles = Roles::claim(&header, options, default_label, wanted)?;
            binding::bind(&mut roles, model, |slot| contents[slot].width.max(1))?;
            let is_declared =
                |slot: &usize| declared.as_ref().is_none_or(|declared| declared.contains(&names[*slot]));
            let is_wanted =
                |slot: &usize| is_declared(slot) && (declared.is_some() || names[*slot] != "show");
            let (used, unused): (Vec<_>, Vec<_>) = roles.unlisted().into_iter().partition(is_wanted);
            let (dense, sparse): (Vec<_>, Vec<_>) =
                used.into_iter().partition(|&slot| contents[slot].is_dense());
            unused.iter().for_each(|&slot| roles.set(slot, Role::Ignored));
            for (slots, verdict) in [(unused, "Slots left out"), (dense, "Dense, as they hold amounts")] {
                if !slots.is_empty() {
                    note(format_args!("{verdict}: {}", listed(slots.iter().map(|&slot| &names[slot]))));
                }
            }
            roles.finish(&sparse, true)
        };
        let columns = choose().with_context(|| name.to_owned())?;
        let widths = columns.features.iter().map(|&slot| contents[slot].width.max(1)).collect();
        Self { format, columns, widths, padding_id: read.padding_id }.checked(name)
    }

    fn checked(self, name: &str) -> Result<Self> {
        ensure!(
            self.is_consistent(),
            "{name}: past the limit of {} values in a dense slot, or of {} in all of them",
            limits::VALUES_PER_SLOT,
            limits::COLUMNS
        );
        binding::check_sizes(&self.columns, &self.dense_names()).with_context(|| name.to_owned())?;
        Ok(self)
    }

    /// See [`Columns::keep_inputs`].
    pub fn keep_inputs(&mut self, inputs: &[NamedInput]) {
        self.columns.keep_inputs(inputs);
        self.widths.truncate(self.columns.features.len());
    }

    /// Features per row.
    pub fn width(&self) -> usize {
        self.widths.iter().fold(0, |sum, &width| sum.saturating_add(width))
    }

    pub fn is_consistent(&self) -> bool {
        self.format.has_slots()
            && self.widths.len() == self.columns.features.len()
            && self.widths.iter().all(|width| (1..=limits::VALUES_PER_SLOT).contains(width))
            && self.width() <= limits::COLUMNS
    }

    pub fn dense_names(&self) -> Vec<String> {
        let slots = self.columns.features.iter().map(|&slot| &self.columns.names[slot]).zip(&self.widths);
        let names = |(name, &width): (&String, &usize)| match width {
            1 => vec![name.clone()],
            _ => (0..width).map(|index| format!("{name}[{index}]")).collect(),
        };
        slots.flat_map(names).collect()
    }

    /// The position among the columns of the data's slot `text`, which is added if it is new.
    pub fn adopt_slot(&mut self, data: &Located, text: &str) -> Result<usize> {
        let header = Header::of_slots(&self.columns.names);
        // Such lines have just the training data's slots.
        if data.format == Format::Multislot && data.options.slots.is_none() {
            return header.column(text);
        }
        let known = header.find(text)?;
        Ok(known.unwrap_or_else(|| self.columns.add(text)))
    }

    /// Prepares to read these slots from files in any of the slot formats.
    pub fn reader(&self, data: &Located, labels: Labels) -> Result<Reader> {
        let &Located { ref name, ref files, format, options: read, .. } = data;
        let columns = &self.columns;
        let order = match (format, declared_names(read)?) {
            (Format::Multislot, Some(order)) => order,
            (Format::Multislot, None) => {
                ensure_usage!(
                    self.format == format,
                    "multislot lines do not name their slots: list them in --slots"
                );
                let lacks_label =
                    labels == Labels::Unread && slot_count(files)? == Some(columns.names.len() - 1);
                let present = columns
                    .names
                    .iter()
                    .enumerate()
                    .filter(|(at, _)| !lacks_label || Some(*at) != columns.label);
                present.map(|(_, name)| name.clone()).collect()
            }
            _ => Vec::new(),
        };
        let mut reader = Reader::new(name, self.width(), columns.sparse.len());
        if let Some(weight) =
            columns.weight.filter(|_| labels != Labels::Unread).map(|slot| &columns.names[slot])
        {
            reader.has_weights = order.contains(weight) || names_slot(files, format, weight)?;
            if !reader.has_weights {
                note(format_args!("{name}: there is no slot {}, so every row has weight 1", quoted(weight)));
            }
        }
        let has_labels =
            || columns.label.map_or(Ok(true), |slot| names_slot(files, format, &columns.names[slot]));
        // With no label to fill it, the line of a row that has no values is blank.
        let has_blank_rows = labels == Labels::Unread && format != Format::Multislot && !has_labels()?;
        let row_bytes = 8 * self.width() + 2 * columns.sparse.len();
        for file in files {
            if format == Format::Libsvm && read.format.is_none() {
                file.head()
                    .and_then(|head| libsvm::check_base(&head.text, columns))
                    .with_context(|| file.name())?;
            }
            let sized = TextFile { row_bytes, ..file.clone() };
            let mut parser = SlotParser::new(sized, format, self, &order, labels, reader.has_weights);
            if has_blank_rows {
                parser.blank_rows = filled_lines(file).with_context(|| file.name())?;
            }
            reader.parsers.push(Arc::new(parser));
        }
        Ok(reader)
    }
}

/// `label` or `click`; else a slot with another name for a label; else one of zeros and ones at either end
/// of the lines, or after Paddle's constant `show`; else the first, if it can be a label.
fn default_label(header: &Header, contents: &[Contents], in_line_order: &[usize]) -> Result<usize> {
    let named = [header.find("click")?, header.find("label")?].into_iter().flatten();
    let (first, last) = (in_line_order[0], in_line_order[in_line_order.len() - 1]);
    let second = in_line_order.get(1).copied().filter(|_| contents[first].is_always_one());
    let binary = || [first, last].into_iter().chain(second).find(|&slot| contents[slot].is_binary());
    let alike = || in_line_order.iter().copied().find(|&slot| may_be_label(&header.names[slot]));
    let label = named.max_by_key(|&slot| contents[slot].lines).or_else(alike).or_else(binary);
    ensure!(
        label.is_some() || meaning(&header.names[first]) != Meaning::Id,
        "cannot tell which of the slots {} is the label: name it with --label",
        listed(header.names)
    );
    Ok(label.unwrap_or(first))
}

/// From a file's first line with values up to its last.
fn filled_lines(file: &TextFile) -> Result<Range<usize>> {
    let (mut first, mut last) = (None, 0);
    for block in file.blocks()? {
        let block = block?;
        for line in line::lines(&block.text, block.first_line) {
            first.get_or_insert(line.number);
            last = line.number;
        }
    }
    Ok(first.unwrap_or(0)..last)
}

/// The names of `--slots`, with ranges written out.
fn declared_names(options: &ReadOptions) -> Result<Option<Vec<String>>> {
    let Some(list) = &options.slots else { return Ok(None) };
    let mut names = Vec::new();
    for item in list.split(',').map(str::trim) {
        match item.split_once("..").map(|(first, last)| numbered_range(first, last)) {
            Some(Some((prefix, numbers))) if !numbers.is_empty() => {
                names.extend(numbers.take(limits::SLOTS + 1).map(|number| format!("{prefix}{number}")));
            }
            range => {
                let is_name = range.is_none() && !item.is_empty();
                ensure_usage!(
                    is_name,
                    "--slots: expected a name or a range such as C1..C26, found {}",
                    quoted(item)
                );
                names.push(item.to_owned());
            }
        }
        ensure_usage!(names.len() <= limits::SLOTS, "--slots: past the limit of {} slots", limits::SLOTS);
    }
    let mut seen = HashSet::new();
    let repeated: Vec<_> = names.iter().filter(|name| !seen.insert(*name)).collect();
    ensure_usage!(repeated.is_empty(), "--slots names {} twice", listed(&repeated));
    Ok(Some(names))
}

/// The first answer that the start of a file gives.
fn ask_heads<T>(files: &[TextFile], ask: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let answer = |file: &TextFile| file.head().with_context(|| file.name()).map(|head| ask(&head.text));
    files.iter().find_map(|file| answer(file).transpose()).transpose()
}

/// The number of slots on the first multislot lines.
fn slot_count(files: &[TextFile]) -> Result<Option<usize>> {
    ask_heads(files, |text| line::usual_slot_count(&line::sample(text)))
}

/// Whether one of the first lines names this slot.
fn names_slot(files: &[TextFile], format: Format, name: &str) -> Result<bool> {
    let answer = ask_heads(files, |text| {
        let (lines, mut found) = (line::sample(text), false);
        for line in &lines {
            // A fault comes up again when the rows are read.
            let _ = line.for_each_value(format, |slot, _, _| {
                found |= matches!(slot, Slot::Named(other) if other == name);
                Ok(())
            });
        }
        (!lines.is_empty()).then_some(found)
    });
    Ok(answer? == Some(true))
}

//! Reads the lines of the slot formats as rows.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use oarlock_messages::{counted, quoted};
use rustc_hash::FxHashMap;

use super::line::{LABEL, Line, QUERY, Slot};
use super::{Slots, libsvm};
use crate::cell::keys::{WholeFloat, key};
use crate::cell::number::{is_gap, is_in_range};
use crate::cell::spelling::trim;
use crate::columns::inputs::NamedInput;
use crate::limits::check_value_count;
use crate::options::Format;
use crate::rows::labels::Labels;
use crate::rows::raw::RawRows;
use crate::rows::reader::Parser;
use crate::text::blocks::TextFile;

/// Where a slot's values go.
#[derive(Clone, Copy)]
enum Destination {
    Label,
    Weight,
    /// The number among the dense slots.
    Dense(usize),
    Sparse(usize),
    Nowhere,
}

/// A slot may fill an input beside whatever part it has.
#[derive(Clone, Copy)]
struct Route {
    destination: Destination,
    /// The number among the inputs that take a slot as it stands.
    unscaled: Option<usize>,
    is_group: bool,
}

pub struct SlotParser {
    file: TextFile,
    format: Format,
    slots: Slots,
    labels: Labels,
    has_weights: bool,
    by_name: FxHashMap<String, Route>,
    /// A multislot line's slots.
    in_order: Vec<(String, Option<Route>)>,
    unscaled: Vec<NamedInput>,
    /// Where each dense slot starts in a row, and the end.
    starts: Vec<usize>,
    /// Whether LIBSVM's indices are the ids of one slot.
    has_index_ids: bool,
    /// The lines that are rows even if they are blank.
    pub blank_rows: Range<usize>,
}

/// The values of the line that is being read.
struct Pending {
    labels: usize,
    weights: usize,
    dense_counts: Vec<usize>,
    sparse_counts: Vec<usize>,
    keys: Vec<(usize, u64)>,
    unscaled: Vec<Vec<u64>>,
    group: Option<u64>,
}

impl SlotParser {
    pub fn new(
        file: TextFile,
        format: Format,
        slots: &Slots,
        order: &[String],
        labels: Labels,
        has_weights: bool,
    ) -> Self {
        let columns = &slots.columns;
        let mut destinations = vec![Destination::Nowhere; columns.names.len()];
        columns
            .features
            .iter()
            .zip(0..)
            .for_each(|(&at, dense)| destinations[at] = Destination::Dense(dense));
        columns.sparse.iter().zip(0..).for_each(|(&at, slot)| destinations[at] = Destination::Sparse(slot));
        if let Some(label) = columns.label.filter(|_| labels != Labels::Unread) {
            destinations[label] = Destination::Label;
        }
        if let (Some(weight), true) = (columns.weight, has_weights) {
            destinations[weight] = Destination::Weight;
        }
        let route = |(slot, destination)| Route {
            destination,
            unscaled: columns.unscaled().position(|(column, _)| column == slot),
            is_group: columns.group == Some(slot),
        };
        let routes = destinations.into_iter().enumerate().map(route);
        let by_name: FxHashMap<_, _> = columns.names.iter().cloned().zip(routes).collect();
        let in_order = order.iter().map(|name| (name.clone(), by_name.get(name).copied())).collect();
        let mut starts = vec![0];
        slots.widths.iter().for_each(|width| starts.push(starts[starts.len() - 1] + width));
        let has_index_ids = format == Format::Libsvm && by_name.contains_key(libsvm::INDICES);
        Self {
            file,
            format,
            slots: slots.clone(),
            labels,
            has_weights,
            by_name,
            in_order,
            unscaled: columns.unscaled().map(|(_, input)| input.clone()).collect(),
            starts,
            has_index_ids,
            blank_rows: 0..0,
        }
    }

    fn append(&self, output: &mut RawRows, line: &Line, pending: &mut Pending) -> Result<()> {
        let row_start = output.numbers.len();
        let absent = if self.format == Format::Libsvm { 0.0 } else { f64::NAN };
        output.numbers.resize(row_start + self.starts[self.starts.len() - 1], absent);
        let slots = line.for_each_value(self.format, |slot, mut value, field| {
            let (name, route) = match slot {
                Slot::Named(index) if self.has_index_ids && index != LABEL => {
                    match number(std::mem::replace(&mut value, index))? {
                        0.0 => return Ok(()),
                        1.0 => (libsvm::INDICES, self.by_name.get(libsvm::INDICES).copied()),
                        other => {
                            bail!("expected the value 1, as the model reads indices as ids, found {other}")
                        }
                    }
                }
                Slot::Named(name) => (name, self.by_name.get(name).copied()),
                Slot::At(position) => match self.in_order.get(position) {
                    Some((name, route)) => (name.as_str(), *route),
                    None => bail!("expected {}, found more", counted(self.in_order.len(), "slot")),
                },
            };
            let Some(Route { destination, unscaled, is_group }) = route else {
                output.tally.foreign_values += 1;
                output.tally.name_foreign_slot(name);
                return Ok(());
            };
            let location = || format!("{}: {}", self.file.name(), line.place(field));
            let slot = || format!("slot {}", quoted(name));
            if let Some(input) = unscaled {
                let element = self.unscaled[input].element(value, value.parse().ok()).with_context(slot)?;
                pending.unscaled[input].push(element);
            }
            if is_group && !is_gap(value) {
                let is_first = pending.group.replace(group_of(value)).is_none();
                ensure!(is_first, "{}: expected one value for --group, found more", slot());
            }
            self.store(output, row_start, pending, destination, value, location).with_context(slot)
        })?;
        self.check_complete(slots, pending).with_context(|| line.place(line.fields().count() + 1))?;

        if !pending.keys.is_sorted_by_key(|&(slot, _)| slot) {
            pending.keys.sort_by_key(|&(slot, _)| slot);
        }
        output.keys.extend(pending.keys.drain(..).map(|(_, key)| key));
        output.counts.extend(pending.sparse_counts.iter_mut().map(|count| std::mem::take(count) as u16));
        for (values, input) in pending.unscaled.iter_mut().zip(&self.unscaled) {
            // Only LIBSVM may leave a value out, and then means 0.
            values.resize(input.width(), 0);
            output.unscaled.append(values);
        }
        if self.format == Format::Libsvm && self.by_name.get(QUERY).is_some_and(|route| route.is_group) {
            pending.group = line.query().filter(|query| !is_gap(query)).map(group_of);
        }
        output.groups.extend(self.slots.columns.group.map(|_| pending.group.take()));
        if self.slots.columns.label.is_none() {
            output.labels.push_none();
        }
        pending.dense_counts.fill(0);
        (pending.labels, pending.weights) = (0, 0);
        output.rows += 1;
        Ok(())
    }

    fn store(
        &self,
        output: &mut RawRows,
        row_start: usize,
        pending: &mut Pending,
        destination: Destination,
        value: &str,
        location: impl FnOnce() -> String,
    ) -> Result<()> {
        match destination {
            Destination::Sparse(slot) => match id(value)? {
                None => {}
                id if id == self.slots.padding_id => output.tally.padding_ids += 1,
                Some(id) => {
                    pending.sparse_counts[slot] += 1;
                    check_value_count(pending.sparse_counts[slot])?;
                    pending.keys.push((slot, id));
                }
            },
            Destination::Dense(slot) => {
                let (count, width) = (&mut pending.dense_counts[slot], self.slots.widths[slot]);
                ensure!(
                    *count < width,
                    "expected {}, as on its first line, found more",
                    counted(width, "value")
                );
                output.numbers[row_start + self.starts[slot] + *count] = number(value)?;
                *count += 1;
            }
            Destination::Label => {
                ensure!(pending.labels == 0, "expected one label, found more (see --label)");
                ensure!(!value.is_empty(), "expected a label, found nothing");
                pending.labels += 1;
                output.labels.push(value, location)?;
            }
            Destination::Weight => {
                ensure!(pending.weights == 0, "expected one weight, found more");
                let weight = number(value)?;
                ensure!(weight >= 0.0, "expected a finite weight from 0, found {}", quoted(value));
                pending.weights += 1;
                output.weights.push(weight as f32);
            }
            Destination::Nowhere => {}
        }
        Ok(())
    }

    fn check_complete(&self, slots: usize, pending: &Pending) -> Result<()> {
        let (columns, expected) = (&self.slots.columns, self.in_order.len());
        let name = |column: usize| quoted(&columns.names[column]);
        ensure!(slots == expected, "expected {}, found {slots}", counted(expected, "slot"));
        if let (Some(label), true, 0) = (columns.label, self.labels != Labels::Unread, pending.labels) {
            bail!("expected a label in slot {}, but the line has none", name(label));
        }
        if let (Some(weight), true, 0) = (columns.weight, self.has_weights, pending.weights) {
            bail!("expected a weight in slot {}, but the line has none", name(weight));
        }
        for ((&count, &width), &column) in
            pending.dense_counts.iter().zip(&self.slots.widths).zip(&columns.features)
        {
            ensure!(
                count == 0 || count == width,
                "expected {width} values in slot {}, as on its first line, found {count}",
                name(column)
            );
        }
        for (values, input) in pending.unscaled.iter().zip(&self.unscaled) {
            ensure!(
                values.len() == input.width() || values.is_empty() && self.format == Format::Libsvm,
                "expected {} for the input {}, found {}",
                counted(input.width(), "value"),
                quoted(&input.name),
                values.len()
            );
        }
        Ok(())
    }
}

impl Parser for SlotParser {
    fn file(&self) -> &TextFile {
        &self.file
    }

    fn parse(&self, text: &str, first_line: usize) -> Result<RawRows> {
        let mut output = RawRows::new(self.labels);
        let mut pending = Pending {
            labels: 0,
            weights: 0,
            dense_counts: vec![0; self.slots.widths.len()],
            sparse_counts: vec![0; self.slots.columns.sparse.len()],
            keys: Vec::new(),
            group: None,
            unscaled: vec![Vec::new(); self.unscaled.len()],
        };
        for (text, number) in text.split_terminator('\n').map(trim).zip(first_line..) {
            if text.starts_with('#') {
                output.tally.remarks += 1;
            } else if !text.is_empty() || self.blank_rows.contains(&number) {
                self.append(&mut output, &Line { number, text }, &mut pending)?;
            }
        }
        Ok(output)
    }
}

fn group_of(text: &str) -> u64 {
    id(text).ok().flatten().unwrap_or_else(|| key(0, text))
}

/// An id, or none for a missing one.
fn id(text: &str) -> Result<Option<u64>> {
    let as_float = || WholeFloat::read(text).filter(|number| !number.is_rounded)?.text.parse().ok();
    let id = text.parse().ok().or_else(as_float).map(Some);
    id.or_else(|| (!text.is_empty() && is_gap(text)).then_some(None)).with_context(|| {
        let is_amount = text.starts_with('-') || text.contains('.');
        let advice = if is_amount { ": a slot of numbers is trained on with --dense" } else { "" };
        format!("expected an id from 0 to {}, found {}{advice}", u64::MAX, quoted(text))
    })
}

/// A finite value, or NaN for a missing one.
fn number(text: &str) -> Result<f64> {
    let value = text.parse::<f64>().ok().filter(|&value| is_in_range(value));
    let value = value.or_else(|| is_gap(text).then_some(f64::NAN));
    value.with_context(|| format!("expected a finite number, found {}", quoted(text)))
}

//! An imported model whose inputs are filled by name, from columns and from the sparse table.
//!
//! A history is pulled as so many slots of one key each, or none. It then needs no op of its own, and its padding
//! is the zeros that an empty slot pools to.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use oarlock_data::{Dataset, FilledInput, Filling, InputType, NamedInput, Schema};
use oarlock_engine::{DType, Lod, Program, Tensor};
use oarlock_messages::{ensure_usage, quoted};
use oarlock_onnx::Input;

use super::embeddings::Embeddings;
use crate::config::{CtrOptions, WIDEST_EMBEDDING};

/// The inputs that get rows of the table. Each has the shape `[slots, values]` for a row of data.
fn pulled_inputs(schema: &Schema) -> impl Iterator<Item = &NamedInput> {
    let is_pulled = |it: &&FilledInput| matches!(it.filling, Filling::Pooled | Filling::History(_));
    schema.filled_inputs().iter().filter(is_pulled).map(|it| &it.input)
}

/// Each history's slot, and its length.
fn histories(schema: &Schema) -> impl Iterator<Item = (usize, usize)> {
    schema.filled_inputs().iter().filter_map(|FilledInput { input, filling }| match filling {
        Filling::History(column) => Some((schema.slot_of(*column)?, input.dims[0])),
        _ => None,
    })
}

/// The places in a row's histories, each of which takes memory whether it has a key or not.
pub fn history_places(schema: &Schema) -> usize {
    histories(schema).map(|(_, length)| length).sum()
}

/// The table that the inputs' shapes ask for, if any input gets its rows.
pub fn table_for(schema: &Schema, options: &CtrOptions, seed: u64) -> Result<Option<Embeddings>> {
    let Some(first) = pulled_inputs(schema).next() else { return Ok(None) };
    let (name, values) = (quoted(&first.name), first.dims[1]);
    for other in pulled_inputs(schema) {
        ensure!(
            other.dims[1] == values,
            "the inputs {name} and {} get rows of one table, but have {values} and {} values for each",
            quoted(&other.name),
            other.dims[1]
        );
    }
    let table = Embeddings::new(options, seed)?;
    let leading = table.embed_w_column() + 1;
    let width = values.checked_sub(leading).and_then(|width| u16::try_from(width).ok());
    let width = width.filter(|&width| width <= WIDEST_EMBEDDING).with_context(|| {
        let most = leading + usize::from(WIDEST_EMBEDDING);
        format!(
            "the input {name} has {values} values for a row of the table, but must have {leading} to {most}"
        )
    })?;
    ensure_usage!(
        options.embedding_width.is_none_or(|given| given == width),
        "--embedding-width differs from that of the model's input {name}, which is {width}"
    );
    Ok(Some(Embeddings { width, ..table }))
}

/// Whether the inputs and the table agree, as those of an edited file may not.
pub fn fits_table(schema: &Schema, table: Option<&Embeddings>) -> bool {
    match table {
        Some(table) => {
            schema.slots() > 0
                && pulled_inputs(schema).all(|it| it.dims.get(1) == Some(&table.pooled_width()))
        }
        None => pulled_inputs(schema).next().is_none(),
    }
}

/// The name under which a program is fed the keys of an input.
fn keys_variable(input: &Input) -> String {
    format!("keys of {}", input.variable())
}

/// Adds the pulls, under the names by which the network will look for its `inputs`.
pub fn add_pulls(
    program: &mut Program,
    schema: &Schema,
    inputs: &[Input],
    table: &Embeddings,
    trains: bool,
) -> Result<()> {
    let declared = table.declare(program, trains)?;
    for input in inputs.iter().filter(|input| pulled_inputs(schema).any(|it| it.name == input.name)) {
        let rows = table.pull(program, &declared, &keys_variable(input), input.dims[0])?;
        program.name(rows, &input.variable())?;
    }
    Ok(())
}

/// Drops the keys that are older than their history reaches, so that the table never hears of them.
pub fn cut_histories(schema: &Schema, data: &mut Dataset) {
    let mut lengths = vec![usize::MAX; schema.slots()];
    histories(schema).for_each(|(slot, length)| lengths[slot] = length);
    if lengths.iter().all(|&length| length == usize::MAX) {
        return;
    }
    let (mut start, mut kept) = (0, 0);
    for (end, &length) in data.key_offsets[1..].iter_mut().zip(lengths.iter().cycle()) {
        let last = end.saturating_sub(length).max(start)..*end;
        data.keys.copy_within(last.clone(), kept);
        (start, kept) = (*end, kept + last.len());
        *end = kept;
    }
    data.keys.truncate(kept);
}

/// What the program is fed for the network's `inputs`. `positions` has those of the rows' keys, whose histories
/// have been cut. Without them there is no table, and zeros stand for its rows.
pub fn feed(
    schema: &Schema,
    inputs: &[Input],
    data: &mut Dataset,
    positions: Option<&[i32]>,
) -> Result<Vec<(String, Tensor)>> {
    let (mut tensors, mut unscaled, rows, slots) = (Vec::new(), 0, data.rows, schema.slots());
    let keys_of = |row: usize, slot: usize| {
        data.key_offsets[row * slots + slot]..data.key_offsets[row * slots + slot + 1]
    };
    let slot_of = |column: usize| schema.slot_of(column).context("a history's column is not sparse");
    let mut features = std::mem::take(&mut data.features);
    for FilledInput { input: named, filling } in schema.filled_inputs() {
        let before = unscaled;
        unscaled += if matches!(filling, Filling::Column(_)) { named.width() } else { 0 };
        // One of the model's outputs may need only some of its inputs.
        let Some(input) = inputs.iter().find(|input| input.name == named.name) else { continue };
        let shape = [&[rows], &input.dims[..]].concat();
        tensors.push(match (*filling, positions) {
            (Filling::Dense, _) => (input.variable(), Tensor::new(shape, std::mem::take(&mut features))?),
            (Filling::Column(_), _) => (input.variable(), data.unscaled_input(named, before)?),
            (Filling::Mask(column), _) => {
                let (slot, length) = (slot_of(column)?, named.width());
                let of_row = |row| (0..length).map(move |place| f32::from(place < keys_of(row, slot).len()));
                (input.variable(), tensor(named.dtype, shape, (0..rows).flat_map(of_row))?)
            }
            (Filling::Pooled, Some(positions)) => {
                let pooled = schema.pooled_slots();
                let of_row = |row| pooled.iter().map(move |&slot| keys_of(row, slot));
                (
                    keys_variable(input),
                    slots_tensor(positions, rows, pooled.len(), (0..rows).flat_map(of_row))?,
                )
            }
            (Filling::History(column), Some(positions)) => {
                let (slot, length) = (slot_of(column)?, input.dims[0]);
                let of_row = |row| {
                    let Range { start, end } = keys_of(row, slot);
                    (start..start + length).map(move |key| key.min(end)..(key + 1).min(end))
                };
                (keys_variable(input), slots_tensor(positions, rows, length, (0..rows).flat_map(of_row))?)
            }
            (Filling::Pooled | Filling::History(_), None) => {
                (input.variable(), Tensor::zeros(DType::F32, shape)?)
            }
        });
    }
    Ok(tensors)
}

/// The position of the input that gets the dense columns or the pixels, if one does.
pub fn dense_input(schema: &Schema, inputs: &[NamedInput]) -> Option<usize> {
    match (schema.filled_inputs(), inputs) {
        ([], [_]) => Some(0),
        ([], _) => inputs.iter().position(|input| !input.is_label()),
        (filled, _) => filled.iter().position(|input| input.filling == Filling::Dense),
    }
}

/// The input that gets each row's target: that of a model with its own loss whose other input takes all the
/// dense columns or pixels.
pub fn target_input<'a>(schema: &Schema, inputs: &'a [NamedInput]) -> Option<&'a NamedInput> {
    let is_plain = schema.filled_inputs().is_empty() && schema.tensor_names().is_empty() && inputs.len() == 2;
    inputs.iter().find(|input| is_plain && input.is_label())
}

/// Whether the [`target_input`] can hold this label exactly.
pub fn holds(input: &NamedInput, label: f32) -> bool {
    let largest = if input.dtype == InputType::Bool { 1.0 } else { ((1 << f32::MANTISSA_DIGITS) - 1) as f32 };
    input.is_float() || label.fract() == 0.0 && label.abs() <= largest
}

/// The tensor of the [`target_input`].
pub fn targets(input: &NamedInput, data: &Dataset) -> Result<Tensor> {
    tensor(input.dtype, [&[data.rows], &input.dims[..]].concat(), data.targets.iter().copied())
}

fn tensor(dtype: InputType, shape: Vec<usize>, values: impl Iterator<Item = f32>) -> Result<Tensor> {
    match dtype {
        InputType::Float32 => Tensor::new(shape, values.collect()),
        InputType::Int32 => Tensor::new(shape, values.map(|it| it as i32).collect()),
        InputType::Int64 => Tensor::new(shape, values.map(|it| it as i64).collect()),
        InputType::Bool => Tensor::new(shape, values.map(|it| u8::from(it != 0.0)).collect()),
    }
}

/// Rows of `per_row` slots, each of which holds one of these `runs` of the positions.
fn slots_tensor(
    positions: &[i32],
    rows: usize,
    per_row: usize,
    runs: impl Iterator<Item = Range<usize>>,
) -> Result<Tensor> {
    let (mut own, mut offsets) = (Vec::new(), Vec::with_capacity(rows * per_row + 1));
    offsets.push(0);
    for run in runs {
        own.extend_from_slice(&positions[run]);
        offsets.push(own.len());
    }
    Tensor::vector(own).with_lod(Lod::new(vec![(0..=rows).map(|row| row * per_row).collect(), offsets])?)
}

//! Gathers and scatters whose indices choose among several axes at once, or differ from row to row.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, IndexOps, Scatter};

use super::call::Call;
use super::elements::{engine_axis, with_reduction};
use super::known::Known;
use super::lowering::Lowering;
use super::number::{Binary, Number};
use super::value::{Dim, MIXES_ROWS, Rows, Value, among, sizes};

/// What a list of coordinates chooses from a value.
struct Choice {
    /// For each coordinate, its position in the indexed axes as one.
    positions: Value,
    /// The value as `[before, indexed, after]`.
    whole: [usize; 3],
    /// The positions under each entry of the axes before.
    count: usize,
    /// What is chosen.
    dims: Vec<Dim>,
    rows: Rows,
}

/// `coordinates` has an entry on its last axis for each of these, and begins with the `shared` axes before them.
fn indexed_axes(x: &Value, coordinates: &Value, shared: usize) -> Result<Range<usize>> {
    let (own, mut listed) = (x.dims(), coordinates.dims());
    let depth = listed.pop().filter(|depth| !depth.per_row).map_or(0, |depth| depth.size);
    let axes = shared..shared.saturating_add(depth);
    let fits = depth > 0 && axes.end <= x.rank() && listed.starts_with(&own[..shared]);
    ensure!(fits, "indices of the shape {:?} do not fit {own:?}", coordinates.dims());
    Ok(axes)
}

impl Lowering<'_> {
    fn choice(&mut self, x: &Value, coordinates: &Value, shared: usize) -> Result<Choice> {
        let (own, axes) = (x.dims(), indexed_axes(x, coordinates, shared)?);
        let listed = &coordinates.dims()[..coordinates.rank() - 1];
        let rows = match (x.rows(), coordinates.rows()) {
            (Rows::On { axis, .. }, Rows::None) if axis >= axes.end => {
                x.rows().moved(|axis| axis - axes.end + listed.len())
            }
            (Rows::On { axis, .. }, rows) if axes.contains(&axis) => rows,
            (Rows::None, rows) | (rows @ Rows::Implied, Rows::None) => rows,
            (own, rows) => (own == rows && own.axis().is_none_or(|axis| axis < shared))
                .then_some(rows)
                .context(MIXES_ROWS)?,
        };
        let size = |axes: Range<usize>| x.shape()[axes].iter().product();
        Ok(Choice {
            positions: self.positions(x, coordinates, axes.clone())?,
            whole: [size(0..shared), size(axes.clone()), size(axes.end..x.rank())],
            count: listed[shared..].iter().map(|dim| dim.size).product(),
            dims: [listed, &own[axes.end..]].concat(),
            rows,
        })
    }

    /// Each index is checked against its own axis, as the sum would hide one that is out of range.
    fn positions(&mut self, x: &Value, coordinates: &Value, axes: Range<usize>) -> Result<Value> {
        let (lens, last) = (&x.shape()[axes.clone()], coordinates.rank() - 1);
        if let Value::Known(known) = coordinates {
            self.count_folded(known.values.len())?;
            let add =
                |sum, (index, &size): (&Number, _)| Ok(sum * size + among(size, index.int()?, "index")?);
            let position =
                |index: &[Number]| index.iter().zip(lens).try_fold(0, add).map(|at: usize| at as i64);
            let positions = known.values.chunks(lens.len()).map(position).collect::<Result<Vec<_>>>()?;
            return Ok(Value::Known(Known::ints(positions).shaped(&known.shape[..last])));
        }
        let mut sum: Option<Value> = None;
        for (column, axis) in axes.enumerate() {
            let (size, mut index) = (x.shape()[axis], self.slice(coordinates, last, column..column + 1)?);
            if x.rows().axis() == Some(axis) {
                index = self.within_row(&index, size)?;
            }
            if lens.len() > 1 {
                index = self.map(&index, |program, index| program.wrap_indices(index, size))?;
            }
            if let Some(before) = &sum {
                let before = self.with_number(Binary::Mul, before, size as f64)?;
                index = self.binary(Binary::Add, &before, &index)?;
            }
            sum = Some(index);
        }
        self.without_axes(&sum.context("it indexes no axis")?, &[last])
    }

    fn gather_coordinates(&mut self, x: &Value, coordinates: &Value, shared: usize) -> Result<Value> {
        let Choice { positions, whole, count, dims, rows } = self.choice(x, coordinates, shared)?;
        let depth = coordinates.shape()[coordinates.rank() - 1];
        if shared == 0 && !(x.has_rows() && positions.has_rows()) {
            let merged = self.regroup(x, 0..depth, &[Dim::product(&x.dims()[..depth])?])?;
            return self.gather(&merged, &positions, 0);
        }
        let (table, picks) = (self.var(x, &whole)?, self.var(&positions, &[whole[0], count])?);
        let result = self.program.gather_elements(table, picks, engine_axis(rows, 1))?;
        self.live(result, &sizes(&dims), rows)
    }

    /// A `Gather` whose indices have rows, from anything but axis 0 of a table.
    pub(super) fn gather_by_rows(&mut self, x: &Value, indices: &Value, axis: usize) -> Result<Value> {
        let order: Vec<_> = [axis].into_iter().chain((0..x.rank()).filter(|&other| other != axis)).collect();
        let chosen_first = self.transpose(x, &order)?;
        let coordinates = self.regroup(indices, indices.rank()..indices.rank(), &[Dim::ONE])?;
        let chosen = self.gather_coordinates(&chosen_first, &coordinates, 0)?;
        let listed = indices.rank();
        let order: Vec<_> =
            (listed..listed + axis).chain(0..listed).chain(listed + axis..chosen.rank()).collect();
        self.transpose(&chosen, &order)
    }

    /// `x`, with `updates` written at the coordinates.
    fn scatter_coordinates(
        &mut self,
        [x, coordinates, updates]: [&Value; 3],
        rule: Scatter,
    ) -> Result<Value> {
        let Choice { positions, whole: [_, len, run], count, dims, rows } = self.choice(x, coordinates, 0)?;
        // Rows that all write to one value would meet there.
        ensure!(x.has_rows() || rows.axis().is_none(), MIXES_ROWS);
        ensure!(updates.dims() == dims, "its updates have the shape {:?}, not {dims:?}", updates.dims());
        ensure!(updates.rows() == rows || rows.axis().is_none(), MIXES_ROWS);
        let depth = coordinates.shape()[coordinates.rank() - 1];
        if (len, count, depth, rule) == (1, 1, 1, Scatter::Replace)
            && x.rows().axis() == Some(0)
            && x.dtype() == updates.dtype()
        {
            return self.reshape(updates, &x.dims());
        }
        let rows = [x, coordinates, updates].map(Value::rows).into_iter().find(|&rows| rows != Rows::None);
        let rows = rows.unwrap_or(Rows::None);
        let (whole, picks, part) =
            (self.var(x, &[len, run])?, self.var(&positions, &[count])?, self.var(updates, &[count, run])?);
        let result = self.program.scatter_elements(whole, picks, part, engine_axis(rows, 0), rule)?;
        self.live(result, x.shape(), rows)
    }
}

pub fn gather(to: &mut Lowering, call: &Call) -> Result<Value> {
    let shared =
        usize::try_from(call.int("batch_dims").unwrap_or(0)).ok().context("its batch_dims is negative")?;
    let (x, coordinates) = (call.input(0)?, call.input(1)?);
    to.check_own_rows(x, coordinates, indexed_axes(x, coordinates, shared)?)?;
    to.gather_coordinates(x, coordinates, shared)
}

pub fn scatter(to: &mut Lowering, call: &Call) -> Result<Value> {
    let (x, coordinates) = (call.input(0)?, call.input(1)?);
    to.check_own_rows(x, coordinates, indexed_axes(x, coordinates, 0)?)?;
    with_reduction(to, call, |to, [x, updates], rule| to.scatter_coordinates([x, coordinates, updates], rule))
}

/// The coordinates of a constant's true entries.
pub fn non_zero(to: &mut Lowering, flags: &Known) -> Result<Value> {
    to.count_folded(flags.values.len())?;
    let flags = flags.map(DType::Bool, Ok)?;
    let chosen: Vec<_> = (0..flags.values.len()).filter(|&at| flags.values[at] != Number::Int(0)).collect();
    to.count_folded(chosen.len() * flags.shape.len())?;
    let along = |axis: usize| {
        let (size, inner) = (flags.shape[axis], flags.shape[axis + 1..].iter().product::<usize>());
        chosen.iter().map(move |at| (at / inner % size) as i64)
    };
    Ok(Value::Known(
        Known::ints((0..flags.shape.len()).flat_map(along)).shaped(&[flags.shape.len(), chosen.len()]),
    ))
}

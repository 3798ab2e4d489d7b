//! Where each value of a fused op is while a block of rows passes.
//!
//! As in a plan, values live in cells. A step that works in place takes over its input's cell if nothing
//! needs that any more, and otherwise works on a copy. A reshaped value shares its source's cell. A cell
//! that ends up holding a result is in the op's output, and any other is in scratch memory.

use std::ops::Range;

use anyhow::Result;
use oarlock_backend::ALIGNMENT;
use oarlock_ir::{DType, Layout, Role, Schemas, VarType};
use oarlock_ops::fused::Fused;
use smallvec::SmallVec;

use crate::arena::Arena;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Home {
    Input(usize),
    Output(usize),
    Scratch,
}

pub(super) struct Cell {
    pub home: Home,
    pub dtype: DType,
    /// The size of a row, or of the whole value if it has no rows.
    pub bytes: usize,
    pub has_rows: bool,
    /// The steps from the first to the last that uses the cell.
    life: Range<usize>,
    /// How many reads of its present contents are still to come.
    unread: usize,
}

/// One step, in terms of cells. No cell that it writes is any other of its operands.
#[derive(Default)]
pub(super) struct StepLayout {
    pub inputs: Vec<VarType>,
    pub outputs: Vec<VarType>,
    pub has_kernel: bool,
    /// From one cell to another, before the kernel runs.
    pub copies: SmallVec<[[usize; 2]; 1]>,
    /// The cells of the inputs and then of the outputs. `None` for an input that is changed in place.
    pub operands: SmallVec<[Option<usize>; 4]>,
}

pub(super) struct BlockLayout {
    pub cells: Vec<Cell>,
    pub steps: Vec<StepLayout>,
    /// What all steps together write for each row.
    pub row_bytes: usize,
}

impl BlockLayout {
    pub fn new(fused: &Fused, schemas: &Schemas, inputs: &[VarType]) -> Result<Self> {
        let outputs = fused.infer(schemas, inputs)?;
        let mut reads = vec![0; inputs.len() + outputs.iter().map(Vec::len).sum::<usize>()];
        fused.steps.iter().flat_map(|step| &step.inputs).for_each(|&value| reads[value] += 1);
        let mut layout = Self { cells: Vec::new(), steps: Vec::new(), row_bytes: 0 };
        let mut values: Vec<(VarType, usize)> = Vec::new();
        for (index, ty) in inputs.iter().enumerate() {
            values.push((ty.clone(), layout.add_cell(ty, Home::Input(index))));
            layout.cells[index].unread = reads[index];
        }
        for (step, outputs) in fused.steps.iter().zip(outputs) {
            let sources: SmallVec<[usize; 4]> = step.inputs.iter().map(|&value| values[value].1).collect();
            let mut placed = StepLayout {
                inputs: step.inputs.iter().map(|&value| values[value].0.clone()).collect(),
                has_kernel: schemas.get(step.op.kind())?.role() != Role::Copy,
                operands: sources.iter().copied().map(Some).collect(),
                ..StepLayout::default()
            };
            for (ty, overwritten) in outputs {
                let result = fused.results.iter().position(|&result| result == values.len());
                let source = overwritten.and_then(|input| placed.operands[input].take());
                let can_stay = |&source: &usize| {
                    let Cell { home, unread, .. } = layout.cells[source];
                    if placed.has_kernel {
                        home == Home::Scratch && unread == 1
                    } else {
                        home == Home::Scratch || result.is_none()
                    }
                };
                let cell = source.filter(can_stay).unwrap_or_else(|| layout.add_cell(&ty, Home::Scratch));
                placed.copies.extend(source.filter(|&source| source != cell).map(|source| [source, cell]));
                result.into_iter().for_each(|output| layout.cells[cell].home = Home::Output(output));
                layout.cells[cell].unread += reads[values.len()];
                layout.row_bytes += if placed.has_kernel { layout.cells[cell].bytes } else { 0 };
                placed.operands.push(Some(cell));
                placed.outputs.push(ty.clone());
                values.push((ty, cell));
            }
            sources.iter().for_each(|&cell| layout.cells[cell].unread -= 1);
            for &cell in sources.iter().chain(placed.operands.iter().flatten()) {
                layout.cells[cell].life.end = layout.steps.len() + 1;
            }
            layout.steps.push(placed);
        }
        // A sum over rows lasts from block to block.
        layout
            .cells
            .iter_mut()
            .filter(|cell| !cell.has_rows)
            .for_each(|cell| cell.life = 0..layout.steps.len());
        Ok(layout)
    }

    fn add_cell(&mut self, ty: &VarType, home: Home) -> usize {
        let (has_rows, now) = (ty.layout() == Layout::Rows, self.steps.len());
        self.cells.push(Cell {
            home,
            dtype: ty.dtype(),
            bytes: ty.fixed_bytes(),
            has_rows,
            life: now..now + 1,
            unread: 0,
        });
        self.cells.len() - 1
    }

    /// Each scratch cell's offset for blocks of so many rows, and the bytes that they need together.
    /// Cells overlap only if no step uses both.
    pub fn scratch_offsets(&self, rows: usize) -> (Vec<usize>, usize) {
        let size = |cell: &Cell| {
            cell.bytes.saturating_mul(if cell.has_rows { rows } else { 1 }).saturating_add(ALIGNMENT - 1)
                & !(ALIGNMENT - 1)
        };
        let in_scratch = self.cells.iter().enumerate().filter(|(_, cell)| cell.home == Home::Scratch);
        // At one moment, lives end before others begin.
        let mut events: Vec<_> = in_scratch
            .flat_map(|(index, cell)| [(cell.life.start, true, index), (cell.life.end, false, index)])
            .collect();
        events.sort_unstable();
        let (mut arena, mut offsets, mut needed) = (Arena::default(), vec![0; self.cells.len()], 0);
        for (_, begins, cell) in events {
            if begins {
                offsets[cell] = arena.allocate(size(&self.cells[cell]));
                needed = arena.end.max(needed);
            } else {
                arena.free(offsets[cell], size(&self.cells[cell]));
            }
        }
        (offsets, needed)
    }
}

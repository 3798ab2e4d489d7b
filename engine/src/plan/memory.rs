//! Gives every cell its bytes. Temporaries share an arena per place, and reuse each other's room.

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_backend::{ALIGNMENT, Buffer};
use oarlock_ir::Place;
use rustc_hash::FxHashMap;

use super::cells::{CellId, Steps, TypedGraph};
use super::{Access, Extent, Space};
use crate::arena::{Arena, MAX_UNSHARED_BYTES};
use crate::scope::Scopes;
use crate::storage::Storage;

pub(super) struct MemoryLayout {
    /// The places' arenas come first.
    pub spaces: Vec<Space>,
    pub arenas: Vec<Arc<Buffer>>,
    pub cells: Vec<Access>,
    pub temporary_bytes: usize,
}

/// Temporaries that are allocated and freed together: one cell, or a fused collective's bucket.
#[derive(Default)]
struct Block {
    place: usize,
    bytes: usize,
    last_step: usize,
    offset: Option<usize>,
}

pub(super) fn lay_out(
    typed: &TypedGraph<'_>,
    steps: &Steps,
    reuse: bool,
    scopes: &mut Scopes,
) -> Result<MemoryLayout> {
    let (mut blocks, positions) = form_blocks(typed, steps);
    let mut arenas: Vec<Arena> = Place::all(typed.shares.len()).map(|_| Arena::default()).collect();
    for (index, step) in steps.steps.iter().enumerate() {
        let used = || step.cells().filter_map(|cell| Some(positions[cell as usize]?.0));
        for block in used() {
            let Block { place, bytes, offset, .. } = &mut blocks[block];
            offset.get_or_insert_with(|| arenas[*place].allocate(*bytes));
        }
        for block in used() {
            let Block { place, bytes, offset, last_step } = &mut blocks[block];
            if reuse && *last_step == index && *bytes > MAX_UNSHARED_BYTES {
                arenas[*place].free(offset.unwrap_or(0), *bytes);
                *last_step = usize::MAX;
            }
        }
    }

    let temporary_bytes = arenas.iter().map(|arena| arena.end).fold(0, usize::saturating_add);
    let allocate = |(place, arena): (Place, &Arena)| {
        scopes.arena(place, arena.end).with_context(|| format!("no memory for the temporaries of {place}"))
    };
    let arenas = Place::all(arenas.len()).zip(&arenas).map(allocate).collect::<Result<Vec<_>>>()?;
    let mut spaces: Vec<Space> = arenas.iter().cloned().map(Space::Bytes).collect();
    let mut buffer_spaces = FxHashMap::default();
    let mut cells = Vec::with_capacity(steps.cells.len());
    for (cell, position) in steps.cells.iter().zip(positions) {
        let (ty, place) = (typed.typing.of(cell.var), typed.place_of(cell.var));
        let mut new_space = |space| {
            spaces.push(space);
            spaces.len() as u32 - 1
        };
        let fixed = |space, start| Access {
            space,
            extent: Extent::Bytes(start..start + typed.bytes_of(cell.var).unwrap_or(0), ty.dtype()),
        };
        cells.push(if let Some((block, offset)) = position {
            fixed(place.0 as u32, blocks[block].offset.unwrap_or(0) + offset)
        } else if let Some((buffer, offset)) = cell.storage.as_deref().and_then(Storage::position) {
            let space = buffer_spaces.entry(Arc::as_ptr(buffer));
            fixed(*space.or_insert_with(|| new_space(Space::Bytes(Arc::clone(buffer)))), offset)
        } else {
            let storage = match &cell.storage {
                Some(storage) => Arc::clone(storage),
                None => {
                    Storage::allocate(scopes.contexts[place.0].memory(), std::slice::from_ref(ty))?.remove(0)
                }
            };
            Access { space: new_space(Space::Growable(storage)), extent: Extent::Growable }
        });
    }
    Ok(MemoryLayout { spaces, arenas, cells, temporary_bytes })
}

/// The blocks, and each fixed-size temporary's block and offset in it.
fn form_blocks(typed: &TypedGraph<'_>, steps: &Steps) -> (Vec<Block>, Vec<Option<(usize, usize)>>) {
    let mut blocks: Vec<Block> = Vec::new();
    let mut positions = vec![None; steps.cells.len()];
    let mut add = |cell: CellId, buckets: Option<&mut FxHashMap<usize, usize>>| {
        let (position, cell) = (&mut positions[cell as usize], &steps.cells[cell as usize]);
        let Some(bytes) = typed.bytes_of(cell.var).filter(|_| position.is_none() && cell.storage.is_none())
        else {
            return;
        };
        let place = typed.place_of(cell.var).0;
        let block = buckets.map_or(blocks.len(), |buckets| *buckets.entry(place).or_insert(blocks.len()));
        if block == blocks.len() {
            blocks.push(Block { place, ..Block::default() });
        }
        *position = Some((block, blocks[block].bytes));
        blocks[block].bytes =
            blocks[block].bytes.saturating_add(bytes.saturating_add(ALIGNMENT - 1) & !(ALIGNMENT - 1));
    };
    for step in steps.steps.iter().filter(|step| !step.is_copy && typed.schemas[step.op.index()].is_fused()) {
        let mut buckets = FxHashMap::default();
        step.inputs.iter().flatten().chain(&step.outputs).for_each(|&cell| add(cell, Some(&mut buckets)));
    }
    (0..steps.cells.len() as CellId).for_each(|cell| add(cell, None));
    for (index, step) in steps.steps.iter().enumerate() {
        step.cells()
            .filter_map(|cell| positions[cell as usize])
            .for_each(|(block, _)| blocks[block].last_step = index);
    }
    (blocks, positions)
}

//! Cuts the variables of a collective or an update into the work of separate tasks.

use std::ops::Range;

use oarlock_backend::{ALIGNMENT, Crew, Span};
use oarlock_ir::{Place, VarType};

/// Larger tasks are cut, so that spare workers can take a share.
const MAX_TASK_BYTES: usize = 2 << 20;

/// A stretch of one variable.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub variable: usize,
    pub span: Span,
}

/// Below this many bytes, a stretch is not worth handing to another worker.
const LEAST_SHARE_BYTES: usize = 16 << 10;

/// The tasks for a crew, each with the number of its worker. A sum and the update that follows it are cut
/// alike, so each stretch stays in one worker's cache.
pub(crate) fn share_out(variables: &[VarType], crew: Crew) -> impl Iterator<Item = (usize, Vec<Piece>)> {
    let workers = crew.parts(variables.iter().map(VarType::fixed_bytes).sum(), LEAST_SHARE_BYTES);
    let tasks = cut(variables, workers);
    let count = tasks.len();
    let busy = tasks.into_iter().enumerate().filter(|(_, pieces)| !pieces.is_empty());
    busy.map(move |(task, pieces)| (task * workers / count, pieces))
}

/// Cuts the variables, taken end to end, into about equal tasks: a multiple of `shares` of them.
/// Cuts fall on cache lines. Growable variables, whose size is unknown, go whole to the first task.
pub(crate) fn cut(variables: &[VarType], shares: usize) -> Vec<Vec<Piece>> {
    let total: usize = variables.iter().map(|ty| ty.fixed_bytes().next_multiple_of(ALIGNMENT)).sum();
    let count = shares * total.div_ceil(shares * MAX_TASK_BYTES).max(1);
    let task_bytes = total.div_ceil(count).next_multiple_of(ALIGNMENT);
    let mut tasks = vec![Vec::new(); count];
    let mut position = 0;
    for (variable, ty) in variables.iter().enumerate() {
        if ty.is_growable() {
            tasks[0].push(Piece { variable, span: Span::Whole });
        }
        let (bytes, size) = (ty.fixed_bytes(), ty.dtype().size());
        let mut start = 0;
        while start < bytes {
            let task = (position + start) / task_bytes;
            let end = bytes.min((task + 1) * task_bytes - position);
            tasks[task].push(Piece { variable, span: (start / size..end / size).into() });
            start = end;
        }
        position += bytes.next_multiple_of(ALIGNMENT);
    }
    tasks
}

/// The elements that a place keeps in a reduce-scatter of a tensor of this type.
pub(crate) fn scattered(ty: &VarType, place: usize, places: usize) -> Range<usize> {
    let rows = Place(place).dealt_rows(ty.dims()[0], places);
    let width: usize = ty.dims()[1..].iter().product();
    rows.start * width..rows.end * width
}

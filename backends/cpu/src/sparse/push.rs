//! The update of a working set, once for each distinct key.

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::sparse::{Push, SparseRule};
use oarlock_ops::step::verdict;

use super::positions::{LOOKAHEAD, Merger};
use crate::define::{F32, define};
use crate::{prefetch, strided};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "push_sparse", F32, kernel)
}

fn kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let push = Push::of(request.op())?;
    let (rule, scale) = (push.rule()?, push.factor(request.total_rows())?);
    let (mut merger, mut sums) = (Merger::default(), Vec::new());
    Ok(Kernel::new(move |args| {
        if args.input_count() > 2 && args.input::<f64>(2)[verdict::APPLY] == 0.0 {
            return Ok(());
        }
        let (pushed, table) = (args.growable_input(1), args.growable_output(0));
        let (ids, rows) = (pushed.ids(), table.rows());
        ensure!(ids.iter().all(|&id| (id as usize) < rows), "a key was pushed that was not fed");
        let is_merged = ids.is_sorted_by(|a, b| a < b);
        if !is_merged {
            merger.assign(ids, rows);
        }
        let (values, table) = (pushed.values::<f32>(), table.parts_mut().1);
        strided::with_short_len(
            rule.width,
            #[inline(always)]
            |width| {
                let mut rule = rule;
                rule.width = width;
                if is_merged {
                    update(&rule, table, ids, values, scale);
                } else {
                    update(
                        &rule,
                        table,
                        &merger.distinct,
                        add_up(values, &merger, rule.pulled_len(), &mut sums),
                        scale,
                    );
                }
            },
        );
        Ok(())
    }))
}

#[inline(always)]
fn add_up<'a>(values: &[f32], merger: &Merger, width: usize, sums: &'a mut Vec<f32>) -> &'a [f32] {
    sums.clear();
    sums.resize(merger.distinct.len() * width, 0.0);
    for (row, &number) in strided::rows(values, width).zip(&merger.numbers) {
        strided::combine_run(&mut sums[number as usize * width..][..width], row, |sum, value| sum + value);
    }
    sums
}

#[inline(always)]
fn update<T: Copy + Into<i64>>(
    rule: &SparseRule,
    table: &mut [f32],
    positions: &[T],
    merged: &[f32],
    scale: f32,
) {
    let row = |position: T| {
        let start = position.into() as usize * rule.row_len();
        start..start + rule.row_len()
    };
    for (index, (&position, pushed)) in
        positions.iter().zip(strided::rows(merged, rule.pulled_len())).enumerate()
    {
        if let Some(&later) = positions.get(index + LOOKAHEAD) {
            prefetch::claim_one(&table[row(later).start]);
        }
        rule.push(&mut table[row(position)], pushed, scale);
    }
}

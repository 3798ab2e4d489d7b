//! The update of a working set, once for each distinct key.

use anyhow::{Result, ensure};
use oarlock_backend::sparse_operands::{combine_short, push_scale, rule_of, working_set_type};
use oarlock_backend::{Kernel, KernelRequest, SparseRule};
use oarlock_cpu::prefetch;
use oarlock_ir::{OpSchema, Output, ShapeContext};

use super::merger::Merger;
use super::{LOOKAHEAD, gradient_type, with_width};
use crate::gate::{verdict, verdict_type};
use crate::registry::F32;
use crate::{Registry, math};

pub(super) fn register(registry: &mut Registry) -> Result<()> {
    registry.define(OpSchema::new("push_sparse", shape), F32, kernel)
}

/// The inputs are the working set, its gradient, in which positions may repeat, and any verdict.
fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let rule = rule_of(cx.op())?;
    let expected = [working_set_type(&rule), gradient_type(&rule), verdict_type()];
    ensure!(
        cx.inputs() == expected || cx.inputs() == &expected[..2],
        "expected {}, {} and perhaps a verdict",
        expected[0],
        expected[1]
    );
    Ok(vec![Output::InPlace(0)])
}

fn kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (rule, scale) = (rule_of(request.op())?, push_scale(request)?);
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
        with_width!(rule.width, |width| {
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
        });
        Ok(())
    }))
}

#[inline(always)]
fn add_up<'a>(values: &[f32], merger: &Merger, width: usize, sums: &'a mut Vec<f32>) -> &'a [f32] {
    sums.clear();
    sums.resize(merger.distinct.len() * width, 0.0);
    for (row, &number) in math::rows(values, width).zip(&merger.numbers) {
        combine_short(&mut sums[number as usize * width..][..width], row, |sum, value| sum + value);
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
        positions.iter().zip(math::rows(merged, rule.pulled_len())).enumerate()
    {
        if let Some(&later) = positions.get(index + LOOKAHEAD) {
            prefetch::claim_one(&table[row(later).start]);
        }
        rule.push(&mut table[row(position)], pushed, scale);
    }
}

//! The update of a working set, once for each distinct key. Each worker takes a stripe of its rows.

use anyhow::{Result, ensure};
use oarlock_backend::{Growable, Kernel, KernelRequest, Kernels, Operand, Part, Span, Stripe};
use oarlock_ir::Attributes;
use oarlock_ops::sparse::{Push, SparseRule};
use oarlock_ops::step::verdict;

use super::positions::{LOOKAHEAD, Merger};
use crate::define::{F32, define};
use crate::{prefetch, strided};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "push_sparse", F32, kernel)
}

/// A stripe is worth a task of its own from this many rows of the batch, each of which has several keys.
const LEAST_STRIPE_ROWS: usize = 32;
/// Every stripe looks at all of the pushed ids.
const MOST_STRIPES: usize = 16;

fn kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (push, crew) = (Push::of(request.op())?, request.crew());
    let (rule, scale) = (push.rule()?, push.factor(request.total_rows())?);
    let count = crew.parts(request.total_rows(), LEAST_STRIPE_ROWS).min(MOST_STRIPES) as u16;
    Ok(Kernel::from_parts((0..count).map(|number| {
        let mut own = Own::default();
        let mut part = Part::new(move |args| {
            if args.input_count() > 1 && args.input::<f64>(1)[verdict::APPLY] == 0.0 {
                return Ok(());
            }
            own.push(rule, scale, args.growable_input(0), args.stripe(0))
        });
        for input in 1..request.inputs().len() {
            part = part.reads(Operand::Input(input), Span::Whole);
        }
        crew.assign(part.writes(0, Span::Stripe { number, count }), number.into())
    })))
}

/// The pushed rows that belong to one stripe of the working set.
#[derive(Default)]
struct Own {
    ids: Vec<i64>,
    /// Where each stands among all pushed rows.
    sources: Vec<u32>,
    merger: Merger,
    sums: Vec<f32>,
}

impl Own {
    fn push(&mut self, rule: SparseRule, scale: f32, pushed: &Growable, mut table: Stripe<'_>) -> Result<()> {
        ensure!(
            pushed.ids().iter().all(|&id| (id as usize) < table.rows()),
            "a key was pushed that was not fed"
        );
        self.select(pushed.ids(), &table);
        let is_merged = self.ids.is_sorted_by(|a, b| a < b);
        if !is_merged {
            self.merger.assign(&self.ids, table.rows());
        }
        let values = pushed.values::<f32>();
        strided::with_short_len(
            rule.width,
            #[inline(always)]
            |width| {
                let mut rule = rule;
                rule.width = width;
                let len = rule.pulled_len();
                let rows = self.sources.iter().map(|&source| &values[source as usize * len..][..len]);
                if is_merged {
                    return update(&rule, &mut table, &self.ids, rows, scale);
                }
                self.sums.clear();
                self.sums.resize(self.merger.distinct.len() * len, 0.0);
                for (row, &number) in rows.zip(&self.merger.numbers) {
                    strided::combine_run(
                        &mut self.sums[number as usize * len..][..len],
                        row,
                        |sum, value| sum + value,
                    );
                }
                update(&rule, &mut table, &self.merger.distinct, strided::rows(&self.sums, len), scale);
            },
        );
        Ok(())
    }

    /// Writes each id, and keeps it only if it is ours: a branch here could not be predicted.
    fn select(&mut self, ids: &[i64], table: &Stripe<'_>) {
        self.ids.resize(ids.len(), 0);
        self.sources.resize(ids.len(), 0);
        let mut kept = 0;
        for (source, &id) in (0..).zip(ids) {
            (self.ids[kept], self.sources[kept]) = (id, source);
            kept += usize::from(table.has(id as usize));
        }
        self.ids.truncate(kept);
        self.sources.truncate(kept);
    }
}

#[inline(always)]
fn update<'a, T: Copy + Into<i64>>(
    rule: &SparseRule,
    table: &mut Stripe<'_>,
    positions: &[T],
    merged: impl Iterator<Item = &'a [f32]>,
    scale: f32,
) {
    for (index, (&position, pushed)) in positions.iter().zip(merged).enumerate() {
        if let Some(&later) = positions.get(index + LOOKAHEAD) {
            prefetch::claim_one(&table.row(later.into() as usize)[0]);
        }
        rule.push(&mut table.row(position.into() as usize)[..rule.row_len()], pushed, scale);
    }
}

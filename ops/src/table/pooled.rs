//! Pull, pooling and CVM over all slots in one op, which never writes a row for each key.

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::sparse_operands::{check_slots, combine_short, layout_of, pooled_width};
use oarlock_backend::{Kernel, KernelRequest, Lod, SparseRule};
use oarlock_cpu::prefetch;
use oarlock_ir::{DType, GradContext, Layout, Op, OpSchema, Output, ShapeContext, VarType};

use super::cvm::count_features;
use super::merger::Merger;
use super::{COUNTS, LOOKAHEAD, check_counts_type, check_positions, gradient_type, with_width};
use crate::registry::F32;
use crate::{Registry, math};

pub(super) fn register(registry: &mut Registry) -> Result<()> {
    registry.define(OpSchema::new("pull_pooled", shape).gradient(gradient), F32, forward)?;
    registry.define(OpSchema::new("pull_pooled_grad", gradient_shape).sums_rows(), F32, backward)
}

fn pooled_type(op: &Op, table: &VarType, positions: &VarType) -> Result<VarType> {
    let expected = VarType::new(DType::I32, Layout::Sequences { levels: 2, count: None }, []);
    ensure!(*positions == expected, "the keys' positions must be {expected}, but are {positions}");
    Ok(VarType::rows(DType::F32, [op.count("slots")?, pooled_width(op, &layout_of(table)?)?]))
}

/// The inputs are the working set, the positions and, for training, each row's show and click.
fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let ([table, positions] | [table, positions, _]) = cx.inputs() else { bail!("expected 2 or 3 inputs") };
    cx.inputs()[2..].iter().try_for_each(check_counts_type)?;
    Ok(vec![Output::New(pooled_type(cx.op(), table, positions)?)])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let counts = *cx.inputs().get(2).context("training needs each row's show and click")?;
    let op =
        cx.op().attrs().fold(Op::new("pull_pooled_grad"), |op, (name, value)| op.with(name, value.clone()));
    let operands = [cx.inputs()[0], cx.inputs()[1], counts, cx.grad()?];
    cx.set(0, |program| program.apply(op, &operands))
}

fn gradient_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [table, positions, counts, grads] = cx.exactly()?;
    check_counts_type(counts)?;
    ensure!(*grads == pooled_type(cx.op(), table, positions)?, "{grads} is no gradient of a pooled pull");
    Ok(vec![Output::New(gradient_type(&layout_of(table)?))])
}

#[derive(Clone, Copy)]
struct Settings {
    width: usize,
    slots: usize,
    mean: bool,
    use_counts: bool,
}

impl Settings {
    fn of(request: &KernelRequest<'_>) -> Result<Self> {
        let (op, width) = (request.op(), layout_of(&request.inputs()[0])?.width);
        Ok(Self {
            width,
            slots: op.count("slots")?,
            mean: op.flag("mean")?,
            use_counts: op.flag("use_counts")?,
        })
    }

    /// Where `embed_w` stands among a slot's pooled values.
    #[inline(always)]
    fn lead(self) -> usize {
        if self.use_counts { COUNTS } else { 0 }
    }

    #[inline(always)]
    fn pool(self, table: &[f32], positions: &[i32], lod: &Lod, output: &mut [f32]) {
        let rule = SparseRule::new(self.width);
        let row = |position: i32| &table[position as usize * rule.row_len()..][..rule.row_len()];
        output.fill(0.0);
        for (out, keys) in math::rows_mut(output, self.lead() + 1 + self.width).zip(lod.innermost()) {
            let (features, weights) = out.split_at_mut(self.lead());
            let (embed_w, embedx) = weights[..1 + self.width].split_at_mut(1);
            let (mut show, mut click) = (0.0, 0.0);
            for key in keys.clone() {
                if let Some(&later) = positions.get(key + LOOKAHEAD) {
                    prefetch::fetch_lines(row(later));
                }
                let row = row(positions[key]);
                (show, click) = (show + row[0], click + row[1]);
                embed_w[0] += row[COUNTS];
                let present = f32::from(rule.has_embedx(row));
                combine_short(embedx, &row[SparseRule::LEADING..], |sum, x| sum + x * present);
            }
            if self.mean && keys.len() > 1 {
                weights.iter_mut().chain([&mut show, &mut click]).for_each(|sum| *sum /= keys.len() as f32);
            }
            if self.use_counts {
                features.copy_from_slice(&count_features(show, click));
            }
        }
    }

    /// Adds each slot's gradient, and its row's counts, to the sums of its keys.
    #[inline(always)]
    fn spread(self, [counts, grads]: [&[f32]; 2], numbers: &[u32], lod: &Lod, sums: &mut [f32]) {
        let pushed = SparseRule::new(self.width).pulled_len();
        let mut slots = math::rows(grads, self.lead() + 1 + self.width).zip(lod.innermost());
        sums.fill(0.0);
        for counts in math::rows(counts, COUNTS) {
            for (grad, keys) in slots.by_ref().take(self.slots) {
                let grad = &grad[self.lead()..][..1 + self.width];
                let share = if self.mean { 1.0 / keys.len() as f32 } else { 1.0 };
                for key in keys {
                    if let Some(&later) = numbers.get(key + LOOKAHEAD) {
                        prefetch::fetch_lines(&sums[later as usize * pushed..][..pushed]);
                    }
                    let number = numbers[key];
                    let (shows, weights) = sums[number as usize * pushed..][..pushed].split_at_mut(COUNTS);
                    math::add_to(shows, counts);
                    combine_short(weights, grad, |sum, grad| sum + grad * share);
                }
            }
        }
    }
}

fn forward(request: &KernelRequest<'_>) -> Result<Kernel> {
    let settings = Settings::of(request)?;
    Ok(Kernel::new(move |args| {
        let (table, keys) = (args.growable_input(0), args.growable_input(1));
        check_slots(keys.lod(), settings.slots).and_then(|()| check_positions(keys.values(), table))?;
        let (table, positions, output) = (table.values(), keys.values(), args.output(0));
        with_width!(settings.width, |width| Settings { width, ..settings }.pool(
            table,
            positions,
            keys.lod(),
            output
        ));
        Ok(())
    }))
}

/// Each place merges its own repeats, which leaves less to exchange.
fn backward(request: &KernelRequest<'_>) -> Result<Kernel> {
    let (settings, mut merger) = (Settings::of(request)?, Merger::default());
    Ok(Kernel::new(move |args| {
        let (table, keys) = (args.growable_input(0), args.growable_input(1));
        check_slots(keys.lod(), settings.slots).and_then(|()| check_positions(keys.values(), table))?;
        merger.assign(keys.values::<i32>(), table.rows());
        let inputs = [args.input(2), args.input(3)];
        let output = args.growable_output(0);
        output.resize(merger.distinct.len())?;
        let (ids, sums) = output.parts_mut();
        ids.iter_mut().zip(&merger.distinct).for_each(|(id, &position)| *id = position.into());
        let numbers = &merger.numbers;
        with_width!(settings.width, |width| Settings { width, ..settings }.spread(
            inputs,
            numbers,
            keys.lod(),
            sums
        ));
        Ok(())
    }))
}

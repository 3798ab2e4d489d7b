//! Pooling each innermost sequence to one row. An empty sequence pools to zeros.

use anyhow::{Result, bail, ensure};
use oarlock_backend::Kernel;
use oarlock_ir::{Layout, Op, OpSchema, Output, VarType};

use crate::registry::F32;
use crate::{Registry, math, sums};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let pool = OpSchema::new("sequence_pool", |cx| Ok(vec![Output::New(pooled(&cx.dense_f32::<1>()?[0])?)]));
    let pool = pool.gradient(|cx| {
        let op = Op::new("sequence_pool_grad").with("mean", cx.op().flag("mean")?);
        let operands = [cx.grad()?, cx.inputs()[0]];
        cx.set(0, |program| program.apply(op, &operands))
    });
    registry.define(pool, F32, |request| {
        let (mean, width) = (request.op().flag("mean")?, request.inputs()[0].width());
        let keeps_lod = request.outputs()[0].is_growable();
        Ok(Kernel::new(move |args| {
            let sequences = args.growable_input(0);
            if keeps_lod {
                args.growable_output(0).set_lod(sequences.lod())?;
            }
            for (row, entries) in math::rows_mut(args.output(0), width).zip(sequences.lod().innermost()) {
                sums::sum_rows(&sequences.values()[entries.start * width..entries.end * width], row);
                if mean && !entries.is_empty() {
                    row.iter_mut().for_each(|sum| *sum /= entries.len() as f32);
                }
            }
            Ok(())
        }))
    })?;

    let spread = OpSchema::new("sequence_pool_grad", |cx| {
        let [grad, sequences] = cx.dense_f32()?;
        ensure!(*grad == pooled(sequences)?, "{grad} is not a row for each sequence of {sequences}");
        Ok(vec![Output::New(sequences.clone())])
    });
    registry.define(spread, F32, |request| {
        let (mean, width) = (request.op().flag("mean")?, request.inputs()[0].width());
        Ok(Kernel::new(move |args| {
            let (grads, sequences) = (args.input::<f32>(0), args.growable_input(1));
            ensure!(
                grads.len() == sequences.lod().innermost().len() * width,
                "expected a row for each sequence"
            );
            args.growable_output(0).shape_like(sequences)?;
            let spread = args.output::<f32>(0);
            for (grad, entries) in math::rows(grads, width).zip(sequences.lod().innermost()) {
                let divisor = if mean { entries.len() as f32 } else { 1.0 };
                for row in math::rows_mut(&mut spread[entries.start * width..entries.end * width], width) {
                    row.iter_mut().zip(grad).for_each(|(out, grad)| *out = grad / divisor);
                }
            }
            Ok(())
        }))
    })
}

fn pooled(ty: &VarType) -> Result<VarType> {
    Ok(match ty.layout() {
        Layout::Sequences { levels: 1, count: None } => VarType::rows(ty.dtype(), ty.dims()),
        Layout::Sequences { levels: 1, count: Some(count) } => {
            VarType::fixed(ty.dtype(), [&[count], ty.dims()].concat())
        }
        Layout::Sequences { levels, count } => {
            VarType::new(ty.dtype(), Layout::Sequences { levels: levels - 1, count }, ty.dims())
        }
        _ => bail!("expected sequences, found {ty}"),
    })
}

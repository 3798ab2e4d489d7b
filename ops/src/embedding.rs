//! Looking rows up by id, and the selected rows that are the lookup's gradient.

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Growable, Kernel};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, GradContext, Layout, Op, OpSchema, Output, ShapeContext, VarType};

use crate::registry::F32;
use crate::sums::row_width;
use crate::take::take_kernel;
use crate::{Registry, math, merge_rows};

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    registry.define(OpSchema::new("embedding", shape).row_wise().gradient(gradient), F32, |request| {
        let (height, width) = (request.inputs()[0].dims()[0], row_width(&request.inputs()[0]));
        Ok(take_kernel::<u32>(height, width))
    })?;

    registry.define(OpSchema::new("embedding_grad", grad_shape).row_wise().sums_rows(), F32, |request| {
        let height = request.op().count("height")?;
        Ok(Kernel::new(move |args| {
            let (grads, ids) = (args.input::<f32>(0), check_ids(args.input(1), height)?);
            let output = args.growable_output(0);
            output.resize(ids.len())?;
            let (row_ids, values) = output.parts_mut();
            row_ids.copy_from_slice(ids);
            values.copy_from_slice(grads);
            Ok(())
        }))
    })?;

    let merge = OpSchema::new("merge_rows", |cx| selected(cx).map(|(ty, _)| vec![Output::New(ty.clone())]));
    registry.define(merge, F32, |_| Ok(merge_rows::kernel()))?;

    let to_dense = OpSchema::new("to_dense", |cx| {
        let (ty, height) = selected(cx)?;
        Ok(vec![Output::New(VarType::fixed(ty.dtype(), [&[height], ty.dims()].concat()))])
    });
    registry.define(to_dense, F32, |_| {
        Ok(Kernel::new(|args| {
            let rows = args.growable_input(0);
            args.output::<f32>(0).fill(0.0);
            scatter_add(rows, args.output(0));
            Ok(())
        }))
    })
}

pub(crate) fn check_ids(ids: &[i64], height: usize) -> Result<&[i64]> {
    // A loop that never stops early is vectorised.
    let largest = vectorized(
        #[inline(always)]
        || ids.iter().fold(0, |most, &id| most.max(id as u64)),
    );
    let suspects = if largest < height as u64 { &[] } else { ids };
    match suspects.iter().find(|&&id| id as u64 >= height as u64) {
        Some(id) => bail!("id {id} is out of range: the table has {height} rows"),
        None => Ok(ids),
    }
}

fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [table, ids] = cx.exactly()?;
    let is_table = table.dtype() == DType::F32 && table.layout() == Layout::Fixed && !table.dims().is_empty();
    ensure!(is_table, "the table must be f32 of a fixed shape, with a row for each id, but is {table}");
    ensure!(ids.dtype() == DType::I64 && !ids.is_sparse(), "the ids must be dense i64, but are {ids}");
    Ok(vec![Output::New(VarType::new(DType::F32, ids.layout(), [ids.dims(), &table.dims()[1..]].concat()))])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let op = Op::new("embedding_grad").with("height", cx.var_type(cx.inputs()[0])?.dims()[0] as i64);
    let operands = [cx.grad()?, cx.inputs()[1]];
    cx.set(0, |program| program.apply(op, &operands))
}

fn grad_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let ([grads, ids], height) = (cx.exactly()?, cx.op().count("height")?);
    let matches =
        ids.dtype() == DType::I64 && grads.layout() == ids.layout() && grads.dims().starts_with(ids.dims());
    ensure!(matches && !ids.is_sparse(), "{grads} is not a row for each id of {ids}");
    let dims = &grads.dims()[ids.dims().len()..];
    Ok(vec![Output::New(VarType::new(grads.dtype(), Layout::SelectedRows { height }, dims))])
}

fn selected<'a>(cx: &ShapeContext<'a>) -> Result<(&'a VarType, usize)> {
    let [ty] = cx.exactly()?;
    let Layout::SelectedRows { height } = ty.layout() else { bail!("expected selected rows, found {ty}") };
    Ok((ty, height))
}

pub(crate) fn scatter_add(rows: &Growable, dense: &mut [f32]) {
    let width = rows.var_type().width();
    for (row, &id) in math::rows(rows.values(), width).zip(rows.ids()) {
        math::add_to(&mut dense[id as usize * width..][..width], row);
    }
}

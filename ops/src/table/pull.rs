//! A row for each occurrence of a key.

use anyhow::{Result, ensure};
use oarlock_backend::Kernel;
use oarlock_backend::sparse_operands::layout_of;
use oarlock_ir::{DType, GradContext, Layout, Op, OpSchema, Output, ShapeContext, Statement, VarType};

use super::{check_positions, gradient_type};
use crate::registry::F32;
use crate::{Registry, math};

pub(super) fn register(registry: &mut Registry) -> Result<()> {
    let pull = OpSchema::new("pull_sparse", |cx| pulled(cx.exactly()?).map(|ty| vec![Output::New(ty)]));
    registry.define(pull.gradient(gradient), F32, |request| {
        let rule = layout_of(&request.inputs()[0])?;
        Ok(Kernel::new(move |args| {
            let (table, positions) = (args.growable_input(0), args.growable_input(1));
            check_positions(positions.values(), table)?;
            args.growable_output(0).shape_like(positions)?;
            for (out, &at) in math::rows_mut(args.output(0), rule.pulled_len()).zip(positions.values::<i32>())
            {
                rule.pull(&table.values()[at as usize * rule.row_len()..], out);
            }
            Ok(())
        }))
    })?;

    registry.define(OpSchema::new("pull_sparse_grad", gradient_shape).sums_rows(), F32, |_| {
        Ok(Kernel::new(|args| {
            let (positions, grads) = (args.input::<i32>(1), args.input::<f32>(2));
            ensure!(args.growable_input(2).rows() == positions.len(), "expected a gradient for each key");
            let output = args.growable_output(0);
            output.resize(positions.len())?;
            let (ids, values) = output.parts_mut();
            ids.iter_mut().zip(positions).for_each(|(id, &position)| *id = position.into());
            values.copy_from_slice(grads);
            Ok(())
        }))
    })
}

fn pulled([table, positions]: &[VarType; 2]) -> Result<VarType> {
    ensure!(
        matches!(positions.layout(), Layout::Sequences { count: None, .. })
            && positions.dtype() == DType::I32
            && positions.dims().is_empty(),
        "the keys' positions must be sequences of i32, but are {positions}"
    );
    Ok(VarType::new(DType::F32, positions.layout(), [layout_of(table)?.pulled_len()]))
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let operands = [cx.inputs()[0], cx.inputs()[1], cx.grad()?];
    let brings_counts =
        |line: &Statement| matches!(line, Statement::Apply { op, .. } if op.kind() == "cvm_grad");
    ensure!(
        cx.program().statements().iter().any(brings_counts),
        "pulled rows must pass through `cvm`, which brings the table its shows and clicks"
    );
    cx.set(0, |program| program.apply(Op::new("pull_sparse_grad"), &operands))
}

fn gradient_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [table, positions, grads] = cx.exactly()?;
    ensure!(*grads == pulled(&[table.clone(), positions.clone()])?, "{grads} is no gradient of a pull");
    Ok(vec![Output::New(gradient_type(&layout_of(table)?))])
}

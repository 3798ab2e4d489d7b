//! The ops that talk to parameter servers, and their shape rules.
//!
//! Beside those with a handle, a training step uses `server_norm`, which gives the squared norm of
//! the gradients that were sent, and `server_update`, which passes the gate's verdict and the
//! learning rate on. In sync mode both are barriers. For a sparse table it uses `prefetch_sparse`, which
//! turns a batch's positions into a small working set with the positions in that, and `send_sparse`.

mod handles;
mod kernels;
mod split;

use anyhow::{Result, ensure};
pub use handles::{BarrierOpHandle, PrefetchOpHandle, RecvOpHandle, SendOpHandle};
pub use kernels::kernels;
use oarlock_backend::sparse_operands::layout_of;
use oarlock_ir::{DType, Layout, Op, OpSchema, Output, ShapeContext, VarType};
pub use split::Split;

use crate::Registry;
use crate::gate::verdict_type;

/// Only the schemas: the kernels need a runtime's client.
pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let norm =
        |cx: &ShapeContext<'_>| cx.exactly::<0>().map(|_| vec![Output::New(VarType::fixed(DType::F64, [1]))]);
    [
        OpSchema::new("send", send_shape),
        OpSchema::new("recv", |cx| {
            cx.exactly::<0>()?;
            Ok(whole_variables(cx.op())?.into_iter().map(|(_, ty)| Output::New(ty.clone())).collect())
        }),
        OpSchema::new("prefetch", prefetch_shape).row_wise(),
        OpSchema::new("barrier", |cx| cx.exactly::<0>().map(|_| Vec::new())),
        OpSchema::new("prefetch_sparse", |cx| {
            let [table, positions] = cx.exactly()?;
            let are_positions =
                positions.dtype() == DType::I32 && matches!(positions.layout(), Layout::Sequences { .. });
            ensure!(are_positions && positions.dims().is_empty(), "{positions} are not positions of keys");
            layout_of(table).map(|_| vec![Output::New(table.clone()), Output::New(positions.clone())])
        }),
        OpSchema::new("send_sparse", |cx| {
            let [pushes] = cx.exactly()?;
            ensure!(
                pushes.is_sparse() && pushes.dtype() == DType::F32,
                "{pushes} is not a sparse table's gradient"
            );
            Ok(Vec::new())
        }),
        OpSchema::new("server_norm", norm),
        OpSchema::new("server_update", |cx| {
            let controls = [verdict_type(), VarType::fixed(DType::F32, [])];
            ensure!(cx.inputs() == controls, "expected a verdict and a rate");
            Ok(Vec::new())
        }),
    ]
    .into_iter()
    .try_for_each(|schema| registry.add_op(schema))
}

fn send_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let (splits, found) = (Split::all_of(cx.op())?, cx.inputs().len());
    ensure!(splits.len() == found, "expected {} inputs, found {found}", splits.len());
    splits.iter().zip(cx.inputs()).try_for_each(|(split, ty)| split.blocks(ty).map(drop))?;
    Ok(Vec::new())
}

/// The variables that an op reads from the servers.
fn whole_variables(op: &Op) -> Result<Vec<(Split, &VarType)>> {
    let typed = |(index, split): (usize, Split)| {
        let ty = op.var_type(&format!("type{index}"))?;
        ensure!(ty.layout() == Layout::Fixed, "servers hold variables of a fixed shape, not {ty}");
        split.blocks(ty).map(|_| (split, ty))
    };
    Split::all_of(op)?.into_iter().enumerate().map(typed).collect()
}

fn prefetch_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let ([ids], table) = (cx.exactly()?, whole_variables(cx.op())?[0].1);
    ensure!(ids.dtype() == DType::I64 && !ids.is_sparse(), "the ids must be dense i64, but are {ids}");
    let row = table.dims().get(1..).unwrap_or_default();
    Ok(vec![Output::New(VarType::new(DType::F32, ids.layout(), [ids.dims(), row].concat()))])
}

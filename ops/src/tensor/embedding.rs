//! Looking rows up by id, and the selected rows that are the lookup's gradient.

use anyhow::{Result, bail, ensure};
use oarlock_ir::{
    Attributes, DType, GradContext, Layout, OpSchema, Output, Property, Schemas, ShapeContext, VarType,
    attributes,
};

use crate::plain::plain;

attributes! {
    /// The attributes of `embedding_grad` and `wrap_ids`.
    #[derive(Copy)]
    pub struct Height {
        /// The number of entries that the ids choose among.
        pub height: usize,
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas
        .add(plain("embedding", shape).row_wise().with_property(Property::RowBlocks).gradient(gradient))?;

    schemas.add(OpSchema::typed("embedding_grad", grad_shape).row_wise().sums_rows())?;

    let merge = plain("merge_rows", |cx| selected(cx).map(|(ty, _)| vec![Output::New(ty.clone())]));
    schemas.add(merge.with_property(Property::Pure))?;

    let to_dense = plain("to_dense", |cx| {
        let (ty, height) = selected(cx)?;
        Ok(vec![Output::New(VarType::fixed(ty.dtype(), [&[height], ty.dims()].concat()))])
    });
    schemas.add(to_dense)
}

fn shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let [table, ids] = cx.exactly()?;
    let is_table = table.dtype() == DType::F32 && table.layout() == Layout::Fixed && !table.dims().is_empty();
    ensure!(is_table, "the table must be f32 of a fixed shape, with a row for each id, but is {table}");
    ensure!(ids.dtype() == DType::I64 && !ids.is_sparse(), "the ids must be dense i64, but are {ids}");
    Ok(vec![Output::New(VarType::new(DType::F32, ids.layout(), [ids.dims(), &table.dims()[1..]].concat()))])
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let op = Height { height: cx.var_type(cx.inputs()[0])?.dims()[0] }.op("embedding_grad");
    let operands = [cx.grad()?, cx.inputs()[1]];
    cx.set(0, |program| program.apply(op, &operands))
}

fn grad_shape(cx: &ShapeContext<'_>, Height { height }: Height) -> Result<Vec<Output>> {
    let [grads, ids] = cx.exactly()?;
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

/// Whether `rows` are selected rows of a tensor of type `whole`.
pub(crate) fn is_selection_of(rows: &VarType, whole: &VarType) -> bool {
    let Layout::SelectedRows { height } = rows.layout() else { return false };
    *whole == VarType::fixed(rows.dtype(), [&[height], rows.dims()].concat())
}

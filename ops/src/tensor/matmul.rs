//! The product of two matrices, either of which may be stored transposed.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{
    Attributes, GradContext, Layout, Op, OpSchema, Output, Property, Schemas, ShapeContext, VarType,
    attributes,
};

use super::axes::rank;

attributes! {
    /// The attributes of `matmul` and `batched_matmul`.
    #[derive(Copy)]
    pub struct Transposes {
        /// Whether the last two axes of the left factor are exchanged.
        pub transpose_a: bool,
        /// The same for the right factor.
        pub transpose_b: bool,
    }
}

impl Transposes {
    /// The two flags, by input.
    pub fn by_input(self) -> [bool; 2] {
        [self.transpose_a, self.transpose_b]
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    schemas.add(
        OpSchema::typed("matmul", shape)
            .row_wise()
            .sums_rows()
            .with_property(Property::RowBlocks)
            .with_property(Property::Product)
            .gradient(gradient),
    )
}

pub(crate) fn op(kind: &str, [transpose_a, transpose_b]: [bool; 2]) -> Op {
    Transposes { transpose_a, transpose_b }.op(kind)
}

/// A matrix's rows and columns, each as a shape. All axes but the last make up the stored rows.
fn axes(ty: &VarType, transposed: bool) -> Result<[VarType; 2]> {
    let found = ty.dims().split_last().filter(|_| rank(ty) >= 2);
    let (&columns, rows) = found.with_context(|| format!("{ty} is not a matrix"))?;
    let [rows, columns] = [ty.with_dims(rows), VarType::fixed(ty.dtype(), [columns])];
    Ok(if transposed { [columns, rows] } else { [rows, columns] })
}

pub(crate) fn check_inner(agree: bool, a: &VarType, b: &VarType, transposed: [bool; 2]) -> Result<()> {
    let [a_mark, b_mark] = transposed.map(|transposed| if transposed { " transposed" } else { "" });
    ensure!(agree, "inner dimensions differ: {a}{a_mark} times {b}{b_mark}");
    Ok(())
}

fn shape(cx: &ShapeContext<'_>, transposes: Transposes) -> Result<Vec<Output>> {
    let [a, b] = cx.dense_f32()?;
    Ok(vec![Output::New(result(a, b, transposes.by_input())?)])
}

pub(super) fn result(a: &VarType, b: &VarType, transposed: [bool; 2]) -> Result<VarType> {
    let ([rows, inner], [other_inner, columns]) = (axes(a, transposed[0])?, axes(b, transposed[1])?);
    check_inner(inner == other_inner, a, b, transposed)?;
    ensure!(
        columns.layout() == Layout::Fixed,
        "the product mixes rows of the batch: they would become its columns"
    );
    ensure!(rank(&columns) == 1, "{b} is not a matrix");
    Ok(rows.with_dims([rows.dims(), columns.dims()].concat()))
}

pub(crate) fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let (grad, a, b, kind) = (cx.grad()?, cx.inputs()[0], cx.inputs()[1], cx.op().kind());
    let Transposes { transpose_a, transpose_b } = Transposes::of(cx.op())?;
    // The gradient of `b` first: it is usually a parameter's, whose exchange can then start.
    cx.set(1, |program| match transpose_b {
        false => program.apply(op(kind, [!transpose_a, false]), &[a, grad]),
        true => program.apply(op(kind, [true, transpose_a]), &[grad, a]),
    })?;
    cx.set(0, |program| match transpose_a {
        false => program.apply(op(kind, [false, !transpose_b]), &[grad, b]),
        true => program.apply(op(kind, [transpose_b, true]), &[b, grad]),
    })
}

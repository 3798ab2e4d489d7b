//! Products of stacks of matrices, and how NumPy's `matmul` comes down to them or to one product.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{Layout, OpSchema, Output, Program, Property, Schemas, ShapeContext, Var, VarType};

use super::axes::rank;
use super::matmul::Transposes;
use super::view::reshape;
use super::{broadcast, matmul, view};

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let schema = OpSchema::typed("batched_matmul", shape)
        .row_wise()
        .with_property(Property::RowBlocks)
        .with_property(Property::Product)
        .gradient(matmul::gradient);
    schemas.add(schema)
}

pub(crate) fn product(program: &mut Program, factors: [Var; 2], mut transposed: [bool; 2]) -> Result<Var> {
    let mut matrices = factors;
    let mut is_vector = [false; 2];
    for side in 0..2 {
        let ty = program.var_type(factors[side])?.clone();
        ensure!(rank(&ty) > 0, "matmul: {ty} is not a matrix");
        // A vector becomes a column, which on the left is transposed.
        if rank(&ty) == 1 {
            matrices[side] = reshape(program, factors[side], &[ty.dims(), &[1]].concat())?;
            (is_vector[side], transposed[side]) = (true, side == 0);
        }
    }
    let result = matrix_product(program, matrices[0], matrices[1], transposed)?;
    let mut dims = program.var_type(result)?.dims().to_vec();
    if is_vector[0] {
        dims.remove(dims.len() - 2);
    }
    dims.truncate(dims.len() - usize::from(is_vector[1]));
    reshape(program, result, &dims)
}

fn matrix_product(program: &mut Program, a: Var, b: Var, transposed: [bool; 2]) -> Result<Var> {
    let (a_type, b_type) = (program.var_type(a)?.clone(), program.var_type(b)?.clone());
    let is_shared = |ty: &VarType| rank(ty) == 2 && ty.layout() == Layout::Fixed;
    if rank(&a_type) == 2 && rank(&b_type) == 2 {
        return program.apply(matmul::op("matmul", transposed), &[a, b]);
    }
    // A matrix that the whole stack shares takes one tall product.
    if is_shared(&b_type) {
        let a = if transposed[0] { view::swap(program, a, -2, -1)? } else { a };
        return program.apply(matmul::op("matmul", [false, transposed[1]]), &[a, b]);
    }
    if is_shared(&a_type) {
        let flipped = matrix_product(program, b, a, [!transposed[1], !transposed[0]])?;
        return view::swap(program, flipped, -2, -1);
    }
    let describe = || format!("matmul of {a_type} and {b_type}");
    let [a_stack, b_stack] = [&a_type, &b_type].map(|ty| split(ty).with_context(describe));
    let ((a_stack, a_size), (b_stack, b_size)) = (a_stack?, b_stack?);
    let stack = broadcast::common(&a_stack, &b_stack).with_context(describe)?;
    let like = if a_type.layout() == Layout::Fixed { b } else { a };
    let a = broadcast::expand(program, a, like, &[stack.dims(), &a_size].concat())?;
    let b = broadcast::expand(program, b, like, &[stack.dims(), &b_size].concat())?;
    program.apply(matmul::op("batched_matmul", transposed), &[a, b])
}

/// The shape of the stack, and that of each stored matrix.
fn split(ty: &VarType) -> Result<(VarType, [usize; 2])> {
    let found = ty.dims().split_last_chunk();
    let (stack, &size) = found
        .with_context(|| format!("the product mixes rows of the batch: {ty} is no stack of matrices"))?;
    Ok((ty.with_dims(stack), size))
}

fn shape(cx: &ShapeContext<'_>, transposes: Transposes) -> Result<Vec<Output>> {
    let [a, b] = cx.dense_f32()?;
    Ok(vec![Output::New(result(a, b, transposes.by_input())?)])
}

pub(super) fn result(a: &VarType, b: &VarType, transposed: [bool; 2]) -> Result<VarType> {
    let ((stack, a_size), (b_stack, b_size)) = (split(a)?, split(b)?);
    ensure!(stack == b_stack, "the stacks differ: {a} times {b}");
    let [a_flip, b_flip] = transposed.map(usize::from);
    matmul::check_inner(a_size[1 - a_flip] == b_size[b_flip], a, b, transposed)?;
    Ok(stack.with_dims([stack.dims(), &[a_size[a_flip], b_size[1 - b_flip]]].concat()))
}

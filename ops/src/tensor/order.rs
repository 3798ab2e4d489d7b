//! The order of an axis's entries. Sorted values are read through it, and so need no gradient of their own.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{Attributes, DType, OpSchema, Output, Program, Property, Schemas, Var, attributes};

use super::axes;
use super::view::reshape;

attributes! {
    /// The attributes of `oarlock.argsort`.
    #[derive(Copy)]
    pub struct Argsort {
        /// The dimension whose entries are put in order.
        pub dimension: usize,
        /// How many of the first in that order are given.
        pub count: usize,
        /// Whether the largest comes first. NaN is larger than any number, and equal entries keep their order.
        pub descending: bool,
    }
}

impl Argsort {
    /// The op's kind.
    pub const KIND: &str = "oarlock.argsort";
    /// The dtypes that it takes.
    pub const DTYPES: &[DType] = &[DType::F32, DType::I32, DType::I64, DType::Bool];
}

/// Which end of an order comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The smallest.
    Ascending,
    /// The largest.
    Descending,
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let argsort = OpSchema::typed(Argsort::KIND, |cx, Argsort { dimension, count, .. }| {
        let [x] = cx.exactly()?;
        axes::check_dimension(x, dimension)?;
        ensure!(Argsort::DTYPES.contains(&x.dtype()), "expected f32, i32, i64 or bool, found {x}");
        ensure!(count <= x.dims()[dimension], "the axis has {} entries, not {count}", x.dims()[dimension]);
        Ok(vec![Output::New(axes::splice(x, dimension, &[count]).with_dtype(DType::I64))])
    });
    schemas.add(argsort.row_wise().with_property(Property::RowBlocks))
}

/// The positions of the first `count` entries, or of all.
pub(crate) fn argsort(
    program: &mut Program,
    x: Var,
    axis: isize,
    count: Option<usize>,
    order: Order,
) -> Result<Var> {
    let ty = program.var_type(x)?;
    let dimension = axes::dimension("sorting", ty, axis)?;
    let (count, descending) = (count.unwrap_or(ty.dims()[dimension]), order == Order::Descending);
    program.apply(Argsort { dimension, count, descending }.op(Argsort::KIND), &[x]).context("sorting")
}

/// The position of the very first, without its axis.
pub(crate) fn first(program: &mut Program, x: Var, axis: isize, order: Order) -> Result<Var> {
    let positions = argsort(program, x, axis, Some(1), order)?;
    let ty = program.var_type(positions)?;
    let without_axis = axes::splice(ty, axes::dimension("sorting", ty, axis)?, &[]);
    reshape(program, positions, without_axis.dims())
}

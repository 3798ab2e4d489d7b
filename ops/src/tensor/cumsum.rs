//! Running sums along an axis, in place.

use anyhow::{Context, Result, ensure};
use oarlock_ir::{Attributes, DType, OpSchema, Output, Program, Property, Schemas, Var, attributes};

use super::axes;

attributes! {
    /// The attributes of `oarlock.cumsum`.
    #[derive(Copy)]
    pub struct Cumsum {
        /// The dimension that the sums run along.
        pub dimension: usize,
        /// Whether they start at its end.
        pub reverse: bool,
    }
}

impl Cumsum {
    /// The op's kind.
    pub const KIND: &str = "oarlock.cumsum";
    /// The dtypes that it takes.
    pub const DTYPES: &[DType] = &[DType::F32, DType::I32, DType::I64];
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let cumsum = OpSchema::typed(Cumsum::KIND, |cx, Cumsum { dimension, .. }| {
        let [x] = cx.exactly()?;
        axes::check_dimension(x, dimension)?;
        ensure!(Cumsum::DTYPES.contains(&x.dtype()), "expected f32, i32 or i64, found {x}");
        Ok(vec![Output::InPlace(0)])
    });
    schemas.add(cumsum.row_wise().with_property(Property::RowBlocks).gradient(|cx| {
        let (Cumsum { dimension, reverse }, grad) = (Cumsum::of(cx.op())?, cx.grad()?);
        cx.set(0, |program| program.apply(Cumsum { dimension, reverse: !reverse }.op(Cumsum::KIND), &[grad]))
    }))
}

pub(crate) fn cumsum(program: &mut Program, x: Var, axis: isize, reverse: bool) -> Result<Var> {
    let dimension = axes::dimension("cumsum", program.var_type(x)?, axis)?;
    program.apply(Cumsum { dimension, reverse }.op(Cumsum::KIND), &[x]).context("cumsum")
}

//! Conversion between dtypes.

use anyhow::{Result, ensure};
use oarlock_ir::{Attributes, DType, OpSchema, Output, Program, Property, Schemas, Var, attributes};

attributes! {
    /// The attributes of `cast`.
    #[derive(Copy)]
    pub struct Cast {
        /// The dtype of the result.
        pub to: DType,
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let schema = OpSchema::typed("cast", |cx, Cast { to }| {
        let [x] = cx.exactly()?;
        ensure!(!x.is_sparse(), "expected a dense value, found {x}");
        Ok(vec![Output::New(x.with_dtype(to))])
    });
    // Only `f32` values have gradients, so none passes through another dtype.
    schemas.add(schema.row_wise().with_property(Property::RowBlocks).with_property(Property::StopsGradient))
}

pub(crate) fn cast(program: &mut Program, x: Var, to: DType) -> Result<Var> {
    if program.var_type(x)?.dtype() == to {
        return Ok(x);
    }
    program.apply(Cast { to }.op("cast"), &[x])
}

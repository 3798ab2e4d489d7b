//! Dropout, and the count of rows that its random numbers follow.
//!
//! A mask is a hash of the seed, the op, the row's number among all rows ever trained on, and the
//! column. So it needs no storage, and does not depend on how the rows are shared out. A value
//! without rows goes by the number of the update instead.
//!
//! A position is those two numbers. The step's own is advanced by `advance_position`, and
//! `share_position` adds the rows of the places before this one. In a training step the engine gives
//! `dropout` that as a second input; without one, the op does nothing.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{
    Attributes, DType, Layout, OpSchema, Output, Program, Property, Schemas, ShapeContext, Var, VarType,
    attributes,
};

use crate::plain::plain;
use crate::random::split_mix;

attributes! {
    /// The attributes of `dropout`.
    #[derive(Copy)]
    pub struct Dropout {
        /// The probability that an element is zeroed.
        pub rate: f64,
        /// What tells this op's masks from those of the program's other dropouts.
        pub stream: i64,
        /// The runtime's seed, which the engine adds together with the position.
        pub seed: Option<i64>,
    }

    /// The attributes of `share_position` and `advance_position`.
    #[derive(Copy)]
    pub struct Advance {
        /// How many places' rows are added, if the op is given any.
        pub places: Option<usize>,
    }
}

impl Dropout {
    /// What a kernel needs to drop elements of a value of this type.
    pub fn masks(self, ty: &VarType) -> Masks {
        let Self { rate, stream, seed } = self;
        Masks {
            key: split_mix(split_mix(0, seed.unwrap_or(0) as u64), stream as u64),
            threshold: (rate * f64::from(1 << 24)).round() as u32,
            scale: if rate < 1.0 { (1.0 - rate).recip() as f32 } else { 0.0 },
            field: if ty.layout() == Layout::Fixed { position::UPDATES } else { position::ROWS },
        }
    }
}

/// What one op's masks follow from, on every device.
#[derive(Clone, Copy, Debug)]
pub struct Masks {
    /// The seed from which each row's key is drawn, by the row's number.
    pub key: u64,
    /// An element is dropped if its 24 random bits are below this.
    pub threshold: u32,
    /// What the other elements are multiplied by.
    pub scale: f32,
    /// Which element of the [`position`] the rows count from.
    pub field: usize,
}

/// The elements of a position.
pub mod position {
    /// The number of rows that came before.
    pub const ROWS: usize = 0;
    /// The number of updates that came before.
    pub const UPDATES: usize = 1;
}

/// The type of a position.
pub fn position_type() -> VarType {
    VarType::fixed(DType::I64, [2])
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let dropout = OpSchema::typed("dropout", shape).gradient(|cx| {
        let (op, grad) = (cx.op(), cx.grad()?);
        cx.set(0, |program| program.apply(op.clone(), &[grad]))
    });
    schemas.add(dropout.with_property(Property::Random).with_property(Property::RowBlocks))?;

    let count = plain("count_rows", |cx| {
        cx.exactly::<0>().map(|_| vec![Output::New(VarType::fixed(DType::I64, [1]))])
    });
    schemas.add(count)?;
    schemas.add(OpSchema::typed("share_position", position_shape))?;
    // The step's position outlives it, so it changes only once nothing can fail.
    schemas.add(OpSchema::typed("advance_position", position_shape).fence())
}

pub(crate) fn dropout(program: &mut Program, x: Var, rate: f32) -> Result<Var> {
    if rate == 0.0 {
        return program.var_type(x).map(|_| x);
    }
    let op = Dropout { rate: rate.into(), stream: program.var_count() as i64, seed: None }.op("dropout");
    program.apply(op, &[x])
}

fn shape(cx: &ShapeContext<'_>, Dropout { rate, seed, .. }: Dropout) -> Result<Vec<Output>> {
    ensure!((0.0..=1.0).contains(&rate), "the rate must lie between 0 and 1, but is {rate}");
    random_change_shape(cx, seed)
}

/// The shape rule of an op that changes a value at random, in place.
pub(super) fn random_change_shape(cx: &ShapeContext<'_>, seed: Option<i64>) -> Result<Vec<Output>> {
    let x = match cx.inputs() {
        [x] => x,
        [x, position] if *position == position_type() && seed.is_some() => x,
        _ => bail!("expected a value and perhaps a position, which needs a `seed`"),
    };
    ensure!(x.dtype() == DType::F32 && !x.is_growable(), "expected f32 with no sequences, found {x}");
    Ok(vec![Output::InPlace(0)])
}

/// The inputs are a position and perhaps each place's rows, of which the first `places` are added.
/// With no rows, an update is.
fn position_shape(cx: &ShapeContext<'_>, Advance { places }: Advance) -> Result<Vec<Output>> {
    let is_valid = match cx.inputs() {
        [position] => *position == position_type(),
        [position, counts] => {
            let is_list = *counts == VarType::fixed(DType::I64, [counts.width()]);
            *position == position_type()
                && is_list
                && places.context("attribute `places` is missing")? <= counts.width()
        }
        _ => false,
    };
    ensure!(is_valid, "expected a position and perhaps each place's number of rows");
    Ok(vec![Output::InPlace(0)])
}

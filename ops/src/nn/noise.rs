//! Random numbers other than dropout's masks. They follow from the same hash.
//!
//! The op changes its input at random, so that the input is the mean of the result. Evaluation leaves the op
//! out, and so gets that mean.

use anyhow::{Context, Result};
use oarlock_ir::{
    AttrValue, Attributes, GradContext, Op, OpSchema, Output, Program, Property, Schemas, ShapeContext, Var,
    VarType, attributes,
};

use super::dropout::{Dropout, Masks, random_change_shape};

/// How an element is changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// A number from -0.5 to below 0.5 is added.
    Uniform,
    /// A standard normal number is added.
    Normal,
    /// It is a probability, with which it becomes 1, and otherwise 0.
    Bernoulli,
}

impl Distribution {
    const ALL: [Self; 3] = [Self::Uniform, Self::Normal, Self::Bernoulli];

    fn name(self) -> &'static str {
        ["uniform", "normal", "bernoulli"][self as usize]
    }
}

impl AttrValue for Distribution {
    fn read(op: &Op, name: &str) -> Result<Self> {
        let text = op.text(name)?;
        let found = Self::ALL.into_iter().find(|distribution| distribution.name() == text);
        found.with_context(|| format!("attribute `{name}` is `{text}`, not uniform, normal or bernoulli"))
    }

    fn write(&self, op: Op, name: &str) -> Op {
        op.with(name, self.name())
    }
}

attributes! {
    /// The attributes of `oarlock.noise`.
    #[derive(Copy)]
    pub struct Noise {
        /// What is drawn.
        pub distribution: Distribution,
        /// What tells this op's numbers from those of the program's other random ops.
        pub stream: i64,
        /// The runtime's seed, which the engine adds together with the position.
        pub seed: Option<i64>,
    }
}

impl Noise {
    /// The op's kind.
    pub const KIND: &str = "oarlock.noise";

    /// The key and the field that its numbers follow from, for a value of this type.
    pub fn masks(self, ty: &VarType) -> Masks {
        Dropout { rate: 0.0, stream: self.stream, seed: self.seed }.masks(ty)
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let noise = OpSchema::typed(Noise::KIND, shape).gradient(gradient);
    schemas.add(noise.with_property(Property::Random).with_property(Property::RowBlocks))
}

pub(crate) fn noise(program: &mut Program, x: Var, distribution: Distribution) -> Result<Var> {
    let op = Noise { distribution, stream: program.var_count() as i64, seed: None }.op(Noise::KIND);
    program.apply(op, &[x])
}

fn shape(cx: &ShapeContext<'_>, Noise { seed, .. }: Noise) -> Result<Vec<Output>> {
    random_change_shape(cx, seed)
}

fn gradient(cx: &mut GradContext<'_>) -> Result<()> {
    let grad = cx.grad()?;
    match Noise::of(cx.op())?.distribution {
        Distribution::Bernoulli => Ok(()),
        Distribution::Uniform | Distribution::Normal => cx.set(0, |_| Ok(grad)),
    }
}

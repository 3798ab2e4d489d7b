//! The ways in which a collective can combine elements.

use anyhow::{Result, bail};
use oarlock_ir::{AttrValue, Op};

/// How a collective combines the places' elements. Sums run in place order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum. Halves accumulate in `f32`; integers wrap.
    #[default]
    Sum,
    /// The sum over the number of places, without overflow on the way for halves and integers.
    /// Integers round towards zero.
    Mean,
    /// The smallest; NaN if there is one.
    Min,
    /// The largest; NaN if there is one.
    Max,
}

impl Reduction {
    /// The value of the `reduction` attribute that selects this.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    /// An op's `reduction` attribute; a sum if it has none.
    pub fn of(op: &Op) -> Result<Self> {
        Ok(Option::read(op, "reduction")?.unwrap_or_default())
    }
}

impl AttrValue for Reduction {
    fn write(&self, op: Op, name: &str) -> Op {
        op.with(name, self.name())
    }

    fn read(op: &Op, attribute: &str) -> Result<Self> {
        let name = op.text(attribute)?;
        match [Self::Sum, Self::Mean, Self::Min, Self::Max].into_iter().find(|known| known.name() == name) {
            Some(reduction) => Ok(reduction),
            None => bail!("the reduction must be sum, mean, min or max, but is `{name}`"),
        }
    }
}

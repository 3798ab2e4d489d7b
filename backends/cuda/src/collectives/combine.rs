//! The arithmetic of reductions. NCCL does it where its results are the CPU's, and a kernel of our own
//! does it everywhere else.

use anyhow::{Result, bail};
use oarlock_backend::Reduction;
use oarlock_exchange::Exchange;
use oarlock_ir::DType;

use crate::driver::Address;
use crate::queue::Queue;
use crate::settings::MAX_PLACES;

/// How elements are combined.
#[derive(Clone, Copy)]
pub(super) struct Arithmetic {
    pub dtype: DType,
    pub reduction: Reduction,
}

/// The operands of our kernel, which combines `count` elements of each source into each target.
pub(super) struct Operands<'a> {
    pub sources: &'a [Address],
    pub targets: &'a [Address],
    pub count: usize,
    /// What a mean divides by.
    pub divisor: usize,
}

impl Arithmetic {
    pub fn of(exchange: &Exchange, variable: usize) -> Self {
        Self { dtype: exchange.variables[variable].dtype(), reduction: exchange.reduction }
    }

    /// NCCL is not used for halves, which it rounds after each addition, for extremes of floats, where
    /// it drops NaN, or for means of integers.
    pub fn suits_nccl(self) -> bool {
        match self.dtype {
            DType::F32 | DType::F64 => matches!(self.reduction, Reduction::Sum | Reduction::Mean),
            DType::I32 | DType::I64 => self.reduction != Reduction::Mean,
            _ => false,
        }
    }

    /// What NCCL is asked for. Its own mean multiplies by a rounded reciprocal, where the CPU divides,
    /// so for a mean it only sums.
    pub fn nccl_reduction(self) -> Reduction {
        if self.reduction == Reduction::Mean { Reduction::Sum } else { self.reduction }
    }

    /// Launches our kernel.
    pub fn combine(self, queue: &Queue, operands: Operands<'_>) -> Result<()> {
        let Operands { sources, targets, count, divisor } = operands;
        let name = match self.dtype {
            DType::F16 => "combine_f16",
            DType::BF16 => "combine_bf16",
            DType::F32 => "combine_f32",
            DType::F64 => "combine_f64",
            DType::I32 => "combine_i32",
            DType::I64 => "combine_i64",
            dtype => bail!("{dtype} values cannot be reduced"),
        };
        let known = [Reduction::Sum, Reduction::Mean, Reduction::Min, Reduction::Max];
        let Some(reduction) = known.iter().position(|&known| known == self.reduction) else {
            bail!("CUDA has no {} reduction", self.reduction.name());
        };
        let padding = |used: &[Address]| &[0; MAX_PLACES][used.len()..];
        let rest = [sources.len(), targets.len(), count, reduction, divisor].map(|number| number as u64);
        queue.for_each(name, count, &[sources, padding(sources), targets, padding(targets), &rest])
    }
}

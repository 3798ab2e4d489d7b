//! What a strategy is asked for, in the order of a step. The defaults are those of the all-reduce.

use anyhow::Result;
use oarlock_ir::{Place, VarType};

use crate::passes::step::{Bucket, StepGraph};
use crate::passes::{exchange, tables, update};

pub(crate) trait UpdateStrategy {
    /// Whether the exchange leaves a gradient of this type summed over the places, under its own name.
    fn sums(&self, _gradient: &VarType) -> bool {
        true
    }

    /// Changes the forward and backward pass, or takes gradients out of the step to see to them itself.
    fn prepare(&mut self, _step: &mut StepGraph<'_>) -> Result<()> {
        Ok(())
    }

    /// For each gradient, the one place that is to get its sum. `None` if every place is.
    fn owners(&self, _step: &StepGraph<'_>) -> Option<Vec<Place>> {
        None
    }

    /// Brings a bucket's gradients to whoever applies them.
    fn exchange(&mut self, step: &mut StepGraph<'_>, bucket: &Bucket) -> Result<()> {
        exchange::combine(step, bucket, exchange::collective(step, bucket))
    }

    /// Brings a sparse table's gradient to whoever applies it.
    fn exchange_table(&mut self, step: &mut StepGraph<'_>, gradient: &[String]) -> Result<()> {
        tables::join(step, gradient)
    }

    /// Writes the squared norm of the exchanged gradients to the variable `norm`, on every place.
    fn squared_norm(&mut self, step: &mut StepGraph<'_>, norm: &[String]) -> Result<()> {
        exchange::squares(step, norm)
    }

    /// After the gate, applies the gradients and leaves the new parameters on every place.
    fn update(&mut self, step: &mut StepGraph<'_>) -> Result<()> {
        tables::push(step)?;
        update::insert_optimizers(step)
    }
}

//! Rounds the factors of every matrix product to bf16.
//!
//! The CPU's products do that themselves, as they read their factors. On other devices, each factor is
//! first cast to bf16 and back.

use anyhow::{Context, Result};
use oarlock_ir::{Attributes, DType, Edit, Graph, Property, Rewriter, VarId};
use oarlock_ops::tensor::{Cast, Product};
use rustc_hash::FxHashMap;

use super::settings::Precision;
use super::step::StepGraph;

pub(super) fn round_factors(step: &mut StepGraph<'_>) -> Result<()> {
    if step.training.precision == Precision::F32 {
        return Ok(());
    }
    let (target, mut rounded) = (step.target, FxHashMap::default());
    step.graph = Rewriter::new(&step.graph)?.run(|rewriter, handle| {
        if !target.schemas.declares(handle.op(), Property::Product) {
            return Ok(Edit::Keep);
        }
        let mut inputs = rewriter.translate(handle.inputs())?;
        if target.has_cpu_kernels {
            let product =
                Product { bf16: true, title: Some(handle.op().title()), ..Product::of_any(handle.op())? };
            return Ok(Edit::Replace { op: product.op(Product::KIND), inputs });
        }
        for factor in &mut inputs {
            let known = rounded.get(factor).copied();
            let new = known.map_or_else(|| cast_there_and_back(rewriter.graph(), *factor), Ok)?;
            rounded.insert(std::mem::replace(factor, new), new);
        }
        Ok(Edit::Replace { op: handle.op().clone(), inputs })
    })?;
    Ok(())
}

fn cast_there_and_back(graph: &mut Graph, factor: VarId) -> Result<VarId> {
    let var = graph.var(factor).context("a factor is no dummy")?.clone();
    [(DType::BF16, "BF16"), (DType::F32, "ROUNDED")].into_iter().try_fold(factor, |input, (to, role)| {
        let name = format!("{}@{role}", var.name());
        graph.declare_temporary(&name);
        let output = graph.next_version(&name, var.place());
        graph.add_op(Cast { to }.op("cast"), &[input], &[output]).map(|_| output)
    })
}

//! Inserts the gate: every place learns the total weight, the norm and whether all is finite.

use anyhow::Result;
use oarlock_ir::{Attributes, Place};
use oarlock_ops::step::{Gate, Gradients, Inspect, verdict_type};
use oarlock_ops::{AllGatherOpHandle, FetchOpHandle};

use super::settings::LossScale;
use super::step::{Gradient, Kept, StepGraph, on};

/// Has each place add to its report what it sees in its own part of these gradients. This comes
/// before their exchange, after which a NaN is everywhere and the place that it came from is unknown.
pub(super) fn inspect(step: &mut StepGraph<'_>, gradients: Vec<Gradient>) -> Result<()> {
    let variables = gradients.iter().map(|gradient| gradient.number as i64).collect();
    let names = gradients.into_iter().map(|gradient| gradient.name);
    let inputs: Vec<String> = [step.report.clone()].into_iter().chain(names).collect();
    step.add_each(&Inspect { variables }.op("inspect"), &step.everywhere(), &inputs, &inputs[..1])
}

/// If gradients are clipped, `squared_norm` writes theirs to the variable that it is given, on every place.
pub(super) fn insert(
    step: &mut StepGraph<'_>,
    squared_norm: impl FnOnce(&mut StepGraph<'_>, &[String]) -> Result<()>,
) -> Result<()> {
    let (training, everywhere) = (step.training, step.everywhere());
    let (verdict, report, reports) = ([training.verdict()], [step.report.clone()], step.temporary("REPORTS"));
    step.keep(vec![(training.verdict(), verdict_type())], None, Kept::Alike);
    step.add(AllGatherOpHandle::new(), on(&report, &everywhere), on(&reports, &everywhere))?;

    let gradients = match training.loss_scale {
        LossScale::Rows if training.knows_rows_early(step.target.world) => Gradients::Mean,
        LossScale::Rows => Gradients::Sum,
        LossScale::Constant(_) => Gradients::Scaled,
    };
    let gate = Gate { gradients, clip_norm: training.clip_norm }.op("gate");
    let mut inputs = [&verdict[..], &reports].concat();
    if training.clip_norm.is_some() {
        let norm = step.temporary("SQUARED_NORM");
        squared_norm(step, &norm)?;
        inputs.extend(norm);
    }
    step.add_each(&gate, &everywhere, &inputs, &verdict)?;
    step.add(FetchOpHandle::new(), on(&verdict, &[Place(0)]), on(&[], &[]))
}

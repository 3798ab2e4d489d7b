//! The one decision that precedes a step's update.
//!
//! Each place fills a report: `loss_totals` starts it, and `inspect` adds what it sees in that
//! place's gradients before they are exchanged. The reports are all-gathered, so `gate` comes to
//! the same verdict everywhere. Optimizers read the verdict, and do nothing unless it allows them.

use anyhow::{Result, bail, ensure};
use oarlock_backend::{Kernel, KernelRequest};
use oarlock_cpu::vectorized;
use oarlock_ir::{DType, OpSchema, Output, ShapeContext, VarType};

use crate::Registry;
use crate::loss::weighted_loss;
use crate::registry::F32;

/// The elements of a place's report.
pub mod report {
    /// The weighted sum of the rows' losses.
    pub const LOSS: usize = 0;
    /// The sum of the rows' weights.
    pub const WEIGHT: usize = 1;
    /// The largest magnitude in any gradient; infinite if one is not finite.
    pub const LARGEST: usize = 2;
    /// Which gradient holds that value.
    pub const VARIABLE: usize = 3;
    /// The number of elements.
    pub const LEN: usize = 4;
}

/// The elements of the verdict, which lasts from step to step.
pub mod verdict {
    /// 1 if the update goes ahead, else 0.
    pub const APPLY: usize = 0;
    /// What the optimizers multiply gradients by: the weighting and the clipping.
    pub const FACTOR: usize = 1;
    /// The number of updates so far, this one included.
    pub const UPDATES: usize = 2;
    /// The weighted mean loss.
    pub const LOSS: usize = 3;
    /// The total weight.
    pub const WEIGHT: usize = 4;
    /// The gradients' norm before clipping; 0 without clipping.
    pub const NORM: usize = 5;
    /// The first gradient that is not finite, or -1.
    pub const BAD_VARIABLE: usize = 6;
    /// Its place, counting through all ranks.
    pub const BAD_PLACE: usize = 7;
    /// The number of elements.
    pub const LEN: usize = 8;
}

const F64: &[DType] = &[DType::F64];

/// The type of a report.
pub fn report_type() -> VarType {
    VarType::fixed(DType::F64, [report::LEN])
}

/// The type of a verdict.
pub fn verdict_type() -> VarType {
    VarType::fixed(DType::F64, [verdict::LEN])
}

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let totals =
        OpSchema::new("loss_totals", |cx| weighted_loss(cx).map(|_| vec![Output::New(report_type())]));
    registry.define(totals.sums_rows(), F32, |_| {
        Ok(Kernel::new(|args| {
            let (losses, weights) = (args.input(0), (args.input_count() > 1).then(|| args.input(1)));
            total_losses(losses, weights, args.output(0))
        }))
    })?;
    registry.define(OpSchema::new("inspect", inspect_shape), F64, inspect_kernel)?;

    let square_sum = OpSchema::new("square_sum", |cx| {
        check_gradients(cx.inputs()).map(|()| vec![Output::New(VarType::fixed(DType::F64, [1]))])
    });
    // A place that owns no gradient has no input, and so asks for the kernel by the output's dtype.
    registry.define(square_sum, &[DType::F32, DType::F64], |_| {
        Ok(Kernel::new(|args| {
            let sums = (0..args.input_count()).map(|index| sum_of_squares(args.input(index)));
            args.output(0)[0] = sums.fold(0.0, |total, sum| total + sum);
            Ok(())
        }))
    })?;
    registry.define(OpSchema::new("gate", gate_shape).fence(), F64, gate_kernel)
}

fn total_losses(losses: &[f32], weights: Option<&[f32]>, report: &mut [f64]) -> Result<()> {
    report.fill(0.0);
    for (row, &loss) in losses.iter().enumerate() {
        let weight = weights.map_or(1.0, |weights| f64::from(weights[row]));
        ensure!(
            weight >= 0.0 && weight.is_finite(),
            "a row's weight must be finite and not negative, but is {weight}"
        );
        if weight > 0.0 {
            report[report::LOSS] += weight * f64::from(loss);
            report[report::WEIGHT] += weight;
        }
    }
    Ok(())
}

fn check_gradients(gradients: &[VarType]) -> Result<()> {
    match gradients.iter().find(|ty| ty.dtype() != DType::F32) {
        Some(ty) => bail!("gradients must be f32, but one is {ty}"),
        None => Ok(()),
    }
}

/// The inputs are the report, then gradients, which the attribute `variables` numbers.
fn inspect_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    ensure!(cx.inputs().first() == Some(&report_type()), "the first input must be {}", report_type());
    ensure!(
        cx.op().ints("variables")?.len() == cx.inputs().len() - 1,
        "`variables` must number each gradient"
    );
    check_gradients(&cx.inputs()[1..]).map(|()| vec![Output::InPlace(0)])
}

fn inspect_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let variables = request.op().ints("variables")?.to_vec();
    Ok(Kernel::new(move |args| {
        for (index, &variable) in variables.iter().enumerate() {
            let largest = f64::from(largest_magnitude(args.input(index + 1)));
            let report = args.output::<f64>(0);
            // Ties go to the lowest number, so that the order of inspection does not matter.
            if (largest, -variable as f64) > (report[report::LARGEST], -report[report::VARIABLE]) {
                report[report::LARGEST] = largest;
                report[report::VARIABLE] = variable as f64;
            }
        }
        Ok(())
    }))
}

/// Infinite if any value is not finite. Without their sign, floats order as their bits do.
fn largest_magnitude(values: &[f32]) -> f32 {
    let bits = vectorized(
        #[inline(always)]
        || {
            let mut largest = 0;
            for value in values {
                largest = value.abs().to_bits().max(largest);
            }
            largest
        },
    );
    f32::from_bits(bits.min(f32::INFINITY.to_bits()))
}

/// Sums in a fixed number of lanes, so the bits depend on neither the processor nor the buckets.
fn sum_of_squares(values: &[f32]) -> f64 {
    const LANES: usize = 32;
    vectorized(
        #[inline(always)]
        || {
            let mut lanes = [0.0; LANES];
            let (blocks, rest) = values.as_chunks::<LANES>();
            for block in blocks {
                for (lane, &value) in lanes.iter_mut().zip(block) {
                    *lane += f64::from(value) * f64::from(value);
                }
            }
            rest.iter().map(|&value| f64::from(value) * f64::from(value)).chain(lanes).sum()
        },
    )
}

/// The inputs are the verdict, every place's report and, with `clip_norm`, the squared norm.
fn gate_shape(cx: &ShapeContext<'_>) -> Result<Vec<Output>> {
    let mut expected =
        vec![verdict_type(), VarType::fixed(DType::F64, [report::LEN * cx.places() * cx.world().size()])];
    if cx.op().attr("clip_norm").is_some() {
        expected.push(VarType::fixed(DType::F64, [1]));
    }
    ensure!(cx.inputs() == expected, "expected a verdict, each place's report and, to clip, a squared norm");
    Ok(vec![Output::InPlace(0)])
}

/// The attribute `gradients` says what was exchanged: the loss's `"sum"` over rows, that sum over
/// the row count (`"mean"`), or something `"scaled"` by the user, to be taken as it is.
fn gate_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let op = request.op();
    let clip_norm = op.attr("clip_norm").map(|_| op.float("clip_norm")).transpose()?;
    let divided_by = match op.text("gradients")? {
        "sum" => Some(1.0),
        "mean" => Some(request.total_rows() as f64),
        "scaled" => None,
        other => bail!("`gradients` must be sum, mean or scaled, but is `{other}`"),
    };
    Ok(Kernel::new(move |args| {
        let reports = args.input::<f64>(1).as_chunks::<{ report::LEN }>().0;
        let total = |field: usize| reports.iter().map(|report| report[field]).sum::<f64>();
        let weight = total(report::WEIGHT);
        let mut factor = divided_by.map_or(1.0, |divided_by| divided_by / weight);
        let norm = clip_norm.map_or(0.0, |_| args.input::<f64>(2)[0].sqrt() * factor);
        if let Some(limit) = clip_norm {
            factor *= (limit / (norm + 1e-6)).min(1.0);
        }
        // Finite gradients that could overflow when added up count as not finite too.
        let is_finite = total(report::LARGEST) <= f64::from(f32::MAX);
        let largest = |place: &usize| reports[*place][report::LARGEST];
        let worst = (0..reports.len()).rev().max_by(|a, b| largest(a).total_cmp(&largest(b))).unwrap_or(0);

        let verdict = args.output::<f64>(0);
        verdict[verdict::APPLY] = f64::from(is_finite && weight > 0.0);
        verdict[verdict::UPDATES] += verdict[verdict::APPLY];
        verdict[verdict::WEIGHT] = weight;
        [verdict[verdict::FACTOR], verdict[verdict::LOSS], verdict[verdict::NORM]] =
            if weight > 0.0 { [factor, total(report::LOSS) / weight, norm] } else { [0.0; 3] };
        [verdict[verdict::BAD_VARIABLE], verdict[verdict::BAD_PLACE]] =
            if is_finite { [-1.0; 2] } else { [reports[worst][report::VARIABLE], worst as f64] };
        Ok(())
    }))
}

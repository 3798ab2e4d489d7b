//! Filling each place's report, and coming to the verdict on all of them.

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::step::{Gate, Inspect, report, verdict};

use crate::define::{F32, F64, FLOATS, define};
use crate::simd::vectorized;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "loss_totals", F32, |_| {
        Ok(Kernel::new(|args| {
            let (losses, weights) = (args.input(0), (args.input_count() > 1).then(|| args.input(1)));
            total_losses(losses, weights, args.output(0))
        }))
    })?;
    define(kernels, "inspect", F64, inspect_kernel)?;
    // A place that owns no gradient has no input, and so asks for the kernel by the output's dtype.
    define(kernels, "square_sum", FLOATS, |_| {
        Ok(Kernel::new(|args| {
            let sums = (0..args.input_count()).map(|index| sum_of_squares(args.input(index)));
            args.output(0)[0] = sums.fold(0.0, |total, sum| total + sum);
            Ok(())
        }))
    })?;
    define(kernels, "gate", F64, gate_kernel)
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

fn inspect_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let Inspect { variables } = Inspect::of(request.op())?;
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

fn gate_kernel(request: &KernelRequest<'_>) -> Result<Kernel> {
    let Gate { gradients, clip_norm } = Gate::of(request.op())?;
    let divided_by = gradients.divisor(request.total_rows());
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

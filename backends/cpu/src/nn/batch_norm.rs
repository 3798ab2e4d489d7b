//! Batch normalisation: the moments of each channel, the statistics that follow, and their use.

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::{ChannelStatistics, UpdateRunning};
use oarlock_ops::step::verdict;
use oarlock_ops::tensor::channels;

use crate::define::{F32, define};
use crate::simd::vectorized;
use crate::strided;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "channel_moments", F32, moments)?;
    define(kernels, "channel_statistics", F32, statistics)?;
    define(kernels, "update_running", F32, update_running)?;
    define(kernels, "batch_norm", F32, normalise)?;
    define(kernels, "batch_norm_sums", F32, gradient_sums)?;
    define(kernels, "batch_norm_grad", F32, backward)
}

/// A batch is rows of `channels` runs of `inner` elements.
#[derive(Clone, Copy)]
struct Batch {
    channels: usize,
    inner: usize,
}

impl Batch {
    fn of(request: &KernelRequest<'_>) -> Self {
        let [channels, inner] = channels(&request.inputs()[0]);
        Self { channels, inner }
    }

    fn width(self) -> usize {
        self.channels * self.inner
    }

    /// Whether its runs are long, as those of images are. Their sums are then taken in lanes, since one chain
    /// would be slow and lose precision.
    fn has_images(self) -> bool {
        self.inner >= 32
    }

    /// Each run of the batch, with its channel.
    #[inline(always)]
    fn runs(self, values: &[f32]) -> impl Iterator<Item = (&[f32], usize)> {
        strided::rows(values, self.inner).zip((0..self.channels).cycle())
    }

    /// Visits each element of one row, with its channel.
    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(usize, usize)) {
        if self.inner == 1 {
            for channel in 0..self.channels {
                visit(channel, channel);
            }
            return;
        }
        for channel in 0..self.channels {
            for index in channel * self.inner..(channel + 1) * self.inner {
                visit(index, channel);
            }
        }
    }
}

/// The `N` equal rows of a matrix.
#[inline(always)]
fn rows<T, const N: usize>(values: &[T], width: usize) -> [&[T]; N] {
    std::array::from_fn(|row| &values[row * width..][..width])
}

/// The mean and the biased variance, from one channel's moments.
fn mean_and_variance(count: f64, sum: f64, squares: f64) -> (f64, f64) {
    let mean = sum / count.max(1.0);
    let variance = squares / count.max(1.0) - mean * mean;
    (mean, if variance < 0.0 { 0.0 } else { variance })
}

/// The sum of a run's values, and that of their squares.
#[inline(always)]
fn moments_of(run: &[f32]) -> [f64; 2] {
    const LANES: usize = 8;
    let ((chunks, rest), mut sums, mut squares) = (run.as_chunks::<LANES>(), [0.0; LANES], [0.0; LANES]);
    let mut last = [0.0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    for chunk in chunks.iter().chain([&last]) {
        for lane in 0..LANES {
            let value = f64::from(chunk[lane]);
            sums[lane] += value;
            squares[lane] += value * value;
        }
    }
    [sums.iter().sum(), squares.iter().sum()]
}

fn moments(request: &KernelRequest<'_>) -> Result<Kernel> {
    let batch = Batch::of(request);
    Ok(Kernel::new(move |args| {
        let values = args.input::<f32>(0);
        let (counts, sums) = args.output::<f64>(0).split_at_mut(batch.channels);
        counts.fill((values.len() / batch.channels.max(1)) as f64);
        sums.fill(0.0);
        let (sums, squares) = sums.split_at_mut(batch.channels);
        vectorized(
            #[inline(always)]
            move || {
                if batch.has_images() {
                    for (run, channel) in batch.runs(values) {
                        let [sum, square] = moments_of(run);
                        sums[channel] += sum;
                        squares[channel] += square;
                    }
                    return;
                }
                for row in strided::rows(values, batch.width()) {
                    batch.for_each(|index, channel| {
                        let value = f64::from(row[index]);
                        sums[channel] += value;
                        squares[channel] += value * value;
                    });
                }
            },
        );
        Ok(())
    }))
}

fn statistics(request: &KernelRequest<'_>) -> Result<Kernel> {
    let epsilon = ChannelStatistics::of(request.op())?.epsilon;
    Ok(Kernel::new(move |args| {
        let (means, variances) = (args.input::<f32>(0), args.input::<f32>(1));
        let moments = (args.input_count() > 2).then(|| rows::<f64, 3>(args.input(2), means.len()));
        let statistics = args.output::<f64>(0);
        for channel in 0..means.len() {
            let (count, (mean, variance)) = match moments.map(|rows| rows.map(|row| row[channel])) {
                Some([count, sum, squares]) => (count, mean_and_variance(count, sum, squares)),
                None => (0.0, (means[channel].into(), variances[channel].into())),
            };
            for (row, value) in [count, mean, (variance + epsilon).sqrt().recip()].into_iter().enumerate() {
                statistics[row * means.len() + channel] = value;
            }
        }
        Ok(())
    }))
}

fn update_running(request: &KernelRequest<'_>) -> Result<Kernel> {
    let momentum = UpdateRunning::of(request.op())?.momentum;
    Ok(Kernel::new(move |args| {
        let (moments, verdict) = (args.input::<f64>(2), args.input::<f64>(3));
        if verdict[verdict::APPLY] == 0.0 {
            return Ok(());
        }
        let [means, variances] = args.outputs::<f32, 2>([0, 1]);
        let blend =
            |old: &mut f32, new: f64| *old = ((1.0 - momentum) * f64::from(*old) + momentum * new) as f32;
        let moments = rows::<f64, 3>(moments, means.len());
        for channel in 0..means.len() {
            let [count, sum, squares] = moments.map(|row| row[channel]);
            let (mean, variance) = mean_and_variance(count, sum, squares);
            if count > 0.0 {
                blend(&mut means[channel], mean);
            }
            // One value says nothing of the variance.
            if count > 1.0 {
                blend(&mut variances[channel], variance * count / (count - 1.0));
            }
        }
        Ok(())
    }))
}

#[inline(always)]
fn standardise(value: f32, mean: f64, factor: f64) -> f32 {
    ((f64::from(value) - mean) * factor) as f32
}

fn normalise(request: &KernelRequest<'_>) -> Result<Kernel> {
    let batch = Batch::of(request);
    Ok(Kernel::new(move |args| {
        let [values, scales, biases] = [0, 1, 2].map(|input| args.input::<f32>(input));
        let [_, means, factors] = rows(args.input::<f64>(3), batch.channels);
        let results = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                if batch.has_images() {
                    for (results, (run, channel)) in results.chunks_mut(batch.inner).zip(batch.runs(values)) {
                        let (mean, factor) = (means[channel], factors[channel]);
                        let (scale, bias) = (scales[channel], biases[channel]);
                        strided::combine_run(results, run, |_, x| {
                            standardise(x, mean, factor) * scale + bias
                        });
                    }
                    return;
                }
                for (results, row) in
                    strided::rows_mut(results, batch.width()).zip(strided::rows(values, batch.width()))
                {
                    batch.for_each(|index, channel| {
                        let standard = standardise(row[index], means[channel], factors[channel]);
                        results[index] = standard * scales[channel] + biases[channel];
                    });
                }
            },
        );
        Ok(())
    }))
}

/// Each channel's sum of gradients, and of gradients times standardised values.
fn gradient_sums(request: &KernelRequest<'_>) -> Result<Kernel> {
    let batch = Batch::of(request);
    Ok(Kernel::new(move |args| {
        let [grads, values] = [0, 1].map(|input| args.input::<f32>(input));
        let [_, means, factors] = rows(args.input::<f64>(2), batch.channels);
        let sums = args.output::<f32>(0);
        sums.fill(0.0);
        let (plain, weighted) = sums.split_at_mut(batch.channels);
        vectorized(
            #[inline(always)]
            move || {
                if batch.has_images() {
                    for (grads, (run, channel)) in grads.chunks(batch.inner).zip(batch.runs(values)) {
                        let (mean, factor) = (means[channel], factors[channel]);
                        plain[channel] += strided::sum(grads);
                        weighted[channel] +=
                            strided::sum_pairs(grads, run, |grad, x| grad * standardise(x, mean, factor));
                    }
                    return;
                }
                for (grads, row) in
                    strided::rows(grads, batch.width()).zip(strided::rows(values, batch.width()))
                {
                    batch.for_each(|index, channel| {
                        plain[channel] += grads[index];
                        weighted[channel] +=
                            grads[index] * standardise(row[index], means[channel], factors[channel]);
                    });
                }
            },
        );
        Ok(())
    }))
}

fn backward(request: &KernelRequest<'_>) -> Result<Kernel> {
    let batch = Batch::of(request);
    Ok(Kernel::new(move |args| {
        let (values, scales) = (args.input::<f32>(1), args.input::<f32>(3));
        let [counts, means, factors] = rows(args.input::<f64>(2), batch.channels);
        let [plain, weighted] = rows(args.input::<f32>(4), batch.channels);
        let share = counts.first().map_or(0.0, |count| count.recip() as f32);
        let grads = args.output::<f32>(0);
        vectorized(
            #[inline(always)]
            move || {
                if batch.has_images() {
                    for (grads, (run, channel)) in grads.chunks_mut(batch.inner).zip(batch.runs(values)) {
                        let (mean, factor) = (means[channel], factors[channel]);
                        let (plain, weighted, scale) =
                            (plain[channel], weighted[channel], scales[channel] * factor as f32);
                        strided::combine_run(grads, run, |grad, x| {
                            (grad - (plain + standardise(x, mean, factor) * weighted) * share) * scale
                        });
                    }
                    return;
                }
                for (grads, row) in
                    strided::rows_mut(grads, batch.width()).zip(strided::rows(values, batch.width()))
                {
                    batch.for_each(|index, channel| {
                        let standard = standardise(row[index], means[channel], factors[channel]);
                        let common = (plain[channel] + standard * weighted[channel]) * share;
                        grads[index] = (grads[index] - common) * (scales[channel] * factors[channel] as f32);
                    });
                }
            },
        );
        Ok(())
    }))
}

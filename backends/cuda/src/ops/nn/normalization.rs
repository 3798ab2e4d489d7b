//! Softmax, layer normalisation and batch normalisation.

use anyhow::Result;
use oarlock_backend::{Args, Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::{ChannelStatistics, LayerNorm, LayerNormGrad, UpdateRunning};
use oarlock_ops::tensor::{channels, trailing};

use crate::driver::Address;
use crate::ops::define::{F32, define, input, optional_input, output, per_element};
use crate::queue::Queue;

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    for (op, name, is_log) in [
        ("softmax", "softmax_forward", 0),
        ("softmax_grad", "softmax_backward", 0),
        ("log_softmax", "softmax_forward", 1),
        ("log_softmax_grad", "softmax_backward", 1),
    ] {
        define(kernels, op, F32, move |request, queue| {
            let width = trailing(&request.inputs()[0], 1);
            Ok(Kernel::new(move |args| {
                let values = output(args, 0);
                let rest = [values.address, optional_input(args, 1), is_log];
                queue.for_rows(name, values.count / width.max(1), width, &rest)
            }))
        })?;
    }
    define(kernels, "layer_norm", F32, |request, queue| {
        let LayerNorm { dimensions, epsilon } = LayerNorm::of(request.op())?;
        let width = trailing(&request.inputs()[0], dimensions);
        Ok(Kernel::new(move |args| {
            let factors = output(args, 1);
            let rest = [output(args, 0).address, 0, factors.address, epsilon.to_bits()];
            queue.for_rows("layer_norm_forward", factors.count, width, &rest)
        }))
    })?;
    define(kernels, "layer_norm_grad", F32, |request, queue| {
        let width = trailing(&request.inputs()[0], LayerNormGrad::of(request.op())?.dimensions);
        Ok(Kernel::new(move |args| {
            let factors = input(args, 2);
            let rest = [output(args, 0).address, input(args, 1).address, factors.address, 0];
            queue.for_rows("layer_norm_backward", factors.count, width, &rest)
        }))
    })?;
    register_batch_norm(kernels)
}

fn register_batch_norm(kernels: &mut Kernels) -> Result<()> {
    define(kernels, "channel_moments", F32, |request, queue| {
        Ok(channel_sums(request, queue, "channel_moments", |args| [input(args, 0).address, 0, 0]))
    })?;
    define(kernels, "batch_norm_sums", F32, |request, queue| {
        Ok(channel_sums(request, queue, "batch_norm_sums", |args| {
            [1, 0, 2].map(|index| input(args, index).address)
        }))
    })?;
    define(kernels, "channel_statistics", F32, |request, queue| {
        let epsilon = ChannelStatistics::of(request.op())?.epsilon;
        Ok(per_element(queue, "channel_statistics", &[0, 1, 2], vec![epsilon.to_bits()]))
    })?;
    define(kernels, "update_running", F32, |request, queue| {
        let momentum = UpdateRunning::of(request.op())?.momentum.to_bits();
        Ok(Kernel::new(move |args| {
            let means = output(args, 0);
            let rest = [output(args, 1).address, input(args, 2).address, input(args, 3).address, momentum];
            queue.for_each("update_running", means.count, &[&means.words(), &rest])
        }))
    })?;
    for (op, name, inputs) in [
        ("batch_norm", "batch_norm_forward", &[0, 1, 2, 3]),
        ("batch_norm_grad", "batch_norm_backward", &[1, 3, 4, 2]),
    ] {
        define(kernels, op, F32, move |request, queue| {
            let channels = channels(&request.inputs()[0]).map(|size| size as u64);
            Ok(per_element(queue, name, inputs, channels.into()))
        })?;
    }
    Ok(())
}

/// `addresses` gives those of the values, their gradients and the statistics.
fn channel_sums(
    request: &KernelRequest<'_>,
    queue: Queue,
    name: &'static str,
    addresses: fn(&Args<'_>) -> [Address; 3],
) -> Kernel {
    let [count, inner] = channels(&request.inputs()[0]);
    Kernel::new(move |args| {
        let [values, grads, statistics] = addresses(args);
        let rest = [values, output(args, 0).address, grads, statistics, count as u64, inner as u64];
        queue.for_rows(name, count, input(args, 0).count / count.max(1), &rest)
    })
}

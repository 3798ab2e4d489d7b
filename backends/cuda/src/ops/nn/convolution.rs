//! Convolution and pooling.

use anyhow::Result;
use oarlock_backend::{Args, Kernel, Kernels};
use oarlock_ir::{Attributes, VarType};
use oarlock_ops::nn::{Convolution, Pool, Slide};

use crate::driver::Address;
use crate::ops::define::{F32, define, input, optional_input, output, per_element};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    for (op, name) in [(Convolution::FORWARD, "conv_forward"), (Convolution::TRANSPOSE, "conv_transpose")] {
        define(kernels, op, F32, move |request, queue| {
            Ok(per_element(
                queue,
                name,
                &[0, 1, 2],
                shape(Convolution::of(request.op())?, &request.inputs()[1]),
            ))
        })?;
    }
    define(kernels, Convolution::WEIGHT_GRAD, F32, |request, queue| {
        let weight = &request.outputs()[0];
        let (shape, channels) = (shape(Convolution::of(request.op())?, weight), weight.dims()[0]);
        Ok(Kernel::new(move |args| {
            let (gradient, results) = (output(args, 0), input(args, 1));
            let rest = [&[gradient.address, input(args, 0).address, results.address], &shape[..]].concat();
            queue.for_rows("conv_weight_grad", gradient.count, results.count / channels, &rest)
        }))
    })?;
    type Winners = fn(&Args<'_>) -> Address;
    let pools: [(_, _, Winners); _] = [
        (Pool::MAX, "pool_forward", |args| output(args, 1).address),
        (Pool::SUM, "pool_forward", |_| 0),
        (Pool::MAX_GRAD, "pool_backward", |args| optional_input(args, 1)),
        (Pool::SUM_GRAD, "pool_backward", |_| 0),
    ];
    pools.into_iter().try_for_each(|(op, name, winners)| {
        define(kernels, op, F32, move |request, queue| {
            let Pool { down, across } = Pool::of(request.op())?;
            let slides = words([down, across], &[]);
            Ok(Kernel::new(move |args| {
                let (made, read) = (output(args, 0), [input(args, 0).address, winners(args)]);
                queue.for_each(name, made.count, &[&made.words(), &read, &slides])
            }))
        })
    })
}

fn words(slides: [Slide; 2], rest: &[usize]) -> Vec<u64> {
    slides.map(Slide::numbers).as_flattened().iter().chain(rest).map(|&number| number as u64).collect()
}

/// A kernel's `ConvShape`.
fn shape(Convolution { down, across, groups }: Convolution, weight: &VarType) -> Vec<u64> {
    words([down, across], &[groups, weight.dims()[1], weight.dims()[0] / groups])
}

//! Convolutions, an image at a time, so that any block of rows gives the same bits.
//!
//! Both algorithms come down to matrix products. `unfolded` serves every shape, and `winograd` needs less
//! than half of its multiplications for the commonest one.

mod algorithm;
mod transpose;
mod unfolded;
mod winograd;

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::Attributes;
use oarlock_ops::nn::Convolution;

use self::algorithm::{Mapping, Shape, WeightSums};
use crate::define::{F32, define};

pub(super) fn register(kernels: &mut Kernels) -> Result<()> {
    define(kernels, Convolution::FORWARD, F32, |request| {
        let shape = Shape::new(Convolution::of(request.op())?, &request.inputs()[1]);
        Ok(match winograd::suits(shape) {
            true => mapping_kernel(winograd::Filter::new(shape, false)?, shape.lens()),
            false => mapping_kernel(unfolded::Forward::new(shape)?, shape.lens()),
        })
    })?;
    define(kernels, Convolution::TRANSPOSE, F32, |request| {
        let shape = Shape::new(Convolution::of(request.op())?, &request.inputs()[1]);
        let [image, result] = shape.lens();
        Ok(match winograd::suits(shape) {
            true => mapping_kernel(winograd::Filter::new(shape, true)?, [result, image]),
            false => mapping_kernel(unfolded::Transpose::new(shape)?, [result, image]),
        })
    })?;
    define(kernels, Convolution::WEIGHT_GRAD, F32, |request| {
        let shape = Shape::new(Convolution::of(request.op())?, &request.outputs()[0]);
        Ok(match winograd::suits(shape) {
            true => sums_kernel(request, winograd::Sums::new(shape)?, shape.lens()),
            false => sums_kernel(request, unfolded::Sums::new(shape)?, shape.lens()),
        })
    })
}

/// `lens` are those of one input and of one output.
fn mapping_kernel(mut mapping: impl Mapping, lens: [usize; 2]) -> Kernel {
    let mut last_first_row = usize::MAX;
    Kernel::new(move |args| {
        let (inputs, weight) = (args.input::<f32>(0), args.input::<f32>(1));
        let bias = (args.input_count() > 2).then(|| args.input::<f32>(2));
        // The blocks of one run come in order, and the weight changes only between runs.
        if args.first_row() <= std::mem::replace(&mut last_first_row, args.first_row()) {
            mapping.prepare(weight);
        }
        for (input, output) in inputs.chunks(lens[0]).zip(args.output(0).chunks_mut(lens[1])) {
            mapping.apply(input, weight, bias, output);
        }
        Ok(())
    })
}

/// The sums stay in the algorithm's own form until the place's last image has been added.
fn sums_kernel(request: &KernelRequest<'_>, mut sums: impl WeightSums, lens: [usize; 2]) -> Kernel {
    let (total, mut seen) = (request.inputs()[0].elements(request.rows()), 0);
    Kernel::new(move |args| {
        let (images, results) = (args.input::<f32>(0), args.input::<f32>(1));
        if args.first_row() == 0 {
            seen = 0;
            sums.clear();
        }
        images
            .chunks(lens[0])
            .zip(results.chunks(lens[1]))
            .for_each(|(image, result)| sums.add(image, result));
        seen += images.len();
        if Some(seen) == total {
            sums.finish(args.output(0));
        }
        Ok(())
    })
}

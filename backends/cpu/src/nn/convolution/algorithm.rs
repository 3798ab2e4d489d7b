//! What an algorithm for convolutions is given, and what it does with one image.

use oarlock_ir::VarType;
use oarlock_ops::nn::{Convolution, Slide};

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub down: Slide,
    pub across: Slide,
    pub groups: usize,
    /// The channels of one group of an image.
    pub inputs: usize,
    /// Those of a result.
    pub outputs: usize,
}

impl Shape {
    pub fn new(Convolution { down, across, groups }: Convolution, weight: &VarType) -> Self {
        Self { down, across, groups, inputs: weight.dims()[1], outputs: weight.dims()[0] / groups }
    }

    /// The elements of an image and of a result.
    pub fn lens(self) -> [usize; 2] {
        let Self { down, across, groups, inputs, outputs } = self;
        [groups * inputs * down.image * across.image, groups * outputs * down.result * across.result]
    }
}

/// Makes results of images, or the other way round.
pub(super) trait Mapping: Send + 'static {
    /// Called whenever the weight may have changed.
    fn prepare(&mut self, _weight: &[f32]) {}

    fn apply(&mut self, input: &[f32], weight: &[f32], bias: Option<&[f32]>, output: &mut [f32]);
}

/// Adds up a weight's gradient.
pub(super) trait WeightSums: Send + 'static {
    fn clear(&mut self);

    fn add(&mut self, image: &[f32], result: &[f32]);

    fn finish(&mut self, gradient: &mut [f32]);
}

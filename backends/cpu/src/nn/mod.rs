//! The kernels of layers and losses.

pub(crate) mod batch_norm;
mod cells;
mod convolution;
pub(crate) mod dropout;
pub(crate) mod layer_norm;
pub(crate) mod loss;
pub(crate) mod noise;
mod plane;
mod pool;
mod recurrent;
pub(crate) mod sequence;
pub(crate) mod softmax;

pub(crate) const FAMILIES: &[fn(&mut oarlock_backend::Kernels) -> anyhow::Result<()>] = &[
    batch_norm::register,
    convolution::register,
    dropout::register,
    layer_norm::register,
    loss::register,
    pool::register,
    recurrent::register,
    noise::register,
    sequence::register,
    softmax::register,
];

//! The layers and losses of neural networks.

pub(crate) mod activation;
pub(crate) mod batch_norm;
pub(crate) mod dropout;
pub(crate) mod layer_norm;
pub(crate) mod loss;
pub(crate) mod sequence;
pub(crate) mod softmax;

pub use batch_norm::{BatchNorm, ChannelStatistics, UpdateRunning};
pub use dropout::{Advance, Dropout, Masks, position, position_type};
pub use layer_norm::{LayerNorm, LayerNormGrad};
pub use sequence::{Pooling, SequencePool};

pub(crate) const FAMILIES: &[fn(&mut oarlock_ir::Schemas) -> anyhow::Result<()>] = &[
    activation::register,
    batch_norm::register,
    dropout::register,
    layer_norm::register,
    loss::register,
    sequence::register,
    softmax::register,
];

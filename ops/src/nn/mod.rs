//! The layers and losses of neural networks.

pub(crate) mod activation;
pub(crate) mod batch_norm;
pub(crate) mod convolution;
pub(crate) mod dropout;
pub(crate) mod group_norm;
pub(crate) mod layer_norm;
pub(crate) mod loss;
pub(crate) mod noise;
pub(crate) mod pool;
pub(crate) mod recurrent;
pub(crate) mod sequence;
pub(crate) mod softmax;
pub(crate) mod window;

pub use batch_norm::{BatchNorm, ChannelStatistics, UpdateRunning};
pub use convolution::{Conv, Convolution};
pub use dropout::{Advance, Dropout, Masks, position, position_type};
pub use layer_norm::{LayerNorm, LayerNormGrad};
pub use noise::{Distribution, Noise};
pub use pool::Pool;
pub use recurrent::{Cell, Recurrence, Recurrent, States};
pub use sequence::{Pooling, SequencePool};
pub use window::{Slide, Window};

pub(crate) const FAMILIES: &[fn(&mut oarlock_ir::Schemas) -> anyhow::Result<()>] = &[
    activation::register,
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

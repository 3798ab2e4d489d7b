//! Ops on tensors as such: arithmetic, products, sums, and moving or picking elements.

pub(crate) mod arithmetic;
pub(crate) mod axes;
pub(crate) mod batched_matmul;
pub(crate) mod broadcast;
pub(crate) mod cast;
pub(crate) mod concat;
pub(crate) mod constant;
pub(crate) mod cumsum;
pub(crate) mod elements;
pub(crate) mod embedding;
pub(crate) mod logic;
pub(crate) mod matmul;
pub(crate) mod order;
pub(crate) mod pad;
pub(crate) mod product;
pub(crate) mod reduce;
pub(crate) mod scale;
pub(crate) mod sums;
pub(crate) mod take;
pub(crate) mod view;
pub(crate) mod walk;

pub use arithmetic::BITWISE_AND;
pub use axes::{Along, Dims, around, channels, row_dims, row_width, trailing};
pub use cast::Cast;
pub use cumsum::Cumsum;
pub use elements::{PUT_ALONG, Picks, PutAlong, Scatter, TAKE_ALONG};
pub use embedding::Height;
pub use matmul::Transposes;
pub use order::{Argsort, Order};
pub use pad::Padding;
pub use product::{Factor, JointProduct, Pack, Product};
pub use take::TakeGrad;
pub use view::View;
pub use walk::{Loop, Walk};

pub(crate) const FAMILIES: &[fn(&mut oarlock_ir::Schemas) -> anyhow::Result<()>] = &[
    arithmetic::register,
    batched_matmul::register,
    broadcast::register,
    cast::register,
    concat::register,
    cumsum::register,
    elements::register,
    embedding::register,
    logic::register,
    matmul::register,
    order::register,
    product::register,
    scale::register,
    sums::register,
    take::register,
    view::register,
];

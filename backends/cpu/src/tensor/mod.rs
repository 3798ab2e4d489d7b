//! The kernels of the ops on tensors as such.

pub(crate) mod arithmetic;
pub(crate) mod cast;
pub(crate) mod concat;
pub(crate) mod cumsum;
pub(crate) mod elements;
pub(crate) mod elementwise;
pub(crate) mod embedding;
pub(crate) mod joint_product;
pub(crate) mod logic;
pub(crate) mod matmul;
pub(crate) mod merge_rows;
pub(crate) mod order;
pub(crate) mod scale;
pub(crate) mod sums;
pub(crate) mod take;
pub(crate) mod view;

pub(crate) const FAMILIES: &[fn(&mut oarlock_backend::Kernels) -> anyhow::Result<()>] = &[
    arithmetic::register,
    cast::register,
    concat::register,
    cumsum::register,
    elements::register,
    elementwise::register,
    embedding::register,
    joint_product::register,
    logic::register,
    matmul::register,
    order::register,
    scale::register,
    sums::register,
    take::register,
    view::register,
];

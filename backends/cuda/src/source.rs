//! The CUDA C that NVRTC compiles when a GPU is opened.

use std::sync::LazyLock;

use crate::{formulas, layouts};

const COMMON: &str = include_str!("../kernels/common.cu");

/// A file may use what those before it define.
const KERNELS: &str = concat!(
    include_str!("../kernels/comm/combine.cu"),
    include_str!("../kernels/tensor/movement.cu"),
    include_str!("../kernels/tensor/elementwise.cu"),
    include_str!("../kernels/tensor/arithmetic.cu"),
    include_str!("../kernels/tensor/sums.cu"),
    include_str!("../kernels/tensor/matmul.cu"),
    include_str!("../kernels/step/accumulate.cu"),
    include_str!("../kernels/step/gate.cu"),
    include_str!("../kernels/step/update.cu"),
    include_str!("../kernels/step/dgc.cu"),
    include_str!("../kernels/nn/loss.cu"),
    include_str!("../kernels/nn/normalization.cu"),
    include_str!("../kernels/nn/dropout.cu"),
    include_str!("../kernels/tensor/embedding.cu"),
    include_str!("../kernels/nn/sequence.cu"),
    include_str!("../kernels/sparse/table.cu"),
);

/// The source of every kernel, with the formulas that they call.
pub fn kernel_source() -> &'static str {
    static SOURCE: LazyLock<String> =
        LazyLock::new(|| [&layouts::source(), COMMON, &formulas::source(), KERNELS].join("\n"));
    &SOURCE
}

/// The kernels in [`kernel_source`].
pub fn kernel_names() -> impl Iterator<Item = &'static str> {
    KERNELS.lines().filter_map(|line| Some(line.strip_prefix("KERNEL(")?.split_once(',')?.0))
}

//! The CUDA C that NVRTC compiles when a GPU is opened, and what later modules start with.

use std::sync::LazyLock;

use oarlock_ops::nn::position;
use oarlock_ops::step::{report, verdict};

use crate::driver::{MAX_WORDS, Module, THREADS};
use crate::formulas;
use crate::queue::{CHUNK, FAN, MAX_LOOPS, STRIP, TABLE_ENTRIES};
use crate::settings::MAX_PLACES;

const PRELUDE: &str = include_str!("../kernels/prelude.cu");
const NUMBERS: &str = include_str!("../kernels/numbers.cu");
const TILES: &str = include_str!("../kernels/fused/tiles.cu");
const COMMON: &str = include_str!("../kernels/common.cu");

/// A file may use what those before it define.
const KERNELS: &str = concat!(
    include_str!("../kernels/feed.cu"),
    include_str!("../kernels/comm/combine.cu"),
    include_str!("../kernels/comm/rows.cu"),
    include_str!("../kernels/tensor/movement.cu"),
    include_str!("../kernels/tensor/elementwise.cu"),
    include_str!("../kernels/tensor/arithmetic.cu"),
    include_str!("../kernels/tensor/matmul.cu"),
    include_str!("../kernels/tensor/positions.cu"),
    include_str!("../kernels/tensor/sums.cu"),
    include_str!("../kernels/step/accumulate.cu"),
    include_str!("../kernels/step/gate.cu"),
    include_str!("../kernels/step/update.cu"),
    include_str!("../kernels/step/dgc.cu"),
    include_str!("../kernels/nn/loss.cu"),
    include_str!("../kernels/nn/normalization.cu"),
    include_str!("../kernels/nn/convolution.cu"),
    include_str!("../kernels/nn/recurrent.cu"),
    include_str!("../kernels/nn/dropout.cu"),
    include_str!("../kernels/nn/noise.cu"),
    include_str!("../kernels/tensor/embedding.cu"),
    include_str!("../kernels/nn/sequence.cu"),
    include_str!("../kernels/sparse/table.cu"),
);

/// The kernels of the standard ops, with the formulas that they call.
pub fn standard_module() -> &'static Module {
    static MODULE: LazyLock<Module> = LazyLock::new(|| Module {
        source: [&prelude(THREADS, None), NUMBERS, &layouts(), COMMON, &formulas::source(), KERNELS]
            .join("\n"),
        kernels: kernel_names().map(String::from).collect(),
    });
    &MODULE
}

/// What every module starts with. Its kernels have at most `threads` in a block and, if given, take
/// exactly `words`.
pub(crate) fn prelude(threads: usize, words: Option<usize>) -> String {
    let fits = words.map_or(format!("<= {}", 8 * MAX_WORDS), |words| format!("== {}", 8 * words));
    format!("#define THREADS {threads}\n#define FITS_LAUNCH(bytes) ((bytes) {fits})\n{PRELUDE}")
}

/// What comes before the kernels that are printed for fused ops.
pub(crate) fn for_generated() -> String {
    [&prelude(THREADS, None), NUMBERS, &format!("#define FAN {FAN}u"), &formulas::exp_of_negative(), TILES]
        .join("\n")
}

/// The kernels in [`standard_module`].
pub fn kernel_names() -> impl Iterator<Item = &'static str> {
    COMMON
        .lines()
        .chain(KERNELS.lines())
        .filter_map(|line| Some(line.strip_prefix("KERNEL(")?.split_once(',')?.0))
}

/// Prints as C the sizes and layouts on which the host and the kernels must agree, so that each is written
/// once, in Rust.
fn layouts() -> String {
    let constants = [
        ("TABLE_ENTRIES", TABLE_ENTRIES),
        ("CHUNK", CHUNK),
        ("MAX_LOOPS", MAX_LOOPS),
        ("STRIP", STRIP),
        ("MAX_PLACES", MAX_PLACES),
        ("POSITION_ROWS", position::ROWS),
        ("POSITION_UPDATES", position::UPDATES),
    ];
    let report: [_; report::LEN] = [
        (report::LOSS, "loss"),
        (report::WEIGHT, "weight"),
        (report::LARGEST, "largest"),
        (report::VARIABLE, "variable"),
    ];
    let verdict: [_; verdict::LEN] = [
        (verdict::APPLY, "apply"),
        (verdict::FACTOR, "factor"),
        (verdict::UPDATES, "updates"),
        (verdict::LOSS, "loss"),
        (verdict::WEIGHT, "weight"),
        (verdict::NORM, "norm"),
        (verdict::BAD_VARIABLE, "bad_variable"),
        (verdict::BAD_PLACE, "bad_place"),
    ];
    let defines = constants.map(|(name, value)| format!("#define {name} {value}\n")).concat();
    [defines, doubles("Report", report), doubles("Verdict", verdict)].concat()
}

/// A struct of `double`s, given each one's position and name.
fn doubles<const N: usize>(name: &str, mut fields: [(usize, &str); N]) -> String {
    fields.sort_unstable();
    format!("struct {name} {{ double {}; }};\n", fields.map(|(_, field)| field).join(", "))
}

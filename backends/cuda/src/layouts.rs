//! Prints as C the sizes and layouts on which the host and the kernels must agree, so that each is
//! written once, in Rust.

use oarlock_ops::nn::position;
use oarlock_ops::step::{report, verdict};

use crate::driver::THREADS;
use crate::queue::{CHUNK, TABLE_ENTRIES};
use crate::settings::MAX_PLACES;

/// The C that comes before `kernels/common.cu`.
pub(crate) fn source() -> String {
    let constants = [
        ("THREADS", THREADS),
        ("TABLE_ENTRIES", TABLE_ENTRIES),
        ("CHUNK", CHUNK),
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

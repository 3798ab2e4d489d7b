//! Which ops are linear. A sum over rows that passes only through such ops can be taken in pieces.

use oarlock_ir::Op;

/// Whether the op reads this input only for its number of rows.
pub fn lends_only_rows(op: &Op, input: usize) -> bool {
    op.kind() == "expand" && input == 1
}

/// Whether the op's result is a linear function, plus perhaps a constant, of the inputs that are `marked`.
/// An op that is not listed here counts as not linear, which can only make the engine refuse it.
pub fn is_linear(op: &Op, marked: &[bool]) -> bool {
    match op.kind() {
        "add" | "sub" | "scale" | "identity" | "reshape" | "transpose" | "slice" | "concat" | "expand"
        | "sum_to" | "sum_along" | "sum_columns" => true,
        "mul" | "scale_rows" | "matmul" | "batched_matmul" => marked != [true, true],
        "div" | "take" | "embedding" => marked == [true, false],
        "select" => marked.last() == Some(&false),
        _ => false,
    }
}

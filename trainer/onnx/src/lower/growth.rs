//! The note that `row_numbers` keeps on a value.

/// How the elements of a value grow from one row of the batch to the next.
#[derive(Clone, PartialEq)]
pub enum Growth {
    /// All by this much.
    Even(i64),
    /// By one amount for each entry of the last axis.
    Columns(Vec<i64>),
    /// Exporters compute such values only for their shapes.
    Unknown,
}

//! What an op declares about itself, so that no pass has to know it by name.

/// Something about an op that differentiation or a pass must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Property {
    /// The op's results that are not `f32` are constants to differentiation, on purpose. Without
    /// this, a loss that needs a gradient through such a result is refused.
    StopsGradient,
    /// In training, the op changes its one input at random. Evaluation replaces it by a copy.
    ///
    /// Its whole-number attribute `stream` tells it from the program's other random ops, and its
    /// backward op has the same one. Training numbers the streams from 0, sets the attribute `seed`,
    /// and adds an `i64[2]` input: how many rows, and how many updates, came before.
    Random,
    /// The op's inputs are a running mean, a running variance and the batch's moments.
    ///
    /// Evaluation takes the moments away. Training blends them into the running values, by the op's
    /// attribute `momentum`, if the gate allows the update.
    RunningStatistics,
    /// The op must know where its place's rows lie in the batch, so the rows cannot come in merged steps.
    ///
    /// The engine adds an `i64` input with each place's number of rows, through all ranks, and sets the
    /// attribute `member` to the op's own position among those.
    RowPosition,
    /// The op's results follow from its inputs and attributes alone, so places that share those inputs
    /// need to run it only once.
    Pure,
    /// The op is pure, and its CPU kernel can be given any run of the batch's rows, so the op can be
    /// fused. The kernel comes in one part, and takes the number of rows from its operands. If it sums
    /// over rows, it goes on from the sums so far whenever its first row is not row 0.
    RowBlocks,
    /// The op is a matrix product, single or stacked.
    Product,
    /// The op copies some of its input's elements, which it finds through strides.
    View,
    /// The op is the gradient of a view: it puts its input's elements where the strides say.
    Unview,
    /// The op adds its second input to its first.
    Addition,
    /// The op replaces negative values by 0.
    Rectifier,
    /// The op replaces its first input by 0 wherever its second is at most 0.
    RectifierGradient,
    /// The op adds to its first input, a report, the largest magnitude in each of the others.
    Inspection,
    /// The op is an optimizer's.
    Update,
    /// The op stands for a list of other ops, which the engine runs block by block of rows.
    Fused,
}

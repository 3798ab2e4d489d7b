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
}

//! The errors that a caller may want to match, with `anyhow::Error::downcast_ref`.

use std::fmt;

use oarlock_ir::Place;

/// An op returned an error or panicked. Its own error is the next in the chain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpFailure {
    /// The op's id and kind: `op7 (matmul)`.
    pub op: String,
    /// Where it ran.
    pub place: Place,
    /// The first few variables that it reads or writes.
    pub variables: Vec<String>,
}

impl fmt::Display for OpFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed on {}", self.op, self.place)?;
        if !self.variables.is_empty() {
            write!(f, ", using `{}`", self.variables.join("`, `"))?;
        }
        Ok(())
    }
}

impl std::error::Error for OpFailure {}

/// A gradient held NaN or infinity, or was so large that its sum over places could. The update was
/// not made, and training may go on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NonFiniteGradient {
    /// The parameter whose gradient it is.
    pub parameter: String,
    /// The place that computed it.
    pub place: Place,
    /// That place's rank, if there are several.
    pub rank: Option<usize>,
}

impl fmt::Display for NonFiniteGradient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.rank.map_or_else(String::new, |rank| format!(" of rank {rank}"));
        write!(
            f,
            "the gradient of `{}` on {}{rank} is not finite, so the update was not made",
            self.parameter, self.place
        )
    }
}

impl std::error::Error for NonFiniteGradient {}

//! A value that is made of sums over a batch, for a batch that comes in pieces.
//!
//! Merged steps and the evaluation of a large data set both see only some rows at a time. `rewrite` gives the
//! program a buffer in place of each sum that can be known beforehand, and `totals` fills those buffers by going
//! over the pieces.

mod rewrite;
mod totals;

use anyhow::{Result, ensure};
use oarlock_backend::Tensor;
use oarlock_ir::{Layout, Program, Var};
pub(crate) use rewrite::{Purpose, for_pieces};
pub use totals::AddPiece;
pub(crate) use totals::Totals;

use crate::{Feed, Runtime};

const NAME: &str = "pieces";
const RESULT: &str = "pieces result";

/// Evaluates a value that is made of sums over the batch, such as a mean over the unmasked tokens, for more rows
/// than one run can take.
#[derive(Debug)]
pub struct Piecewise(Totals);

impl Runtime {
    /// Compiles the way to `value`, which has no rows, for evaluation. It fails if the rows meet other than in sums.
    pub fn compile_piecewise(&mut self, program: &Program, value: Var) -> Result<Piecewise> {
        let ty = program.var_type(value)?;
        ensure!(ty.layout() == Layout::Fixed, "the value must have a fixed shape, but is {ty}");
        let mut pieces = for_pieces(program, value, NAME, Purpose::Evaluation, self.schemas())?;
        pieces.program.name(value, RESULT)?;
        let totals = Totals::compile(self, &pieces, self.world())?;
        self.initialize(&pieces.program)?;
        Ok(Piecewise(totals))
    }
}

impl Piecewise {
    /// The value for one batch of all the rows that `pieces` hands to its second argument.
    ///
    /// `pieces` is called again for each depth to which sums nest, and must give the same rows each time. Each
    /// rank gives its own share of every piece.
    pub fn evaluate(
        &self,
        runtime: &mut Runtime,
        pieces: impl FnMut(&mut Runtime, AddPiece<'_>) -> Result<()>,
    ) -> Result<Tensor> {
        self.0.fill(runtime, pieces)?;
        Ok(runtime.run(self.0.executable(), &Feed::new(), &[RESULT])?.tensor(RESULT)?.clone())
    }
}

//! Checks the operands whose size only the run knows, before a kernel trusts them.
//!
//! The plan fixes the address and size of every other operand. But sequences and selected rows are
//! sized by the kernels that write them, and an embedder's kernel may leave one with any number of rows,
//! any LoD, or even another type or memory. All of that is kept on the host, so checking it is cheap.
//! Row ids are on the GPU, and each kernel checks those for itself.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_backend::{Args, Growable, KernelRequest, Memory};
use oarlock_ir::{Layout, VarType};

/// What the plan says of one growable operand.
#[derive(Clone)]
pub(crate) struct Expected {
    ty: VarType,
    memory: Arc<dyn Memory>,
    /// The place's rows of the batch.
    rows: usize,
}

impl Expected {
    /// `None` for a type of fixed size.
    pub fn of(ty: &VarType, memory: &Arc<dyn Memory>, rows: usize) -> Option<Self> {
        ty.is_growable().then(|| Self { ty: ty.clone(), memory: Arc::clone(memory), rows })
    }

    /// Checks a value that is about to be sized and written.
    pub fn check_room(&self, value: &Growable) -> Result<()> {
        let (planned, found) = (&self.ty, value.var_type());
        // A scope's type has the number of sequences where the plan's has "one for each row".
        let layouts_agree = match (planned.layout(), found.layout()) {
            (Layout::Sequences { levels, .. }, Layout::Sequences { .. }) => {
                value.lod().levels().len() == levels
            }
            (planned, found) => planned == found,
        };
        ensure!(
            layouts_agree && (planned.dtype(), planned.dims()) == (found.dtype(), found.dims()),
            "it was planned as {planned}, but holds {found} with {} levels of LoD",
            value.lod().levels().len()
        );
        ensure!(Arc::ptr_eq(value.memory(), &self.memory), "it is not in its place's memory");
        Ok(())
    }

    /// Checks a value that is about to be read. One that was never written has no sequences, so kernels
    /// must be sound with fewer than the type says.
    pub fn check_contents(&self, value: &Growable) -> Result<()> {
        self.check_room(value)?;
        let Layout::Sequences { count, .. } = self.ty.layout() else { return Ok(()) };
        let (lod, most) = (value.lod(), count.unwrap_or(self.rows));
        ensure!(lod.sequences() <= most, "it has {} sequences, but {most} were planned", lod.sequences());
        let nests = lod.levels().windows(2).all(|pair| pair[0].last() == Some(&(pair[1].len() - 1)));
        ensure!(nests && lod.rows() == value.rows(), "its LoD does not cover its {} rows", value.rows());
        Ok(())
    }
}

/// The check of a kernel that sees all operands of its op.
pub(crate) fn for_kernel(request: &KernelRequest<'_>) -> impl Fn(&mut Args<'_>) -> Result<()> + Send + use<> {
    let growables = |types: &[VarType]| -> Vec<(usize, Expected)> {
        let expected = |ty| Expected::of(ty, request.context().memory(), request.rows());
        types.iter().enumerate().filter_map(|(index, ty)| Some((index, expected(ty)?))).collect()
    };
    let (inputs, outputs) = (growables(request.inputs()), growables(request.outputs()));
    move |args| {
        let mut check_output: fn(&Expected, &Growable) -> Result<()> = Expected::check_room;
        for (index, expected) in &inputs {
            if args.is_overwritten(*index) {
                // It is one of the outputs. Any other sequences among them have been sized to match.
                check_output = Expected::check_contents;
                continue;
            }
            let checked = expected.check_contents(args.growable_input(*index));
            checked.with_context(|| format!("input {index} is damaged"))?;
        }
        outputs.iter().try_for_each(|(index, expected)| {
            check_output(expected, args.growable_output(*index))
                .with_context(|| format!("output {index} is damaged"))
        })
    }
}

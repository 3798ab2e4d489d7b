//! A gradient rule adds an op's backward pass to the program that holds the op.

use anyhow::{Context, Result, ensure};

use crate::{Layout, Op, Program, Var, VarType};

/// What a gradient rule sees: one op of the forward pass, and the program to add its backward
/// ops to. Those ops must be linear in the outputs' gradients, as true derivatives are.
#[derive(Debug)]
pub struct GradContext<'a> {
    program: &'a mut Program,
    forward: ForwardOp<'a>,
    input_grads: Vec<Option<Var>>,
}

impl<'a> GradContext<'a> {
    /// The forward op.
    pub fn op(&self) -> &'a Op {
        self.forward.op
    }

    /// The forward op's inputs.
    pub fn inputs(&self) -> &'a [Var] {
        self.forward.inputs
    }

    /// The forward op's outputs.
    pub fn outputs(&self) -> &'a [Var] {
        self.forward.outputs
    }

    /// The gradient of each output; `None` where the loss does not depend on it.
    pub fn output_grads(&self) -> &'a [Option<Var>] {
        self.forward.output_grads
    }

    /// The gradient of the first output, for an op whose other outputs have none.
    pub fn grad(&self) -> Result<Var> {
        match self.forward.output_grads {
            [Some(grad), others @ ..] if others.iter().all(Option::is_none) => Ok(*grad),
            _ => anyhow::bail!("only the op's first output can be differentiated"),
        }
    }

    /// The type of an input or output.
    pub fn var_type(&self, var: Var) -> Result<VarType> {
        self.program.var_type(var).cloned()
    }

    /// Gives input `index` the gradient that `build` adds to the program. `build` is called only
    /// if that gradient is needed; an input that is never given one is treated as a constant.
    pub fn set(&mut self, index: usize, build: impl FnOnce(&mut Program) -> Result<Var>) -> Result<()> {
        let missing = || format!("the op has no input {index}");
        if !*self.forward.wanted.get(index).with_context(missing)? {
            return Ok(());
        }
        let var = *self.forward.inputs.get(index).with_context(missing)?;
        let grad = build(self.program)?;
        let (input, found) = (self.program.var_type(var)?, self.program.var_type(grad)?);
        let whole = match found.layout() {
            Layout::SelectedRows { height } => {
                VarType::fixed(found.dtype(), [&[height], found.dims()].concat())
            }
            _ => found.clone(),
        };
        let is_push = found.is_sparse() && self.program.table_update(var).is_some();
        ensure!(
            whole == *input || is_push,
            "the gradient of input {index} is {found}, but the input is {input}"
        );
        self.input_grads[index] = Some(grad);
        Ok(())
    }

    /// The program, for backward ops that several inputs' gradients share.
    pub fn program(&mut self) -> &mut Program {
        self.program
    }
}

/// One op of a forward pass, at the moment when the backward pass reaches it.
#[derive(Clone, Copy, Debug)]
pub struct ForwardOp<'a> {
    /// The op.
    pub op: &'a Op,
    /// What it reads.
    pub inputs: &'a [Var],
    /// For each input, whether its gradient is needed.
    pub wanted: &'a [bool],
    /// What it defines.
    pub outputs: &'a [Var],
    /// For each output, its gradient, if the loss depends on it.
    pub output_grads: &'a [Option<Var>],
}

impl ForwardOp<'_> {
    /// Adds the op's backward pass to its program, and returns the gradients of the wanted inputs.
    /// `None` if the op has no gradient rule.
    pub fn differentiate(self, program: &mut Program) -> Result<Option<Vec<Option<Var>>>> {
        let Some(rule) = program.schemas.get(self.op.kind())?.gradient_rule.clone() else { return Ok(None) };
        let mut context = GradContext { program, forward: self, input_grads: vec![None; self.inputs.len()] };
        rule(&mut context)?;
        Ok(Some(context.input_grads))
    }
}

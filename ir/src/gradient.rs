use anyhow::{Context, Result, ensure};

use crate::{Layout, Op, Program, Var, VarType};

/// What a gradient rule sees: one op of the forward pass, and the program to add its backward
/// ops to. Those ops must be linear in the outputs' gradients, as true derivatives are.
#[derive(Debug)]
pub struct GradContext<'a> {
    program: &'a mut Program,
    op: &'a Op,
    inputs: &'a [Var],
    outputs: &'a [Var],
    output_grads: &'a [Option<Var>],
    wanted: &'a [bool],
    input_grads: Vec<Option<Var>>,
}

impl<'a> GradContext<'a> {
    /// The forward op.
    pub fn op(&self) -> &'a Op {
        self.op
    }

    /// The forward op's inputs.
    pub fn inputs(&self) -> &'a [Var] {
        self.inputs
    }

    /// The forward op's outputs.
    pub fn outputs(&self) -> &'a [Var] {
        self.outputs
    }

    /// The gradient of each output; `None` where the loss does not depend on it.
    pub fn output_grads(&self) -> &'a [Option<Var>] {
        self.output_grads
    }

    /// The gradient of the first output, for an op whose other outputs have none.
    pub fn grad(&self) -> Result<Var> {
        match self.output_grads {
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
        if !*self.wanted.get(index).with_context(|| format!("the op has no input {index}"))? {
            return Ok(());
        }
        let grad = build(self.program)?;
        let (input, found) = (self.program.var_type(self.inputs[index])?, self.program.var_type(grad)?);
        let whole = match found.layout() {
            Layout::SelectedRows { height } => {
                VarType::fixed(found.dtype(), [&[height], found.dims()].concat())
            }
            _ => found.clone(),
        };
        let is_push = found.is_sparse() && self.program.table_update(self.inputs[index]).is_some();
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

impl Program {
    /// Runs an op's gradient rule, and returns the gradients of the `wanted` inputs.
    #[doc(hidden)]
    pub fn apply_gradient_rule(
        &mut self,
        op: &Op,
        (inputs, wanted): (&[Var], &[bool]),
        (outputs, output_grads): (&[Var], &[Option<Var>]),
    ) -> Result<Vec<Option<Var>>> {
        let rule = self.schemas.get(op.kind())?.gradient_rule.clone();
        let rule = rule.context("the loss depends on this op, which has no gradient rule")?;
        let input_grads = vec![None; inputs.len()];
        let mut context =
            GradContext { program: self, op, inputs, outputs, output_grads, wanted, input_grads };
        rule(&mut context)?;
        Ok(context.input_grads)
    }
}

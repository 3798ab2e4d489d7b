//! Reverse-mode differentiation of a [`Program`].
//!
//! The gradient of a value with rows is whole on its place. The gradient of any other value is
//! left as each place's part of a sum: the backward ops are linear, so the parts can be added last.

use anyhow::{Context, Result, bail, ensure};
use oarlock_ir::{DType, ForwardOp, Op, Program, Property, Schemas, Statement, Var};
use rustc_hash::FxHashSet;

/// A variable of the forward pass, and the one that holds its gradient.
#[derive(Clone, Copy)]
pub(crate) struct Derivative {
    pub of: Var,
    pub gradient: Var,
}

/// A program with its backward pass.
pub(crate) struct Backward {
    pub program: Program,
    /// For each variable that has a gradient.
    pub gradients: Vec<Derivative>,
    /// For the parameters alone, in the order in which their gradients become ready. No two share a
    /// gradient, and a sparse one has each id once unless it is a table's.
    pub parameter_gradients: Vec<Derivative>,
}

/// Adds the backward pass of `forward` to `program`, a copy of it that already has the loss's own gradient.
pub(crate) fn differentiate(
    forward: &Program,
    mut program: Program,
    loss: Derivative,
    schemas: &Schemas,
) -> Result<Backward> {
    let trainable = depends_on_parameters(forward, schemas)?;
    ensure!(trainable[loss.of.index()], "the loss depends on no parameter");

    let mut grads: Vec<Option<Var>> = vec![None; forward.var_count()];
    grads[loss.of.index()] = Some(loss.gradient);
    let mut gradients = Vec::new();
    for statement in forward.statements().iter().rev() {
        match statement {
            Statement::Apply { op, inputs, outputs }
                if outputs.iter().any(|var| grads[var.index()].is_some()) =>
            {
                let mut output_grads = Vec::new();
                for &output in outputs {
                    let grad = grads[output.index()].map(|grad| dense(&mut program, grad)).transpose()?;
                    gradients.extend(grad.map(|gradient| Derivative { of: output, gradient }));
                    output_grads.push(grad);
                }
                let wanted: Vec<bool> = inputs.iter().map(|var| trainable[var.index()]).collect();
                let input_grads = apply_rule(
                    &mut program,
                    ForwardOp { op, inputs, wanted: &wanted, outputs, output_grads: &output_grads },
                )
                .with_context(|| {
                    format!("the gradient of {} -> {}", op.kind(), forward.describe(outputs[0]))
                })?;
                for (input, grad) in inputs.iter().zip(input_grads) {
                    add_term(&mut program, &mut grads[input.index()], grad)?;
                }
            }
            &Statement::SumPlaces { part, total } => {
                let grad = grads[total.index()].map(|grad| program.sum_places(grad));
                gradients.extend(grad.map(|gradient| Derivative { of: total, gradient }));
                grads[part.index()] = grad;
            }
            _ => {}
        }
    }

    let parameter_gradients = finish_parameters(forward, &mut program, &grads)?;
    gradients.extend(&parameter_gradients);
    Ok(Backward { program, gradients, parameter_gradients })
}

/// The gradients of an op's inputs. Only `f32` values can have one.
fn apply_rule(program: &mut Program, op: ForwardOp<'_>) -> Result<Vec<Option<Var>>> {
    let grads = op.differentiate(program)?;
    for (index, &input) in op.inputs.iter().enumerate() {
        // A rule that gives an input no gradient has chosen to treat it as a constant.
        let needs_gradient = grads.as_ref().map_or(op.wanted[index], |grads| grads[index].is_some());
        let ty = program.var_type(input)?;
        if needs_gradient && ty.dtype() != DType::F32 {
            let maker = program.statements().iter().find_map(|statement| match statement {
                Statement::Apply { op, outputs, .. } if outputs.contains(&input) => Some(op.kind()),
                _ => None,
            });
            bail!(
                "{} is {ty} and depends on a parameter, but gradients pass only through f32 values; if the \
                 gradient is meant to stop at `{}`, give that op `Property::StopsGradient`",
                program.describe(input),
                maker.unwrap_or("the op that makes it")
            );
        }
    }
    grads.context("the loss depends on this op, which has no gradient rule")
}

/// Which variables change smoothly with a parameter. Whole numbers and booleans never do.
fn depends_on_parameters(program: &Program, schemas: &Schemas) -> Result<Vec<bool>> {
    let mut depends = vec![false; program.var_count()];
    for statement in program.statements() {
        match statement {
            Statement::Parameter(var, _) => depends[var.index()] = true,
            Statement::SumPlaces { part, total } => depends[total.index()] = depends[part.index()],
            Statement::Apply { op, inputs, outputs } if inputs.iter().any(|input| depends[input.index()]) => {
                for &output in outputs {
                    depends[output.index()] = match program.var_type(output)?.dtype() {
                        DType::F32 => true,
                        other => {
                            other.is_float() && !schemas.get(op.kind())?.has_property(Property::StopsGradient)
                        }
                    };
                }
            }
            _ => {}
        }
    }
    Ok(depends)
}

/// Whether any of `results` depends on a sum over the batch's rows, or on where a row lies in the batch.
pub(crate) fn depends_on_batch(program: &Program, results: &[Var], schemas: &Schemas) -> bool {
    let needed: FxHashSet<Var> = program.leading_to(results).into_iter().collect();
    program.statements().iter().any(|statement| match statement {
        _ if !statement.results().iter().any(|var| needed.contains(var)) => false,
        Statement::Apply { op, .. } => schemas.declares(op, Property::RowPosition),
        other => matches!(other, Statement::SumPlaces { .. }),
    })
}

fn dense(program: &mut Program, grad: Var) -> Result<Var> {
    if program.var_type(grad)?.is_sparse() { program.apply(Op::new("to_dense"), &[grad]) } else { Ok(grad) }
}

fn add_term(program: &mut Program, sum: &mut Option<Var>, term: Option<Var>) -> Result<()> {
    *sum = match (*sum, term) {
        (Some(sum), Some(term)) => {
            // The total is changed in place, so it must be the dense one if either is.
            let operands = if program.var_type(sum)?.is_sparse() { [term, sum] } else { [sum, term] };
            Some(program.apply(Op::new("accumulate"), &operands)?)
        }
        (sum, term) => sum.or(term),
    };
    Ok(())
}

/// A parameter that the loss does not depend on has no gradient, and is not updated.
fn finish_parameters(
    forward: &Program,
    program: &mut Program,
    grads: &[Option<Var>],
) -> Result<Vec<Derivative>> {
    let mut is_taken = vec![true; forward.var_count()];
    is_taken.resize(program.var_count(), false);
    let mut finished = Vec::new();
    for statement in forward.statements() {
        let Statement::Parameter(parameter, _) = *statement else { continue };
        let Some(mut grad) = grads[parameter.index()] else { continue };
        if forward.table_update(parameter).is_some() {
            ensure!(
                program.var_type(grad)?.is_sparse(),
                "table `{}` may only be pulled from",
                forward.describe(parameter)
            );
        } else if program.var_type(grad)?.is_sparse() {
            grad = program.apply(Op::new("merge_rows"), &[grad])?;
        } else if std::mem::replace(&mut is_taken[grad.index()], true) {
            grad = program.apply(Op::new("identity"), &[grad])?;
        }
        finished.push(Derivative { of: parameter, gradient: grad });
    }
    finished.sort_by_key(|derivative| derivative.gradient.index());
    Ok(finished)
}

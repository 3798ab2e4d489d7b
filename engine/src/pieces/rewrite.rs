//! Replaces a program's sums over the batch by what stands for them in one piece of that batch.
//!
//! A sum that needs no gradient, such as the number of unmasked tokens, is taken over all pieces beforehand and
//! kept in a buffer. Any other is *estimated*: the piece's own sum, times the batch's rows over the piece's.
//! The mean of the estimates, by the pieces' rows, is the true sum. So if the loss is linear in them, the same
//! mean of the pieces' losses is the true loss, and that of their gradients the true gradient.

use anyhow::{Result, bail, ensure};
use oarlock_backend::Tensor;
use oarlock_ir::{DType, Init, Layout, Op, Program, Property, Schemas, Statement, Var};
use oarlock_ops::{BatchOps, Ops, is_linear, lends_only_rows};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Nothing is random and nothing needs a gradient, so every sum can be known.
    Evaluation,
    Training,
}

/// A sum that is known beforehand.
#[derive(Clone, Debug)]
pub(crate) struct Sum {
    /// The name of the sum over one piece.
    pub piece: String,
    /// The name of the buffer that holds the sum over all.
    pub whole: String,
    pub dims: Vec<usize>,
}

pub(crate) struct Pieces {
    /// It has all the variables of the program that it was made from.
    pub program: Program,
    /// The sums of a round depend only on those of earlier rounds.
    pub rounds: Vec<Vec<Sum>>,
}

/// What a variable is made of.
#[derive(Clone, Copy, Default)]
struct Makeup {
    /// How many rounds of sums must be known to compute it.
    rounds: usize,
    has_gradient: bool,
    is_random: bool,
    is_estimated: bool,
}

/// The buffers' names start with `name`.
pub(crate) fn for_pieces(
    program: &Program,
    result: Var,
    name: &str,
    purpose: Purpose,
    schemas: &Schemas,
) -> Result<Pieces> {
    let makeups = analyse(program, result, purpose, schemas)?;
    let mut known = Known { name, rounds: Vec::new() };
    let mut factor = None;
    let program = program.with_sums_replaced(|program, total, piece| match makeups[total.index()] {
        None => Ok(piece),
        Some(Makeup { is_estimated: false, rounds, .. }) => known.add(program, piece, rounds - 1),
        Some(_) => {
            let found = factor.map_or_else(|| known.rows_factor(program), Ok)?;
            program.mul(piece, *factor.insert(found))
        }
    })?;
    Ok(Pieces { program, rounds: known.rounds })
}

struct Known<'a> {
    name: &'a str,
    rounds: Vec<Vec<Sum>>,
}

impl Known<'_> {
    /// Declares the buffer for the sum of `piece` over all pieces.
    fn add(&mut self, program: &mut Program, piece: Var, round: usize) -> Result<Var> {
        let dims = program.var_type(piece)?.dims().to_vec();
        // Programs of one runtime share buffers by name, and must then agree on their shapes.
        let whole = format!("{} sum {} {dims:?}", self.name, self.rounds.iter().flatten().count());
        let (buffer, name) = (program.buffer(&whole, &dims, Init::Zeros)?, format!("{whole} of a piece"));
        program.name(piece, &name)?;
        self.rounds.resize(self.rounds.len().max(round + 1), Vec::new());
        self.rounds[round].push(Sum { piece: name, whole, dims });
        Ok(buffer)
    }

    /// The rows of all pieces over those of this one.
    fn rows_factor(&mut self, program: &mut Program) -> Result<Var> {
        let piece = program.count_rows()?;
        let whole = self.add(program, piece, 0)?;
        // An empty piece has no weight, but its gradients must stay finite.
        let piece = program.constant(&Tensor::scalar(1f32)).and_then(|one| program.maximum(piece, one))?;
        program.div(whole, piece)
    }
}

/// The inputs that an op reads for this purpose.
fn read<'a>(op: &Op, inputs: &'a [Var], purpose: Purpose, schemas: &Schemas) -> &'a [Var] {
    let drops_moments = purpose == Purpose::Evaluation && schemas.declares(op, Property::RunningStatistics);
    if drops_moments { &inputs[..inputs.len().min(2)] } else { inputs }
}

/// The makeup of each variable that leads to `result`. Fails if the pieces cannot add up to the whole.
fn analyse(
    program: &Program,
    result: Var,
    purpose: Purpose,
    schemas: &Schemas,
) -> Result<Vec<Option<Makeup>>> {
    let mut makeups = vec![None; program.var_count()];
    makeups[result.index()] = Some(Makeup::default());
    let is_needed = |makeups: &[Option<Makeup>], statement: &Statement| {
        statement.results().iter().any(|var| makeups[var.index()].is_some())
    };
    for statement in program.statements().iter().rev() {
        let inputs = match statement {
            _ if !is_needed(&makeups, statement) => continue,
            Statement::Apply { op, inputs, .. } => read(op, inputs, purpose, schemas),
            Statement::SumPlaces { part, .. } => std::slice::from_ref(part),
            _ => continue,
        };
        inputs.iter().for_each(|var| makeups[var.index()] = Some(Makeup::default()));
    }

    let trains = purpose == Purpose::Training;
    for statement in program.statements() {
        let of = |var: &Var| makeups[var.index()].unwrap_or_default();
        let makeup = match statement {
            _ if !is_needed(&makeups, statement) => continue,
            Statement::Parameter(..) => Makeup { has_gradient: trains, ..Makeup::default() },
            Statement::Apply { op, inputs, outputs } => {
                ensure!(
                    !schemas.declares(op, Property::RowPosition),
                    "the rows of a batch meet each other, as in-batch negatives do"
                );
                let inputs: Vec<Makeup> = read(op, inputs, purpose, schemas).iter().map(of).collect();
                let marked: Vec<bool> = inputs.iter().map(|input| input.is_estimated).collect();
                let is_estimated = marked.contains(&true);
                if is_estimated && program.var_type(outputs[0])?.layout() != Layout::Fixed {
                    bail!("a sum over the batch's rows goes back into each row, at `{}`", op.kind());
                }
                ensure!(
                    !is_estimated || is_linear(op, &marked),
                    "the loss is not a sum over rows: `{}` is not linear in the sum over the batch that it reads",
                    op.kind()
                );
                let values = || inputs.iter().enumerate().filter(|(at, _)| !lends_only_rows(op, *at));
                let is_f32 = |var: &Var| program.var_type(*var).is_ok_and(|ty| ty.dtype() == DType::F32);
                Makeup {
                    has_gradient: outputs.iter().any(is_f32) && values().any(|(_, it)| it.has_gradient),
                    rounds: inputs.iter().map(|input| input.rounds).max().unwrap_or(0),
                    is_random: (trains && schemas.declares(op, Property::Random))
                        || values().any(|(_, it)| it.is_random),
                    is_estimated,
                }
            }
            Statement::SumPlaces { part, .. } => {
                let (ty, own) = (program.var_type(*part)?, of(part));
                let is_plain = ty.dtype() == DType::F32 && ty.layout() == Layout::Fixed && !own.is_estimated;
                ensure!(is_plain, "a sum of {ty} over the batch's rows cannot be taken in pieces");
                let is_estimated = own.is_random || own.has_gradient;
                Makeup { rounds: own.rounds + 1, is_estimated, ..own }
            }
            _ => continue,
        };
        statement.results().iter().for_each(|var| makeups[var.index()] = Some(makeup));
    }
    Ok(makeups)
}

//! From a program and its training settings to a graph, and to that graph's state in the scopes.

use anyhow::{Result, ensure};
use oarlock_backend::Value;
use oarlock_ir::{Op, OpHandle, Place, Program, Statement, Var};
use oarlock_ops::ScaleLossGradOpHandle;

use super::servers::Remote;
use super::{LossScale, Strategy, Training};
use crate::autodiff::{Backward, differentiate};
use crate::passes::{self, Gradient, Names, State, StepGraph, TableGradient};
use crate::scope::{ScopeId, Scopes};
use crate::{Executable, Runtime};

pub(super) struct Compiled {
    /// With its backward pass, which may have constants of its own.
    pub program: Program,
    pub executable: Executable,
    pub state: Vec<State>,
    /// The parameters that train, by the numbers that the gate knows them by.
    pub parameters: Vec<String>,
    /// The sparse tables that train.
    pub tables: Vec<String>,
    pub remote: Option<Remote>,
}

pub(super) fn compile(runtime: &Runtime, forward: &Program, training: &Training) -> Result<Compiled> {
    training.validate()?;
    let seed = OpHandle::from(match training.loss_scale {
        LossScale::Rows if training.knows_rows_early(runtime.training_world()) => {
            ScaleLossGradOpHandle::by_rows()
        }

        LossScale::Rows => ScaleLossGradOpHandle::by(1.0),
        LossScale::Constant(scale) => ScaleLossGradOpHandle::by(scale),
    });
    let weighted_loss: Vec<Var> = [training.loss].into_iter().chain(training.row_weights).collect();
    // The report comes before the backward pass, so that buckets can be inspected as they fill.
    let mut forward = forward.clone();
    forward.begin_backward_pass();
    let report = forward.apply(Op::new("loss_totals"), &weighted_loss)?;
    let backward = differentiate(&forward, training.loss, seed.op().clone(), &weighted_loss)?;
    ensure!(
        training.merge_steps == 1 || !passes::uses(&forward, "batch_norm"),
        "batch norm needs the statistics of the whole batch, so it cannot be used with merged steps"
    );
    ensure!(
        training.merge_steps == 1 || !backward.uses_batch_sums,
        "the loss depends on a sum over the batch's rows, so merged steps would not equal one larger batch"
    );

    let mut names = name_gradients(&backward, training)?;
    names.choose(report, &training.variable("REPORT"));
    let mut trained: Vec<Var> = backward.parameter_gradients.iter().map(|pair| pair.0).collect();
    trained.sort_by_key(|parameter| parameter.index());
    let describe = |&(parameter, gradient): &(Var, Var)| {
        Ok(Gradient {
            parameter: names.of(parameter).to_owned(),
            parameter_type: backward.program.var_type(parameter)?.clone(),
            number: trained.partition_point(|other| other.index() < parameter.index()),
            name: names.of(gradient).to_owned(),
            ty: backward.program.var_type(gradient)?.clone(),
        })
    };
    let (mut gradients, mut pushed) = (Vec::new(), Vec::new());
    for pair in &backward.parameter_gradients {
        let gradient: Result<Gradient> = describe(pair);
        match forward.table_update(pair.0) {
            Some(push) => pushed.push(TableGradient { gradient: gradient?, push: push.clone() }),
            None => gradients.push(gradient?),
        }
    }
    let tables = pushed.iter().map(|table| table.gradient.parameter.clone()).collect();
    let (remote, servers) = Remote::new(runtime, training, &gradients, pushed.len())?.unzip();
    let (servers, world) = (servers.flatten(), runtime.training_world());
    names.naming.is_within_rank = world != runtime.world();
    let mode =
        passes::Mode::Training { training, seed: runtime.seed(), world, prefetches: servers.is_some() };
    let graph = passes::replicate(&backward.program, &names, runtime.places(), mode)?;
    let report = names.of(report).to_owned();
    let step = StepGraph::build(graph, (gradients, pushed), report, training, runtime, servers)?;
    let parameters = trained.iter().map(|&parameter| names.of(parameter).to_owned()).collect();
    Ok(Compiled {
        program: backward.program,
        executable: runtime.load_named(step.graph, names.naming)?,
        state: step.state,
        parameters,
        tables,
        remote,
    })
}

/// The gradient of `x` is `x@GRAD`.
fn name_gradients(backward: &Backward, training: &Training) -> Result<Names> {
    let program = &backward.program;
    let mut names = Names::new(program);
    for &(var, gradient) in backward.parameter_gradients.iter().chain(&backward.gradients) {
        names.choose(gradient, &format!("{}@GRAD", names.of(var)));
    }
    let gradient_of: rustc_hash::FxHashMap<Var, Var> = backward.gradients.iter().copied().collect();
    for (alias, gradient) in program.names().filter_map(|(alias, var)| Some((alias, gradient_of.get(&var)?)))
    {
        names.choose(*gradient, &format!("{alias}@GRAD"));
    }

    for &(_, gradient) in &backward.gradients {
        if !program.var_type(gradient)?.has_rows() {
            names.naming.partial.insert(names.of(gradient).to_owned());
        }
    }
    let summed = program.statements().iter().filter_map(|statement| match statement {
        Statement::SumPlaces { total, .. } => Some(*total),
        _ => None,
    });
    let is_exchanged = training.merge_steps == 1 && training.strategy != Strategy::NoReduce;
    let is_whole =
        |&gradient: &Var| is_exchanged && program.var_type(gradient).is_ok_and(|ty| !training.compresses(ty));
    for whole in summed.chain(backward.parameter_gradients.iter().map(|pair| pair.1).filter(is_whole)) {
        let name = names.of(whole).to_owned();
        names.naming.partial.remove(&name);
    }
    Ok(names)
}

/// Puts state on the places that hold it and takes it off the others, where it would go stale.
/// With `keep`, state that some place already has is carried over.
pub(super) fn create_state(state: &[State], keep: bool, scopes: &mut Scopes) -> Result<()> {
    let places = Place::all(scopes.contexts.len());
    for State { variables, owner, .. } in state {
        let holds = |place: Place| owner.is_none_or(|owner| owner == place);
        let mut values: Vec<Vec<(&str, Value)>> = Vec::new();
        for place in places.clone().filter(|&place| holds(place)) {
            let value = |(name, ty): &(String, _)| {
                let has_it =
                    |&scope: &ScopeId| scopes.own(scope, name).is_some_and(|found| found.var_type() == ty);
                match [place].into_iter().chain(places.clone()).map(ScopeId::Local).find(has_it) {
                    Some(scope) if keep => scopes.readable(scope, name).and_then(|found| found.read()),
                    _ => Value::empty(ty),
                }
            };
            values.push(
                variables
                    .iter()
                    .map(|variable| Ok((&*variable.0, value(variable)?)))
                    .collect::<Result<_>>()?,
            );
        }
        let mut values = values.into_iter();
        for place in places.clone() {
            let mut scope = scopes.view(ScopeId::Local(place));
            match holds(place).then(|| values.next()).flatten() {
                Some(values) => scope.set_fused(&values)?,
                None => variables.iter().for_each(|variable| _ = scope.remove(&variable.0)),
            }
        }
    }
    Ok(())
}

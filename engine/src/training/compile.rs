//! From a program and its training settings to a graph: the program is differentiated, its gradients
//! are named, and the passes do the rest.

use anyhow::{Result, ensure};
use oarlock_ir::{Op, OpHandle, Program, Property, Statement, Var, VarType};
use oarlock_ops::ScaleLossGradOpHandle;
use rustc_hash::FxHashMap;

use super::batch_loss::{ByRow, by_row};
use super::servers::Remote;
use crate::autodiff::{Backward, Derivative, depends_on_batch, differentiate};
use crate::passes::{
    self, Gradient, LossScale, Names, State, StepGraph, Streams, TableGradient, Target, Training,
};
use crate::pieces::Totals;
use crate::{Executable, Runtime};

pub(super) struct Compiled {
    /// With its backward pass, which may have constants of its own.
    pub program: Program,
    pub executable: Executable,
    pub streams: Streams,
    pub state: Vec<State>,
    /// The parameters that train, by the numbers that the gate knows them by.
    pub parameters: Vec<String>,
    /// The sparse tables that train.
    pub tables: Vec<String>,
    /// `None` without servers, and for a variant, which goes by those of its step.
    pub remote: Option<Remote>,
    /// The sums that a group of merged steps must know before it starts.
    pub totals: Option<Totals>,
}

/// `shared` is given for a variant of a step that has servers.
pub(super) fn compile(
    runtime: &Runtime,
    forward: &Program,
    training: &Training,
    shared: Option<&Remote>,
) -> Result<Compiled> {
    training.validate()?;
    if training.merge_steps > 1 {
        let schemas = runtime.schemas();
        let has_statistics = |statement: &Statement| matches!(statement, Statement::Apply { op, .. } if schemas.declares(op, Property::RunningStatistics));
        ensure!(
            !forward.statements().iter().any(has_statistics),
            "batch norm needs the statistics of the whole batch, so it cannot be used with merged steps"
        );
        let weighted_loss: Vec<Var> = [training.loss].into_iter().chain(training.row_weights).collect();
        ensure!(
            training.is_of_batch || !depends_on_batch(forward, &weighted_loss, schemas),
            "a row's loss depends on a sum over the batch's rows, or on other rows, so merged steps would not \
             equal one larger batch"
        );
    }
    if !training.is_of_batch {
        return compile_by_row(runtime, forward, training, shared);
    }
    let ByRow { program, loss, totals } = by_row(runtime, forward, training)?;
    let compiled = compile_by_row(runtime, &program, &Training { loss, ..training.clone() }, shared)?;
    Ok(Compiled { totals, ..compiled })
}

fn compile_by_row(
    runtime: &Runtime,
    forward: &Program,
    training: &Training,
    shared: Option<&Remote>,
) -> Result<Compiled> {
    let (schemas, world) = (runtime.schemas(), runtime.training_world());
    let seed = OpHandle::from(match training.loss_scale {
        LossScale::Rows if training.knows_rows_early(world) => ScaleLossGradOpHandle::by_rows(),
        LossScale::Rows => ScaleLossGradOpHandle::by(1.0),
        LossScale::Constant(scale) => ScaleLossGradOpHandle::by(scale),
    });
    let weighted_loss: Vec<Var> = [training.loss].into_iter().chain(training.row_weights).collect();
    let mut program = forward.clone();
    program.begin_backward_pass();
    // The report comes before the backward pass, so that buckets can be inspected as they fill.
    let report = program.apply(Op::new("loss_totals"), &weighted_loss)?;
    let loss = Derivative { of: training.loss, gradient: program.apply(seed.op().clone(), &weighted_loss)? };
    let backward = differentiate(forward, program, loss, schemas)?;

    let mut names = name_gradients(&backward);
    names.choose(report, &training.variable("REPORT"));
    let graph = runtime.replicate(&backward.program, &names, world)?;
    let shares_working_sets = runtime.scopes.are_one_device();
    let target = Target {
        schemas,
        world,
        seed: runtime.seed(),
        shares_working_sets,
        runs_past_faults: runtime.scopes.contexts[0].accelerator().is_some(),
    };
    let mut step = StepGraph::new(graph, names.of(report), training, target);
    let parameters = list_gradients(&backward, &names, &mut step)?;
    let tables: Vec<String> = step.tables.iter().map(|table| table.gradient.parameter.clone()).collect();

    let remote = match shared {
        Some(shared) => shared.check_serves(&step.gradients).map(|()| None)?,
        None => Remote::new(runtime, training, &step.gradients, tables.len())?,
    };
    let all_tables = forward.names().filter(|&(_, var)| forward.table_update(var).is_some());
    let servers = shared
        .or(remote.as_ref())
        .map(|remote| remote.servers(all_tables.map(|(name, _)| name.to_owned()).collect()));
    let mut strategy = passes::choose_strategy(training, servers)?;
    passes::complete(&mut step, &mut *strategy)?;

    mark_partial(&backward, &mut names, |ty| training.merge_steps == 1 && strategy.sums(ty))?;
    names.naming.is_within_rank = world != runtime.world();
    Ok(Compiled {
        program: backward.program,
        executable: runtime.load_named(step.graph, names.naming)?,
        streams: Streams(step.streams),
        state: step.state,
        parameters,
        tables,
        remote,
        totals: None,
    })
}

/// The gradient of `x` is `x@GRAD`, under each name that `x` has.
fn name_gradients(backward: &Backward) -> Names {
    let mut names = Names::new(&backward.program);
    for &Derivative { of, gradient } in backward.parameter_gradients.iter().chain(&backward.gradients) {
        names.choose(gradient, &format!("{}@GRAD", names.of(of)));
    }
    let gradient_of: FxHashMap<Var, Var> = backward.gradients.iter().map(|it| (it.of, it.gradient)).collect();
    for (alias, var) in backward.program.names() {
        gradient_of
            .get(&var)
            .into_iter()
            .for_each(|&gradient| names.choose(gradient, &format!("{alias}@GRAD")));
    }
    names
}

/// Gives the step its gradients, and returns their parameters in the order of their declaration.
fn list_gradients(backward: &Backward, names: &Names, step: &mut StepGraph<'_>) -> Result<Vec<String>> {
    let mut trained: Vec<Var> = backward.parameter_gradients.iter().map(|it| it.of).collect();
    trained.sort_by_key(|parameter| parameter.index());
    for &Derivative { of: parameter, gradient } in &backward.parameter_gradients {
        let gradient = Gradient {
            parameter: names.of(parameter).to_owned(),
            parameter_type: backward.program.var_type(parameter)?.clone(),
            number: trained.partition_point(|other| other.index() < parameter.index()),
            name: names.of(gradient).to_owned(),
            ty: backward.program.var_type(gradient)?.clone(),
        };
        match backward.program.table_update(parameter) {
            Some(push) => step.tables.push(TableGradient { gradient, push: push.clone() }),
            None => step.gradients.push(gradient),
        }
    }
    Ok(trained.iter().map(|&parameter| names.of(parameter).to_owned()).collect())
}

/// Notes the gradients of which a fetch must add up the places' parts: those without rows, unless the
/// backward pass sums them, or they are a parameter's and the exchange does.
fn mark_partial(
    backward: &Backward,
    names: &mut Names,
    is_exchanged: impl Fn(&VarType) -> bool,
) -> Result<()> {
    let program = &backward.program;
    let mut is_whole = vec![false; program.var_count()];
    for statement in program.statements() {
        if let Statement::SumPlaces { total, .. } = statement {
            is_whole[total.index()] = true;
        }
    }
    for &Derivative { gradient, .. } in &backward.parameter_gradients {
        is_whole[gradient.index()] |= is_exchanged(program.var_type(gradient)?);
    }
    for &Derivative { gradient, .. } in &backward.gradients {
        if !is_whole[gradient.index()] && !program.var_type(gradient)?.has_rows() {
            names.naming.partial.insert(names.of(gradient).to_owned());
        }
    }
    Ok(())
}

//! Copies a program to every place, with an all-reduce wherever it sums over the batch's rows.

use anyhow::Result;
use oarlock_backend::Reduction;
use oarlock_ir::{Graph, OpHandle, Place, Program, Statement, Var, VarId};
use oarlock_ops::{AllReduceOpHandle, FeedOpHandle};
use smallvec::SmallVec;

use super::{Mode, Names};

pub(crate) fn replicate(program: &Program, names: &Names, places: usize, mode: Mode<'_>) -> Result<Graph> {
    let mut graph = Graph::new(places);
    mode.begin(&mut graph, program)?;
    // Remembering the handles saves looking each use up by name.
    let mut known: Vec<Option<VarId>> = vec![None; program.var_count() * places];
    let mut handles = |graph: &mut Graph, vars: &[Var], place: Place| -> SmallVec<[VarId; 4]> {
        let handle = |&var: &Var| {
            *known[var.index() * places + place.0]
                .get_or_insert_with(|| graph.add_var(names.of(var), 0, place))
        };
        vars.iter().map(handle).collect()
    };
    let is_collective = |statement: &Statement| matches!(statement, Statement::SumPlaces { .. });
    for stretch in program.statements().split_inclusive(is_collective) {
        // One place after another, so that a single thread finishes with one replica's data first.
        for place in Place::all(places) {
            for statement in stretch {
                let (handle, inputs, outputs): (OpHandle, &[Var], &[Var]) = match statement {
                    Statement::Input(var) => (
                        FeedOpHandle::new(program.var_type(*var)?.clone()).into(),
                        &[],
                        std::slice::from_ref(var),
                    ),
                    Statement::Apply { op, inputs, outputs } => (op.clone().into(), inputs, outputs),
                    Statement::Parameter(var, _)
                    | Statement::Buffer(var, _)
                    | Statement::Constant(var, _) => {
                        handles(&mut graph, &[*var], place);
                        continue;
                    }
                    Statement::SumPlaces { .. } => continue,
                };
                if place == Place(0) {
                    outputs.iter().for_each(|&output| graph.declare_temporary(names.of(output)));
                }
                let (mut inputs, outputs) =
                    (handles(&mut graph, inputs, place), handles(&mut graph, outputs, place));
                if matches!(mode, Mode::Training { prefetches: true, .. }) && is_pull(program, statement)? {
                    super::servers::prefetch(&mut graph, &mut inputs, outputs[0])?;
                }
                let op = mode.adapt(handle.op(), &mut inputs, &mut graph, place);
                graph.add_op(OpHandle::from(op).on(place), &inputs, &outputs)?;
            }
        }
        if let Some(&Statement::SumPlaces { part, total }) = stretch.last() {
            graph.declare_temporary(names.of(total));
            let [parts, totals] = [part, total].map(|var| {
                Place::all(places).flat_map(|place| handles(&mut graph, &[var], place)).collect::<Vec<_>>()
            });
            graph.add_op(AllReduceOpHandle::new(Reduction::Sum), &parts, &totals)?;
        }
    }
    Ok(graph)
}

/// Whether a statement reads a sparse table's rows. Its gradient takes the table too, for its size alone.
fn is_pull(program: &Program, statement: &Statement) -> Result<bool> {
    let Statement::Apply { inputs, outputs, .. } = statement else { return Ok(false) };
    let ([table, _, ..], [output, ..]) = (&inputs[..], &outputs[..]) else { return Ok(false) };
    Ok(program.table_update(*table).is_some() && !program.var_type(*output)?.is_sparse())
}

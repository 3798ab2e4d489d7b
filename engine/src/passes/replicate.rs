//! Copies a program to every place, with an all-reduce wherever it sums over the batch's rows.

use anyhow::Result;
use oarlock_backend::Reduction;
use oarlock_ir::{Graph, OpHandle, Place, Program, Statement, Var, VarId};
use oarlock_ops::{AllReduceOpHandle, FeedOpHandle};
use smallvec::SmallVec;

use super::names::Names;

/// Fills an empty graph. Parameters, buffers and constants live in the scopes, and all else is temporary.
pub(crate) fn replicate(program: &Program, names: &Names, mut graph: Graph) -> Result<Graph> {
    let places = graph.places();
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
            for statement in stretch.iter().filter(|statement| !is_collective(statement)) {
                let (results, is_first) = (statement.results(), place == Place(0));
                let outputs = handles(&mut graph, results, place);
                let (handle, inputs): (OpHandle, &[Var]) = match statement {
                    Statement::Input(var) => (FeedOpHandle::new(program.var_type(*var)?.clone()).into(), &[]),
                    Statement::Apply { op, inputs, .. } => (op.clone().into(), inputs),
                    _ => {
                        for &var in results.iter().filter(|_| is_first) {
                            graph.declare_type(names.of(var), program.var_type(var)?);
                        }
                        continue;
                    }
                };
                results.iter().filter(|_| is_first).for_each(|&var| graph.declare_temporary(names.of(var)));
                let inputs = handles(&mut graph, inputs, place);
                graph.add_op(handle.on(place), &inputs, &outputs)?;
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

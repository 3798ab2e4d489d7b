//! A plain interpreter: one op after another, and private storage for every version.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use oarlock_engine::handles::{OpHandle, VarId};
use oarlock_engine::{Graph, Place};

use super::ops::mixed;

/// Values by name and place. A condition is one element, 0 or 1.
pub type Values<T = Vec<f32>> = BTreeMap<(String, Place), T>;

/// The newest version of every variable that the graph writes; `None` if it was not computed.
pub fn interpret(graph: &Graph, scopes: &Values) -> Result<Values<Option<Vec<f32>>>> {
    let key = |var: VarId| graph.var(var).map(|var| (var.name().to_owned(), var.place())).unwrap();
    let (mut versions, mut newest) = (HashMap::<VarId, Option<Vec<f32>>>::new(), BTreeMap::new());
    for handle in graph.ops().map(|op| graph.op(op)) {
        let read =
            |var: VarId| versions.get(&var).cloned().unwrap_or_else(|| Some(scopes[&key(var)].clone()));
        let outputs: Vec<Option<Vec<f32>>> = if handle
            .condition()
            .is_none_or(|var| read(var).unwrap() == [1.0])
        {
            let inputs: Vec<Vec<f32>> = handle.inputs().iter().map(|&var| read(var).unwrap()).collect();
            compute(handle, &inputs, graph.places())?.into_iter().map(Some).collect()
        } else {
            let skipped = |(index, &var): (usize, &VarId)| match scopes.get(&key(var)) {
                Some(before) => newest.get(&key(var)).cloned().unwrap_or_else(|| Some(before.clone())),
                None => changed_in_place(graph, handle, index).and_then(|input| read(handle.inputs()[input])),
            };
            handle.outputs().iter().enumerate().map(skipped).collect()
        };
        for (&var, value) in handle.outputs().iter().zip(outputs) {
            newest.insert(key(var), value.clone());
            versions.insert(var, value);
        }
    }
    Ok(newest)
}

fn compute(handle: &OpHandle, inputs: &[Vec<f32>], places: usize) -> Result<Vec<Vec<f32>>> {
    let op = handle.op();
    let sum = |terms: &[Vec<f32>]| -> Vec<f32> {
        (0..terms[0].len())
            .map(|index| terms[1..].iter().fold(terms[0][index], |sum, term| sum + term[index]))
            .collect()
    };
    Ok(match op.kind().trim_start_matches("fused_") {
        "identity" | "add" => vec![sum(inputs)],
        "is_positive" => vec![vec![f32::from(inputs[0][0] > 0.0)]],
        "reduce" => inputs.chunks(places).map(sum).collect(),
        "all_reduce" => inputs.chunks(places).flat_map(|terms| vec![sum(terms); places]).collect(),
        "broadcast" => inputs.iter().flat_map(|input| vec![input.clone(); places]).collect(),
        _ => {
            let (salt, in_place) = (op.count("salt")?, op.flag("in_place")?);
            let others: Vec<&[f32]> = inputs.iter().skip(in_place.into()).map(Vec::as_slice).collect();
            let output = |(number, &len): (usize, &i64)| {
                let own = |index: usize| if in_place && number == 0 { inputs[0][index] } else { 0.0 };
                (0..len as usize).map(|index| mixed(salt + number, index, own(index), &others)).collect()
            };
            op.ints("lens")?.iter().enumerate().map(output).collect()
        }
    })
}

/// The input that an output still equals if the op is skipped.
fn changed_in_place(graph: &Graph, handle: &OpHandle, output: usize) -> Option<usize> {
    let (place, places) = (|var: VarId| graph.var(var).unwrap().place().0, graph.places());
    match handle.op().kind().trim_start_matches("fused_") {
        "identity" | "add" | "all_reduce" => Some(output),
        "reduce" => Some(output * places + place(handle.outputs()[0])),
        "broadcast" => (output % places == place(handle.inputs()[0])).then_some(output / places),
        _ => (output == 0 && handle.op().flag("in_place").unwrap()).then_some(0),
    }
}

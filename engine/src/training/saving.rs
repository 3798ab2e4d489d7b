//! A step's state lives in the scopes. It is created there, copied out into a snapshot, and put back
//! on any number of places.

use anyhow::{Context, Result, ensure};
use oarlock_backend::{Tensor, Value};
use oarlock_ir::{Graph, Place, VarType};
use oarlock_ops::AllGatherOpHandle;

use crate::passes::{Kept, State};
use crate::scope::{ScopeId, Scopes};
use crate::{Feed, Runtime, Snapshot};

const GATHERED: &str = "snapshot@GATHERED";

/// Puts state on the places that hold it and takes it off the others, where it would go stale.
/// With `keep`, state that some place already has is carried over.
pub(super) fn create_state(state: &[State], keep: bool, scopes: &mut Scopes) -> Result<()> {
    let places = Place::all(scopes.contexts.len());
    for State { variables, owner, kept } in state {
        let holds = |place: Place| owner.is_none_or(|owner| owner == place);
        let values_of = |place: Place| {
            let value = |(name, ty): &(String, _)| {
                let has_it =
                    |&scope: &ScopeId| scopes.own(scope, name).is_some_and(|found| found.var_type() == ty);
                match [place].into_iter().chain(places.clone()).map(ScopeId::Local).find(has_it) {
                    Some(scope) if keep => scopes.readable(scope, name).and_then(|found| found.read()),
                    _ => Value::empty(ty),
                }
            };
            variables.iter().map(|variable| Ok((&*variable.0, value(variable)?))).collect::<Result<Vec<_>>>()
        };
        let has_one_value = |(name, _): &(String, _)| {
            let holders = scopes.local_scopes().filter(|&scope| scopes.own(scope, name).is_some());
            !keep || scopes.shared(name).is_some() || holders.count() <= 1
        };
        if owner.is_none() && *kept == Kept::Alike && variables.iter().all(has_one_value) {
            let values = values_of(Place(0))?;
            scopes.create_everywhere(&Vec::from_iter(values.iter().map(|(name, value)| (*name, value))))?;
            continue;
        }
        let values =
            places.clone().filter(|&place| holds(place)).map(values_of).collect::<Result<Vec<_>>>()?;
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

pub(super) fn save(
    runtime: &mut Runtime,
    weights: &[(String, VarType)],
    state: &[State],
) -> Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    for (name, _) in weights {
        snapshot.insert(name, runtime.parameter(name)?);
    }
    for State { variables, owner, kept } in state {
        for (name, _) in variables {
            match kept {
                Kept::WithinGroup => {}
                Kept::PerPlace => snapshot.insert(name, gather(runtime, name)?),
                Kept::Alike => {
                    let storage = runtime.scopes.readable(ScopeId::Local(owner.unwrap_or_default()), name)?;
                    snapshot.insert(name, storage.read()?.tensor()?.clone());
                }
            }
        }
    }
    Ok(snapshot)
}

/// The values of all places of all ranks, one after another.
fn gather(runtime: &mut Runtime, name: &str) -> Result<Tensor> {
    let (mut graph, places) = (Graph::new(runtime.places()), Place::all(runtime.places()));
    let inputs: Vec<_> = places.clone().map(|place| graph.latest(name, place)).collect();
    let outputs: Vec<_> = places.clone().map(|place| graph.next_version(GATHERED, place)).collect();
    graph.add_op(AllGatherOpHandle::new(), &inputs, &outputs)?;
    let executable = runtime.load(graph)?;
    runtime.run(&executable, &Feed::new(), &[])?;
    let gathered = runtime.parameter(GATHERED);
    places.for_each(|place| _ = runtime.scopes.remove(ScopeId::Local(place), GATHERED));
    gathered
}

/// Changes nothing unless the snapshot has everything.
pub(super) fn restore(
    runtime: &mut Runtime,
    snapshot: &Snapshot,
    weights: &[(String, VarType)],
    state: &[State],
) -> Result<()> {
    let find = |name: &str| snapshot.get(name).with_context(|| format!("the saved state has no `{name}`"));
    let alike = |(name, ty): &(String, VarType)| {
        let found = find(name)?;
        ensure!(found.var_type() == *ty, "`{name}` is {ty}, but was saved as {}", found.var_type());
        Ok(found.clone())
    };
    let (places, world) = (runtime.places(), runtime.world());
    let mut values: Vec<(&str, Option<Place>, Tensor)> = Vec::new();
    for weight in weights {
        values.push((&weight.0, None, alike(weight)?));
    }
    for State { variables, owner, kept } in state {
        for variable @ (name, ty) in variables {
            match kept {
                Kept::WithinGroup => {}
                Kept::Alike => values.push((name, *owner, alike(variable)?)),
                Kept::PerPlace => {
                    for place in Place::all(places) {
                        let share =
                            share(find(name)?, ty, world.rank() * places + place.0, world.size() * places);
                        values.push((name, Some(place), share.with_context(|| format!("`{name}`"))?));
                    }
                }
            }
        }
    }
    create_state(state, false, &mut runtime.scopes)?;
    values.into_iter().try_for_each(|(name, place, tensor)| match place {
        Some(place) => runtime.local_scope(place)?.set(name, tensor),
        None => runtime.set_everywhere(name, &tensor.into()),
    })
}

/// What places hold back adds up, so the saved values are dealt round and added.
fn share(gathered: &Tensor, ty: &VarType, place: usize, places: usize) -> Result<Tensor> {
    let (saved, width) = (gathered.as_slice::<f32>()?, ty.width().max(1));
    ensure!(saved.len().is_multiple_of(width), "expected copies of {ty}, found {}", gathered.var_type());
    let mut copies = saved.chunks(width).skip(place).step_by(places);
    let mut sums = copies.next().map_or_else(|| vec![0.0; ty.width()], <[f32]>::to_vec);
    copies.for_each(|copy| sums.iter_mut().zip(copy).for_each(|(sum, value)| *sum += value));
    Tensor::new(ty.dims(), sums)
}

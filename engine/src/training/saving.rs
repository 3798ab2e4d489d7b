//! Taking a step's state out of the scopes, and putting it back on any number of places.

use anyhow::{Context, Result, ensure};
use oarlock_backend::Tensor;
use oarlock_ir::{Graph, Place, VarType};
use oarlock_ops::AllGatherOpHandle;

use super::compile::create_state;
use crate::passes::{Kept, State};
use crate::scope::ScopeId;
use crate::{Feed, Runtime, Snapshot};

const GATHERED: &str = "snapshot@GATHERED";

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

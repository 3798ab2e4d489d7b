//! What a run hands back, and how the places' values become one.

use anyhow::{Context, Result, ensure};
use oarlock_backend::{Tensor, Value};
use oarlock_ir::{Layout, Place, VarHandle, VarType};

use crate::Executable;

/// Where one fetch op puts its value.
#[derive(Debug)]
pub(crate) struct FetchSlot {
    var: VarHandle,
    /// The place that asks for the value, which it may share with the one that holds it.
    place: Place,
    ty: VarType,
    value: Value,
    /// False while the op's condition keeps it from running.
    is_filled: bool,
}

impl FetchSlot {
    pub fn new(var: &VarHandle, place: Place, ty: &VarType, rows: usize) -> Result<Self> {
        let mut value = Value::empty(ty)?;
        if ty.layout() == Layout::Rows {
            value.parts_mut().1.resize(Some(rows), ty.dims())?;
        }
        Ok(Self { var: var.clone(), place, ty: ty.clone(), value, is_filled: false })
    }

    pub fn fill(&mut self) -> &mut Value {
        self.is_filled = true;
        &mut self.value
    }
}

#[derive(Debug)]
enum Merge {
    /// The value of this slot stands for all.
    Take(usize),
    Join(Value),
    Sum(Value),
}

#[derive(Debug)]
struct Variable {
    name: String,
    /// In place order.
    slots: Vec<usize>,
    merge: Merge,
}

/// A plan's fetch slots and merged values, which every run overwrites.
#[derive(Debug)]
pub(crate) struct Fetches {
    slots: Vec<FetchSlot>,
    variables: Vec<Variable>,
    executable: Executable,
}

impl Fetches {
    pub fn new(slots: Vec<FetchSlot>, executable: &Executable) -> Result<Self> {
        let key = |&slot: &usize| (slots[slot].var.name(), slots[slot].place);
        let mut order: Vec<usize> = (0..slots.len()).collect();
        order.sort_by_key(|slot| (key(slot), std::cmp::Reverse(slots[*slot].var.version())));
        order.dedup_by_key(|slot| key(slot));
        let variable = |group: &[usize]| {
            let newest =
                *group.iter().rev().max_by_key(|&&slot| slots[slot].var.version()).unwrap_or(&group[0]);
            let (name, ty) = (slots[newest].var.name(), &slots[newest].ty);
            let is_spread = group.len() > 1 && group.iter().all(|&slot| slots[slot].ty == *ty);
            let merge = match (ty.has_rows(), executable.is_partial(name)) {
                (true, _) if is_spread => Merge::Join(Value::empty(ty)?),
                (_, true) if is_spread && ty.is_sparse() => Merge::Join(Value::empty(ty)?),
                (_, true) if is_spread && !ty.is_growable() => Merge::Sum(Value::empty(ty)?),
                _ => Merge::Take(newest),
            };
            Ok(Variable { name: name.to_owned(), slots: group.to_vec(), merge })
        };
        let variables = order.chunk_by(|a, b| key(a).0 == key(b).0).map(variable).collect::<Result<_>>()?;
        Ok(Self { slots, variables, executable: executable.clone() })
    }

    pub fn emptied_slots(&mut self) -> &mut [FetchSlot] {
        self.slots.iter_mut().for_each(|slot| slot.is_filled = false);
        &mut self.slots
    }

    pub fn slots(&mut self) -> &mut [FetchSlot] {
        &mut self.slots
    }

    pub fn merge(&mut self) -> Result<()> {
        for variable in &mut self.variables {
            let parts = variable.slots.iter().map(|&slot| &self.slots[slot].value);
            match &mut variable.merge {
                Merge::Take(_) => {}
                Merge::Join(joined) => join(parts, self.slots[variable.slots[0]].ty.dims(), joined)?,
                Merge::Sum(total) => sum(parts, total.parts_mut().1)?,
            }
        }
        Ok(())
    }
}

fn join<'a>(
    parts: impl Iterator<Item = &'a Value> + Clone,
    dims: &[usize],
    joined: &mut Value,
) -> Result<()> {
    let (mut ids, tensor) = joined.parts_mut();
    tensor.resize(Some(parts.clone().map(|part| part.parts().1.shape()[0]).sum()), dims)?;
    let levels = tensor.lod().levels().len();
    tensor.lod_mut().reset(levels);
    ids.iter_mut().for_each(|ids| ids.clear());
    let mut start = 0;
    for (part_ids, part) in parts.map(Value::parts) {
        tensor.as_bytes_mut()[start..][..part.as_bytes().len()].copy_from_slice(part.as_bytes());
        start += part.as_bytes().len();
        tensor.lod_mut().append(part.lod(), 0..part.lod().sequences());
        ids.iter_mut().for_each(|ids| ids.extend(part_ids));
    }
    Ok(())
}

fn sum<'a>(parts: impl Iterator<Item = &'a Value>, total: &mut Tensor) -> Result<()> {
    let total = total.as_mut_slice::<f32>()?;
    total.fill(0.0);
    for part in parts {
        total.iter_mut().zip(part.tensor()?.as_slice::<f32>()?).for_each(|(total, part)| *total += part);
    }
    Ok(())
}

/// The values that a run fetched. They are valid until the runtime is used again.
#[derive(Clone, Copy, Debug)]
pub struct Fetched<'a>(pub(crate) &'a Fetches);

impl<'a> Fetched<'a> {
    /// A variable as one device would hold it: the places' rows joined in order, the parts of a
    /// gradient that is not exchanged added up, and otherwise the first place's newest version.
    pub fn value(&self, name: &str) -> Result<&'a Value> {
        let variable = self.variable(name)?;
        match &variable.merge {
            Merge::Take(slot) => self.filled(*slot),
            Merge::Join(merged) | Merge::Sum(merged) => {
                variable.slots.iter().try_for_each(|&slot| self.filled(slot).map(drop))?;
                Ok(merged)
            }
        }
    }

    /// [`value`](Self::value), for a dense variable.
    pub fn tensor(&self, name: &str) -> Result<&'a Tensor> {
        self.value(name)?.tensor().with_context(|| format!("`{name}`"))
    }

    /// One place's own value of a variable.
    pub fn on_place(&self, name: &str, place: Place) -> Result<&'a Value> {
        let slot = self.variable(name)?.slots.iter().find(|&&slot| self.0.slots[slot].place == place);
        self.filled(*slot.with_context(|| format!("`{name}` has no value on {place}"))?)
    }

    fn variable(&self, name: &str) -> Result<&'a Variable> {
        let stored = self.0.executable.resolve(name);
        let found = self.0.variables.iter().find(|variable| variable.name == stored);
        found.with_context(|| format!("`{name}` was not among the run's fetches"))
    }

    fn filled(&self, slot: usize) -> Result<&'a Value> {
        let FetchSlot { var, value, is_filled, .. } = &self.0.slots[slot];
        ensure!(*is_filled, "`{}` was not computed in this run, as its op's condition was false", var.name());
        Ok(value)
    }
}

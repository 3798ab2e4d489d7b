//! The collectives of a [`GlooContext`] on host values.

use std::fmt::{self, Display};

use anyhow::{Error, Result, ensure};
use oarlock_backend::{Lane, ParallelContext, Reduction, Value};
use oarlock_cpu::wire::{Arithmetic, Joined, Packed, retype};
use oarlock_ir::{Layout, VarType, World};
use oarlock_ops::tensor::row_dims;

use crate::GlooContext;

impl ParallelContext for GlooContext {
    type Value = Value;

    fn world(&self) -> World {
        self.0.world
    }

    fn rings(&self) -> usize {
        self.0.rings.len()
    }

    fn all_reduce(&self, value: &mut Value, reduction: Reduction, lane: Lane) -> Result<()> {
        self.combine(value, reduction, &"all-reduce", lane)
    }

    fn all_reduce_into(
        &self,
        source: &Value,
        destination: &mut Value,
        reduction: Reduction,
        lane: Lane,
    ) -> Result<()> {
        let ((ids, tensor), like) = (source.parts(), source.var_type());
        let (own_ids, own) = retype(destination, &like)?.parts_mut();
        own.resize(None, tensor.shape())?;
        own.lod_mut().clone_from(tensor.lod());
        own.as_bytes_mut().copy_from_slice(tensor.as_bytes());
        own_ids.into_iter().for_each(|own| ids.clone_into(own));
        self.all_reduce(destination, reduction, lane)
    }

    fn reduce(&self, value: &mut Value, reduction: Reduction, root: usize, lane: Lane) -> Result<()> {
        let mut copy = (!self.is_root(root)?).then(|| value.clone());
        self.combine(copy.as_mut().unwrap_or(value), reduction, &format_args!("reduce to rank {root}"), lane)
    }

    fn broadcast(&self, value: &mut Value, root: usize, lane: Lane) -> Result<()> {
        let (is_root, ty) = (self.is_root(root)?, value.var_type());
        if ty.is_growable() {
            let call = format_args!("broadcast from rank {root} of {}", AnyRows(&ty));
            return self.join_rows(is_root.then_some(value), &ty, &call, lane)?.write_value(value, &ty);
        }
        let bytes = value.parts_mut().1.as_bytes_mut();
        self.call(lane.ring, &format_args!("broadcast from rank {root} of {ty}"), |ring| {
            ring.broadcast(bytes, root)
        })
    }

    /// The ranks' values may differ in their number of rows.
    fn all_gather(&self, source: &Value, destination: &mut Value, lane: Lane) -> Result<()> {
        let ty = source.var_type();
        let joined =
            self.join_rows(Some(source), &ty, &format_args!("all-gather of {}", AnyRows(&ty)), lane)?;
        joined.write_value(destination, &ty)
    }

    fn barrier(&self, lane: Lane) -> Result<()> {
        self.call(lane.ring, &"a barrier", |ring| ring.barrier())
    }

    fn communication_waits_for_compute(&self, ring: usize) -> Result<()> {
        self.ring(ring).map(drop)
    }

    fn compute_waits_for_communication(&self, ring: usize) -> Result<()> {
        self.ring(ring).map(drop)
    }

    fn wait_for_compute(&self) -> Result<()> {
        Ok(())
    }

    fn abandon(&self, error: &Error) {
        self.give_up(error);
    }
}

impl GlooContext {
    /// Every rank's bytes, in rank order. They may differ in length, but all ranks must give the same `purpose`.
    #[doc(hidden)]
    pub fn all_gather_bytes(&self, purpose: &str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut all = Vec::new();
        self.call(0, &purpose, |ring| ring.gather_apart(own).map(|gathered| all = gathered))?;
        Ok(all)
    }

    fn is_root(&self, root: usize) -> Result<bool> {
        Ok(World::new(root, self.world().size())? == self.world())
    }

    fn combine(&self, value: &mut Value, reduction: Reduction, name: &dyn Display, lane: Lane) -> Result<()> {
        let ty = value.var_type();
        let call = format_args!("{name} ({}) of {ty}", reduction.name());
        if ty.is_sparse() {
            ensure!(reduction == Reduction::Sum, "selected rows can only be summed");
            return self.join_rows(Some(value), &ty, &call, lane)?.write_value(value, &ty);
        }
        let (arithmetic, tensor) = (Arithmetic::select(ty.dtype(), reduction)?, value.parts_mut().1);
        let lod =
            if ty.is_growable() { format!(" with LoD {:?}", tensor.lod().levels()) } else { String::new() };
        self.call(lane.ring, &format_args!("{call}{lod}"), |ring| {
            ring.reduce_elements(tensor.as_bytes_mut(), &arithmetic)
        })
    }

    fn join_rows(&self, own: Option<&Value>, ty: &VarType, call: &dyn Display, lane: Lane) -> Result<Joined> {
        let (mut packed, mut all, mut joined) = (Packed::default(), Vec::new(), Joined::default());
        own.into_iter().for_each(|value| packed.push_value(value));
        self.call(lane.ring, call, |ring| ring.gather(&packed.0, &mut all))?;
        joined.unpack(&all, ty.layout()).map(|()| joined)
    }
}

/// A type without its number of rows or sequences.
struct AnyRows<'a>(&'a VarType);

impl Display for AnyRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dtype, dims) = (self.0.dtype(), row_dims(self.0));
        match self.0.layout() {
            Layout::Fixed => write!(f, "rows of {dtype}{dims:?}"),
            Layout::Sequences { levels, .. } => {
                write!(f, "rows of {dtype}{dims:?} in {levels} levels of sequences")
            }
            _ => self.0.fmt(f),
        }
    }
}

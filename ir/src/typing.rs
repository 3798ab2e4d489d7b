//! The types that a plan is made for.
//!
//! A variable of the scopes has the type of whatever value was last set there, whatever a graph
//! declares. Kernels trust the types that they are given, so each plan derives them afresh from the
//! scopes.

use anyhow::{Context, Result};
use smallvec::SmallVec;

use crate::{Graph, OpId, Schemas, VarHandle, VarId, VarType, World};

/// What the shape rules say of a graph's var handles.
#[derive(Debug)]
pub struct Typing {
    types: Vec<Option<VarType>>,
    overwritten_inputs: Vec<Option<u32>>,
}

impl Typing {
    /// The type of a handle. Panics unless one of the typed ops reads or writes it.
    pub fn of(&self, var: VarId) -> &VarType {
        self.types[var.index()].as_ref().expect("operands of typed ops have types")
    }

    /// Which input of its writer an output changes in place.
    pub fn overwritten_input(&self, output: VarId) -> Option<usize> {
        self.overwritten_inputs[output.index()].map(|input| input as usize)
    }
}

impl Graph {
    /// Runs the shape rules of the ops in `order`, which must list writers before their readers.
    /// `scope_type` is asked for each handle that they read and do not write.
    pub fn infer_types(
        &self,
        schemas: &Schemas,
        world: World,
        order: &[OpId],
        scope_type: &dyn Fn(&VarHandle) -> Result<VarType>,
    ) -> Result<Typing> {
        let count = self.vars().len();
        let mut typing = Typing { types: vec![None; count], overwritten_inputs: vec![None; count] };
        let mut infer = |id: OpId| {
            let handle = self.op(id);
            let mut type_of = |var: VarId| match &typing.types[var.index()] {
                Some(ty) => Ok(ty.clone()),
                None => anyhow::Ok(typing.types[var.index()].insert(scope_type(self.data(var)?)?).clone()),
            };
            if let Some(condition) = handle.condition() {
                let name = self.data(condition)?.name();
                let ty = type_of(condition).with_context(|| format!("condition `{name}`"))?;
                self.check_condition(condition, &ty)?;
            }
            let inputs: SmallVec<[VarType; 4]> =
                handle.inputs().iter().map(|&var| type_of(var)).collect::<Result<_>>()?;
            let outputs = self.run_shape_rule(id, schemas, world, &inputs)?;
            for (var, (ty, overwritten)) in handle.outputs().iter().zip(outputs) {
                typing.types[var.index()] = Some(ty);
                typing.overwritten_inputs[var.index()] = overwritten.map(|input| input as u32);
            }
            anyhow::Ok(())
        };
        order.iter().try_for_each(|&op| infer(op).with_context(|| self.describe_op(op)))?;
        Ok(typing)
    }
}

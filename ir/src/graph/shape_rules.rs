//! Running an op's shape rule on the types that its inputs have in the graph.

use anyhow::{Context, Result, ensure};
use smallvec::SmallVec;

use super::{Graph, ShapeRules};
use crate::{DType, Layout, OpId, Role, Schemas, ShapeContext, VarId, VarType, World};

/// An error names at most this many of an op's inputs.
const LISTED_INPUTS: usize = 8;

/// What a shape rule says of each output: its type, and the input that it overwrites.
type Results = Vec<(VarType, Option<usize>)>;

impl Graph {
    pub(crate) fn give_types(&mut self, id: OpId) {
        if let Some(Ok(results)) = self.try_shape_rule(id) {
            for (position, (ty, _)) in results.iter().enumerate() {
                let output = self.op(id).outputs()[position];
                self.vars[output.index()].ty = Some(self.intern_type(ty));
            }
            self.ops[id.index()].is_typed = true;
        }
    }

    /// Runs the shape rule of an op that has no types yet. `None` if there is no rule to run, or an
    /// input's type is unknown.
    pub(crate) fn try_shape_rule(&self, id: OpId) -> Option<Result<Results>> {
        let ShapeRules { schemas, world } = self.rules.as_ref().filter(|_| !self.ops[id.index()].is_typed)?;
        let handle = self.op(id);
        schemas.get(handle.op.kind()).ok()?;
        let inputs: SmallVec<[VarType; 4]> =
            handle.inputs().iter().map(|&var| self.type_of(var).cloned()).collect::<Option<_>>()?;
        let condition = handle.condition.and_then(|var| Some(self.check_condition(var, self.type_of(var)?)));
        Some(condition.unwrap_or(Ok(())).and_then(|()| self.run_shape_rule(id, schemas, *world, &inputs)))
    }

    pub(crate) fn run_shape_rule(
        &self,
        id: OpId,
        schemas: &Schemas,
        world: World,
        inputs: &[VarType],
    ) -> Result<Results> {
        let handle = self.op(id);
        let schema = schemas.get(handle.op.kind())?;
        let places_of = |vars: &[VarId]| match schema.role() {
            Role::Collective(_) => vars.iter().filter_map(|&var| Some(self.var(var)?.place)).collect(),
            _ => Vec::new(),
        };
        let outputs = schema.infer(&ShapeContext {
            op: handle.op(),
            inputs,
            schemas,
            places: self.places,
            world,
            input_places: &places_of(handle.inputs()),
            output_places: &places_of(handle.outputs()),
        });
        let outputs = outputs.with_context(|| self.list_inputs(handle.inputs()))?;
        let found = handle.outputs().len();
        ensure!(outputs.len() == found, "expected {} outputs, found {found}", outputs.len());
        Ok(outputs)
    }

    pub(crate) fn check_condition(&self, var: VarId, ty: &VarType) -> Result<()> {
        let is_flag = ty.dtype() == DType::Bool && ty.layout() == Layout::Fixed && ty.width() == 1;
        ensure!(is_flag, "condition `{}` must be one boolean, but is {ty}", self.data(var)?.name);
        Ok(())
    }

    fn list_inputs(&self, inputs: &[VarId]) -> String {
        let mut names: Vec<String> =
            inputs.iter().filter_map(|&var| Some(format!("`{}`", self.var(var)?.name))).collect();
        names.dedup();
        if names.len() > LISTED_INPUTS {
            names.truncate(LISTED_INPUTS);
            names.push("...".to_owned());
        }
        if names.is_empty() { "with no inputs".to_owned() } else { format!("reading {}", names.join(", ")) }
    }
}

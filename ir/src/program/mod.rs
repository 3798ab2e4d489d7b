//! A model as it would run on one device.
//!
//! Programs, schemas and gradient rules are defined in terms of each other, and so share this module:
//! a program checks its ops against their schemas, and a schema's gradient rule adds ops to a program.

mod gradient;
mod schema;
mod sums;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail, ensure};
pub use gradient::{ForwardOp, GradContext};
use rustc_hash::FxHashMap;
pub use schema::{CollectiveKind, OpSchema, Output, Role, Schemas, ShapeContext};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::{DType, Layout, Op, VarType, World};

/// A value in a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var {
    program: u32,
    index: u32,
}

impl Var {
    /// The variable's position in its program, counting from 0.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// A parameter's starting value. Random ones depend on the runtime's seed and the parameter's name.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// All zeros.
    Zeros,
    /// This value everywhere.
    Constant(f32),
    /// Uniform between minus this bound and this bound.
    Uniform(f32),
    /// Uniform within `sqrt(6 / (fan_in + fan_out))`.
    GlorotUniform,
}

/// One line of a [`Program`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Statement {
    /// Declares a value that the caller feeds.
    Input(Var),
    /// Declares weights that train, or a sparse table's working set.
    Parameter(Var, Init),
    /// Declares values that are kept but do not train.
    Buffer(Var, Init),
    /// Declares a constant, with its elements' bytes in the machine's byte order.
    Constant(Var, Arc<[u8]>),
    /// Applies an op.
    Apply {
        /// The op, with its attributes.
        op: Op,
        /// What it reads.
        inputs: Vec<Var>,
        /// What it defines.
        outputs: Vec<Var>,
    },
    /// Finishes a sum over rows. On one device, this is a copy.
    SumPlaces {
        /// The sum over one place's rows.
        part: Var,
        /// The sum over all places and ranks.
        total: Var,
    },
}

impl Statement {
    /// The variables that the line defines.
    pub fn results(&self) -> &[Var] {
        match self {
            Self::Input(var)
            | Self::Parameter(var, _)
            | Self::Buffer(var, _)
            | Self::Constant(var, _)
            | Self::SumPlaces { total: var, .. } => std::slice::from_ref(var),
            Self::Apply { outputs, .. } => outputs,
        }
    }
}

#[derive(Clone, Debug)]
struct VarData {
    ty: VarType,
    name: Option<String>,
}

/// A model written for one device, as a list of ops on values that never change.
///
/// Each op is checked as it is added. The engine copies the program to every place.
#[derive(Clone, Debug)]
pub struct Program {
    id: u32,
    pub(crate) schemas: Schemas,
    vars: Vec<VarData>,
    names: FxHashMap<String, Var>,
    statements: Vec<Statement>,
    /// The parameters that are working sets of sparse tables, each with the op that updates it.
    tables: Vec<(Var, Op)>,
    in_backward_pass: bool,
}

impl Program {
    /// An empty program that may use these ops.
    pub fn new(schemas: Schemas) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            schemas,
            vars: Vec::new(),
            names: FxHashMap::default(),
            statements: Vec::new(),
            tables: Vec::new(),
            in_backward_pass: false,
        }
    }

    /// Declares a value that the caller feeds. One with a row axis is shared out among the places;
    /// any other goes whole to each.
    pub fn input(&mut self, name: &str, ty: VarType) -> Result<Var> {
        let var = self.declare(name, ty)?;
        self.statements.push(Statement::Input(var));
        Ok(var)
    }

    /// Declares trainable `f32` weights. Programs of one runtime share parameters by name.
    pub fn parameter(&mut self, name: &str, shape: impl AsRef<[usize]>, init: Init) -> Result<Var> {
        let var = self.declare_stored(name, shape.as_ref(), init)?;
        self.statements.push(Statement::Parameter(var, init));
        Ok(var)
    }

    /// Declares `f32` values that are kept, shared, read and set as a parameter is, but have no
    /// gradient: frozen weights, or running statistics.
    pub fn buffer(&mut self, name: &str, shape: impl AsRef<[usize]>, init: Init) -> Result<Var> {
        let var = self.declare_stored(name, shape.as_ref(), init)?;
        self.statements.push(Statement::Buffer(var, init));
        Ok(var)
    }

    /// Declares a constant from its elements' bytes. Its name follows from its contents, so equal
    /// constants are stored once in a runtime.
    pub fn constant_of_bytes(&mut self, ty: VarType, bytes: &[u8]) -> Result<Var> {
        ty.validate()?;
        ensure!(ty.layout() == Layout::Fixed, "a constant must have a fixed shape, but is {ty}");
        ensure!(bytes.len() == ty.width() * ty.dtype().size(), "{} bytes are not {ty}", bytes.len());
        let name = format!("constant@{:032x}", xxh3_128_with_seed(bytes, xxh3_64(ty.to_string().as_bytes())));
        if let Some(known) = self.var(&name) {
            return Ok(known);
        }
        let var = self.push_var(ty);
        self.vars[var.index()].name = Some(name.clone());
        self.names.insert(name, var);
        self.statements.push(Statement::Constant(var, bytes.into()));
        Ok(var)
    }

    /// Adds an op with one output.
    pub fn apply(&mut self, op: Op, inputs: &[Var]) -> Result<Var> {
        match self.apply_many(op.clone(), inputs)?[..] {
            [output] => Ok(output),
            ref outputs => bail!("`{}` has {} outputs: use `apply_many`", op.kind(), outputs.len()),
        }
    }

    /// Adds an op with any number of outputs.
    pub fn apply_many(&mut self, op: Op, inputs: &[Var]) -> Result<Vec<Var>> {
        let types = self.infer(&op, inputs).with_context(|| {
            let names: Vec<String> = inputs.iter().map(|&input| self.describe(input)).collect();
            format!("{}({})", op.kind(), names.join(", "))
        })?;
        let mut outputs: Vec<Var> = types.iter().map(|(ty, _)| self.push_var(ty.clone())).collect();
        self.statements.push(Statement::Apply { op, inputs: inputs.to_vec(), outputs: outputs.clone() });
        for (output, (_, partial)) in outputs.iter_mut().zip(types) {
            // Gradients stay partial until the exchange, as every backward op is linear in them.
            if partial && !self.in_backward_pass {
                *output = self.sum_places(*output);
            }
        }
        Ok(outputs)
    }

    /// Gives `var` a name to fetch it by.
    pub fn name(&mut self, var: Var, name: &str) -> Result<()> {
        self.var_type(var)?;
        self.check_name(name)?;
        self.names.insert(name.to_owned(), var);
        self.vars[var.index()].name.get_or_insert_with(|| name.to_owned());
        Ok(())
    }

    /// The variable called `name`.
    pub fn var(&self, name: &str) -> Option<Var> {
        self.names.get(name).copied()
    }

    /// The type of `var`.
    pub fn var_type(&self, var: Var) -> Result<&VarType> {
        let data = self.vars.get(var.index()).filter(|_| var.program == self.id);
        Ok(&data.context("the variable belongs to another program")?.ty)
    }

    /// The names of the parameters, in the order of their declaration.
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.statements.iter().filter_map(|statement| match statement {
            Statement::Parameter(var, _) if self.table_update(*var).is_none() => self.first_name(*var),
            _ => None,
        })
    }

    /// The names of the buffers, in the order of their declaration.
    pub fn buffers(&self) -> impl Iterator<Item = &str> {
        self.statements.iter().filter_map(|statement| match statement {
            Statement::Buffer(var, _) => self.first_name(*var),
            _ => None,
        })
    }

    /// The program's lines, in order.
    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// Every name with its variable, in no particular order. A variable may have several.
    pub fn names(&self) -> impl Iterator<Item = (&str, Var)> {
        self.names.iter().map(|(name, &var)| (name.as_str(), var))
    }

    /// The name that `var` was declared with, or was given first.
    pub fn first_name(&self, var: Var) -> Option<&str> {
        self.vars.get(var.index()).filter(|_| var.program == self.id)?.name.as_deref()
    }

    /// The number of variables, for tables by [`Var::index`].
    pub fn var_count(&self) -> usize {
        self.vars.len()
    }

    /// Declares a sparse table's working set. Training applies its gradient with the op `update`, and
    /// not with the optimizer.
    pub fn declare_table(&mut self, name: &str, ty: VarType, update: Op) -> Result<Var> {
        self.check_name(name)?;
        let var = self.push_var(ty);
        self.name(var, name)?;
        self.statements.push(Statement::Parameter(var, Init::Zeros));
        self.tables.push((var, update));
        Ok(var)
    }

    /// The op that applies a sparse table's gradient; `None` for any other variable.
    pub fn table_update(&self, var: Var) -> Option<&Op> {
        self.tables.iter().find(|table| table.0 == var).map(|table| &table.1)
    }

    /// Leaves every later sum over rows as each place's part, as differentiation wants.
    pub fn begin_backward_pass(&mut self) {
        self.in_backward_pass = true;
    }

    /// Adds up a value of which each place holds its own rows' part. A gradient rule needs this where
    /// it uses a sum over rows in a way that is not linear. Panics on another program's variable.
    pub fn sum_places(&mut self, part: Var) -> Var {
        let total = self.push_var(self.vars[part.index()].ty.clone());
        self.statements.push(Statement::SumPlaces { part, total });
        total
    }

    /// How messages name a variable: by its first name, or else as `%` and its index.
    pub fn describe(&self, var: Var) -> String {
        self.first_name(var).map_or_else(|| format!("%{}", var.index), str::to_owned)
    }

    /// Each output's type, and whether it is one place's part of a sum over rows.
    fn infer(&self, op: &Op, inputs: &[Var]) -> Result<Vec<(VarType, bool)>> {
        let schema = self.schemas.get(op.kind())?;
        ensure!(
            matches!(schema.role(), Role::Compute | Role::Copy),
            "a program is written for one device, and takes only compute ops"
        );
        let types = inputs.iter().map(|&input| self.var_type(input).cloned()).collect::<Result<Vec<_>>>()?;
        let context = ShapeContext {
            schemas: &self.schemas,
            op,
            inputs: &types,
            places: 1,
            world: World::ALONE,
            input_places: &[],
            output_places: &[],
        };
        let reads_rows = types.iter().any(VarType::has_rows);
        let classify = |(ty, _): (VarType, _)| {
            let partial = reads_rows && !ty.has_rows();
            let mixes = (reads_rows && schema.is_mixing_rows()) || (partial && !schema.is_sum_of_rows());
            ensure!(
                !mixes,
                "the op mixes rows of the batch, so its result would depend on the number of places"
            );
            Ok((ty, partial))
        };
        schema.infer(&context)?.into_iter().map(classify).collect()
    }

    fn declare(&mut self, name: &str, ty: VarType) -> Result<Var> {
        ty.validate().with_context(|| format!("`{name}`"))?;
        ensure!(
            ty.has_rows() || ty.layout() == Layout::Fixed,
            "`{name}` must have a fixed shape or an entry for each row of the batch, but is {ty}"
        );
        self.check_name(name)?;
        let var = self.push_var(ty);
        self.name(var, name)?;
        Ok(var)
    }

    fn declare_stored(&mut self, name: &str, shape: &[usize], init: Init) -> Result<Var> {
        if let Init::Constant(value) | Init::Uniform(value) = init {
            ensure!(value.is_finite(), "parameter `{name}` must start finite, but starts as {init:?}");
        }
        self.declare(name, VarType::fixed(DType::F32, shape))
    }

    fn check_name(&self, name: &str) -> Result<()> {
        ensure!(!name.is_empty(), "a variable's name must not be empty");
        ensure!(!name.contains('@'), "`{name}`: names with `@` are kept for the engine's own variables");
        ensure!(!self.names.contains_key(name), "the program already has a variable called `{name}`");
        Ok(())
    }

    fn push_var(&mut self, ty: VarType) -> Var {
        self.vars.push(VarData { ty, name: None });
        Var { program: self.id, index: self.vars.len() as u32 - 1 }
    }
}

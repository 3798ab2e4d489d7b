//! The types of a graph's inputs. Only those that lead to the first output count.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use oarlock_engine::{DType, Program, Var, VarType};

use crate::graph::shown;
use crate::proto::{Graph, Size, ValueInfo};
use crate::tensor::{dtype_of, element_count};

/// The shape of one row of an input in the training data, for a model that leaves sizes open.
pub type RowShape<'a> = &'a dyn Fn(&str) -> Result<Option<Vec<usize>>>;

/// One of a model's inputs, which has the batch on its first axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    /// Its name in the file.
    pub name: String,
    /// `F32`, `I32`, `I64` or `Bool`.
    pub dtype: DType,
    /// The shape of one row.
    pub dims: Vec<usize>,
}

impl Input {
    /// The name under which a program is fed this input.
    pub fn variable(&self) -> String {
        format!("input {}", self.name.replace('%', "%25").replace('@', "%40"))
    }

    /// Declares it, unless the program has a value called [`variable`](Self::variable), which then stands for it.
    pub(crate) fn declare(&self, program: &mut Program) -> Result<Var> {
        let (name, ty) = (self.variable(), VarType::rows(self.dtype, &self.dims));
        let Some(var) = program.var(&name) else { return program.input(&name, ty) };
        let found = program.var_type(var)?;
        ensure!(*found == ty, "the input {} must be {ty}, but is given {found}", shown(&self.name));
        Ok(var)
    }

    /// The number of values in a row.
    pub fn width(&self) -> usize {
        self.dims.iter().product()
    }
}

/// The inputs that lead to the first output.
fn used(graph: &Graph) -> Vec<&ValueInfo> {
    let needed = graph.needed_for([graph.first_output()]);
    graph.fed_inputs().into_iter().filter(|input| needed.contains(input.name.as_str())).collect()
}

/// Whether an input has the shape of a sparse table's rows, which train even if none of the graph's weights do.
pub fn may_read_table(graph: &Graph) -> bool {
    used(graph).iter().any(|input| input.dims().is_some_and(|dims| dims.len() == 3))
}

/// Takes from the data each size that the graph leaves open, but the batch's.
pub fn fill_sizes(graph: &mut Graph, row_shape: RowShape) -> Result<()> {
    let is_open =
        |input: &&ValueInfo| input.dims().unwrap_or_default().iter().skip(1).any(|dim| dim.fixed().is_none());
    let open: HashSet<_> = used(graph).into_iter().filter(is_open).map(|input| input.name.clone()).collect();
    for input in graph.input.iter_mut().filter(|input| open.contains(&input.name)) {
        let shape = row_shape(&input.name)?.unwrap_or_default();
        for (dim, size) in
            input.dims_mut()[1..].iter_mut().zip(shape).filter(|(dim, _)| dim.fixed().is_none())
        {
            dim.value = Some(Size::DimValue(size as i64));
        }
    }
    Ok(())
}

/// What a graph says about its inputs.
pub struct Declared {
    pub inputs: Vec<Input>,
    /// The batch size, if the graph was exported for only one.
    pub fixed_batch: Option<usize>,
}

pub fn read(graph: &Graph) -> Result<Declared> {
    let (mut inputs, mut batch) = (Vec::new(), None);
    for input in used(graph) {
        let mut read = || {
            let (rows, dims) =
                input.dims().and_then(<[_]>::split_first).context("it has no axis for the batch")?;
            if let Some(size) = rows.fixed() {
                let first = *batch.get_or_insert(size);
                ensure!(
                    size == first && size > 0,
                    "its first axis must be the batch, but has the size {size}"
                );
                element_count(&[size])?;
            }
            let dims = dims.iter().map(|dim| dim.fixed()).collect::<Option<Vec<_>>>().context(
                "only its first axis, the batch, may be dynamic, unless a .safetensors file in --data gives the others",
            )?;
            ensure!(element_count(&[&[1], &dims[..]].concat())? > 0, "it is empty");
            let dtype = dtype_of(input.tensor_type().map_or(0, |ty| ty.elem_type))?;
            Ok(Input { name: input.name.clone(), dtype, dims })
        };
        inputs.push(read().with_context(|| format!("the input {}", shown(&input.name)))?);
    }
    ensure!(!inputs.is_empty(), "its output does not depend on any input");
    Ok(Declared { inputs, fixed_batch: batch })
}

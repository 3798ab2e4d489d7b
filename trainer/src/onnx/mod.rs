//! Models from ONNX files, and trained models as ONNX files.
//!
//! `file` reads a model, `survey` checks what needs no shapes, `weights` decides what trains, `torch`
//! finds how PyTorch would train it, and `lower` turns the nodes into the engine's ops.

mod closing;
mod export;
mod file;
mod graph;
mod ids;
mod inputs;
mod limits;
mod lower;
mod proto;
mod reading;
mod respell;
mod survey;
mod tensor;
#[cfg(test)]
mod tests;
mod torch;
mod weights;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use oarlock_engine::{DType, Init, Program, Registry, Runtime, Tensor, Var, VarType};
use prost::Message;
use serde::{Deserialize, Serialize};

pub use export::{DATA_FILE, FILE, export};

use crate::data::{Dataset, NamedInput};
use crate::model;
use graph::shown;
use lower::{Batch, Findings, Lowering};
use reading::Reading;
use torch::Origins;
use weights::{Role, Weight};

/// An imported model, without the values of its weights. A run stores it, and so needs the file no more.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Network {
    model: proto::Model,
    weights: Vec<Weight>,
    reading: Reading,
    inputs: Vec<NamedInput>,
    batch: Batch,
    outputs: usize,
    findings: Findings,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    weights: Vec<Weight>,
    /// Runs of format 1 lack it, and take every node as it stands.
    #[serde(default)]
    reading: Reading,
    /// An ONNX file in Base64, in which the weights have shapes but no values.
    graph: String,
}

/// A model as its file has it.
pub struct Opened {
    pub network: Network,
    /// One for each of the network's weights, or none if a run brings its own.
    values: Vec<proto::Tensor>,
    pub warnings: Vec<String>,
}

impl Opened {
    /// Gives the weights the file's values.
    pub fn set_weights(self, runtime: &mut Runtime) -> Result<()> {
        for (weight, values) in self.network.weights().iter().zip(self.values) {
            crate::weights::set(runtime, weight, values.float_values().collect())?;
        }
        Ok(())
    }
}

/// The shape of one row of an input in the training data, for a model that leaves sizes open.
pub type RowShape<'a> = &'a dyn Fn(&str) -> Result<Option<Vec<usize>>>;

/// Reads a model, and checks all that can be checked without running it.
pub fn open(path: &Path, freeze: &[String], row_shape: RowShape) -> Result<Opened> {
    let opened = file::read(path).and_then(|model| import(model, freeze, row_shape));
    opened.with_context(|| path.display().to_string())
}

/// Reads a model only to [compare](Network::has_graph_of) it with a run's, which has settled how it trains.
pub fn open_to_compare(path: &Path, row_shape: RowShape) -> Result<Opened> {
    let open = || {
        let mut model = file::read(path)?;
        let (weights, _) = prepare(&mut model, &[], row_shape)?;
        assemble(model, weights, Reading::default())
    };
    let Opened { network, .. } = open().with_context(|| path.display().to_string())?;
    Ok(Opened { network, values: Vec::new(), warnings: Vec::new() })
}

fn import(mut model: proto::Model, freeze: &[String], row_shape: RowShape) -> Result<Opened> {
    let (weights, origins) = prepare(&mut model, freeze, row_shape)?;
    let (reading, warning) = torch::read(&model.graph, &origins, &weights)?;
    weights::check_some_train(&weights)?;
    let mut opened = assemble(model, weights, reading)?;
    opened.warnings.extend(warning);
    Ok(opened)
}

fn prepare(
    model: &mut proto::Model,
    freeze: &[String],
    row_shape: RowShape,
) -> Result<(Vec<Weight>, Origins)> {
    survey::survey(model)?;
    inputs::fill_sizes(&mut model.graph, row_shape)?;
    let mut origins = Origins::of(model);
    Ok((weights::find(&mut model.graph, &mut origins, freeze)?, origins))
}

/// Takes the weights' values out of the model.
fn assemble(mut model: proto::Model, weights: Vec<Weight>, reading: Reading) -> Result<Opened> {
    let mut taken: HashMap<_, _> =
        weights.iter().map(|weight| (weight.name.clone(), proto::Tensor::default())).collect();
    for tensor in &mut model.graph.initializers {
        if let Some(whole) = taken.get_mut(&tensor.name) {
            *whole = tensor.clone();
            tensor.raw = Default::default();
        }
    }
    torch::drop_paths(&mut model.graph);
    ensure!(model.encoded_len() <= limits::GRAPH_BYTES, "its nodes and constants take more than 128 MiB");
    // Decoding again lets go of the file's bytes, into which every tensor points.
    let network = Network::new(file::decode(model.encode_to_vec().into())?, weights, reading)?;
    let network = network.for_any_batch().unwrap_or(network);
    let values = network.weights.iter().map(|weight| taken[&weight.name].clone()).collect();
    let warnings = network.output_warning().into_iter().collect();
    Ok(Opened { network, values, warnings })
}

/// The program's name for an input.
fn variable(input: &NamedInput) -> String {
    format!("input {}", input.name.replace('%', "%25").replace('@', "%40"))
}

impl Network {
    fn new(model: proto::Model, weights: Vec<Weight>, reading: Reading) -> Result<Self> {
        let (inputs, fixed_batch) = inputs::read(&model.graph)?;
        let batch = if fixed_batch.is_some() { Batch::Relaxed } else { Batch::Dynamic };
        let mut network =
            Self { model, weights, reading, inputs, batch, outputs: 0, findings: Findings::default() };
        match (network.measure(), fixed_batch) {
            (Err(_), Some(size)) => {
                network.batch = if size == 1 { Batch::OneRow } else { Batch::Spelled(size) };
                network.measure().with_context(|| {
                    format!(
                        "exported for batches of exactly {size} (export it with a dynamic batch: \
                         dynamic_shapes, or dynamic_axes with dynamo=False)"
                    )
                })
            }
            (result, _) => result,
        }?;
        Ok(network)
    }

    /// The same network without the batch size in its shapes, so that its export serves any batch.
    fn for_any_batch(&self) -> Option<Self> {
        let batch = match self.batch {
            Batch::Dynamic | Batch::Relaxed => return None,
            Batch::OneRow => Batch::Spelled(1),
            spelled => spelled,
        };
        let mut freed = Self { batch, ..self.clone() };
        freed.measure().ok()?;
        respell::respell(&mut freed.model.graph, &freed.findings.reshapes);
        freed.batch = Batch::Relaxed;
        freed.measure().ok().map(|()| freed)
    }

    fn measure(&mut self) -> Result<()> {
        let mut program = Program::new(Registry::default().schemas().clone());
        let (logits, findings) = self.lower(&mut program)?;
        (self.outputs, self.findings) = (program.var_type(logits)?.width(), findings);
        ensure!(self.outputs > 0, "its output is empty");
        Ok(())
    }

    /// Adds the inputs, the weights, and the way to the first output, which it gives as `[rows, outputs]`.
    pub fn add_logits(&self, program: &mut Program) -> Result<Var> {
        Ok(self.lower(program)?.0)
    }

    /// Declares the inputs and these weights.
    fn lowering<'a>(&'a self, program: &'a mut Program, weights: &[Weight]) -> Result<Lowering<'a>> {
        let declare = |Weight { name, shape, role, .. }: &Weight| match role {
            Role::Trained => program.parameter(name, shape, Init::Zeros),
            _ => program.buffer(name, shape, Init::Zeros),
        };
        let vars = weights.iter().map(declare).collect::<Result<Vec<_>>>()?;
        let declare =
            |input| program.input(&variable(input), VarType::rows(input.engine_dtype(), &input.dims));
        let inputs = self.inputs.iter().map(declare).collect::<Result<Vec<_>>>()?;
        let mut lowering = Lowering::new(program, self.batch, &self.reading);
        weights.iter().zip(vars).try_for_each(|(weight, var)| lowering.bind_weight(weight, var))?;
        for (input, var) in self.inputs.iter().zip(inputs) {
            lowering.bind_input(&input.name, var, &[&[1], &input.dims[..]].concat())?;
        }
        Ok(lowering)
    }

    fn lower(&self, program: &mut Program) -> Result<(Var, Findings)> {
        let mut lowering = self.lowering(program, &self.weights)?;
        let output = lowering.outputs(&self.model.graph, 1)?.remove(0);
        let context = || format!("the output {}", shown(&self.model.graph.outputs[0].name));
        ensure!(output.dtype() == DType::F32, "{}: expected float32, found {}", context(), output.dtype());
        let output = lowering.logits(&output)?;
        Ok((lowering.as_rows(&output).with_context(context)?, lowering.findings))
    }

    fn output_warning(&self) -> Option<String> {
        let outputs = &self.model.graph.outputs;
        let (count, first) = (outputs.len(), shown(&outputs[0].name));
        (count > 1).then(|| format!("the model has {count} outputs; the first, {first}, is trained"))
    }

    /// The network as one that predicts classes: if its output is probabilities, it gives their logits.
    pub fn as_classifier(&self) -> Result<Self> {
        let mut network = self.clone();
        network.reading.closing = closing::find(&self.model.graph, self.outputs)?;
        network.measure().map(|()| network)
    }

    /// The rows' inputs, under the program's names for them.
    pub fn feed(&self, data: &mut Dataset) -> Result<Vec<(String, Tensor)>> {
        Ok(self.inputs.iter().map(variable).zip(data.take_inputs(&self.inputs)?).collect())
    }

    /// Whether the two differ at most in their weights' values and in which are frozen.
    pub fn has_graph_of(&self, other: &Self) -> bool {
        let weights: HashSet<_> = self.weights.iter().chain(&other.weights).map(|it| &it.name).collect();
        let bare = |network: &Self| {
            // A run of format 1 has neither had these steps, nor taken the same tensors for weights.
            let mut graph = network.model.graph.clone();
            torch::restore_sharing(&mut graph, &Origins::of(&network.model));
            torch::drop_paths(&mut graph);
            graph
                .initializers
                .iter_mut()
                .filter(|it| weights.contains(&it.name))
                .for_each(|it| it.raw.clear());
            graph
        };
        bare(self) == bare(other)
    }

    /// Whether `--freeze` with these names would freeze what is frozen.
    pub fn is_frozen_by(&self, names: &[String]) -> bool {
        let origins = Origins::of(&self.model);
        let is_named =
            |weight: &Weight| names.iter().any(|name| weights::is_named(&origins, &weight.name, name));
        self.weights.iter().all(|weight| is_named(weight) == (weight.role == Role::Frozen))
    }

    /// Tells networks apart, whatever their weights' values.
    pub fn digest(&self) -> u32 {
        let mut bytes = self.model.graph.encode_to_vec();
        bytes.extend(self.weights.iter().map(|weight| weight.role as u8));
        xxhash_rust::xxh3::xxh3_64(&bytes) as u32
    }

    pub fn inputs(&self) -> &[NamedInput] {
        &self.inputs
    }

    pub fn weights(&self) -> Vec<model::Weight> {
        self.weights.iter().map(Weight::as_stored).collect()
    }

    /// Logits per row.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// The numbers that train.
    pub fn parameter_count(&self) -> usize {
        let trained = self.weights.iter().filter(|weight| weight.role == Role::Trained);
        trained.map(|weight| weight.shape.iter().product::<usize>()).sum()
    }

    /// How many numbers a forward pass makes for each row, and how many others it makes or reads.
    pub fn footprint(&self) -> (usize, usize) {
        (self.findings.per_row, self.findings.fixed.saturating_sub(self.parameter_count()))
    }
}

impl From<Network> for Stored {
    fn from(network: Network) -> Self {
        let Network { model, weights, reading, .. } = network;
        Self { weights, reading, graph: BASE64_STANDARD.encode(model.encode_to_vec()) }
    }
}

impl TryFrom<Stored> for Network {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        let restore = || {
            let model = file::decode(BASE64_STANDARD.decode(&stored.graph)?.into())?;
            survey::survey(&model)?;
            Self::new(model, stored.weights, stored.reading)
        };
        restore().map_err(|error| format!("the stored ONNX graph: {error:#}"))
    }
}

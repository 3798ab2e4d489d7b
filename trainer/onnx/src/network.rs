//! An imported model: its graph, and all that was settled about how it trains.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use oarlock_engine::{DType, Init, Program, Registry, Var};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::builder::Builder;
use crate::graph::shown;
use crate::inputs::{self, Declared, Input};
use crate::lower::{Batch, Findings, Lowering};
use crate::reading::Reading;
use crate::tensor::dtype_of;
use crate::torch::{self, Origins};
use crate::weight::{Role, Weight};
use crate::{closing, file, outputs, proto, roles, survey};

/// The sizes of batch with which a graph whose rows meet is tried. Both have many divisors, and the second is
/// for a graph that needs many rows, as one does that picks the hardest of its negatives.
const TRIAL_ROWS: [usize; 2] = [24, 240];

/// An imported model, without the values of its weights. A run stores it, and so needs the file no more.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Network {
    pub(crate) model: proto::Model,
    weights: Vec<Weight>,
    pub(crate) reading: Reading,
    inputs: Vec<Input>,
    pub(crate) batch: Batch,
    /// The size of the batch, if the graph's rows meet. It is a trial's, until `for_batch` gives the real one.
    whole_rows: Option<usize>,
    /// Whether the output is taken as it stands, and need not be floats.
    is_raw: bool,
    outputs: usize,
    findings: Findings,
}

/// A network as a run's description has it.
#[derive(Serialize, Deserialize)]
struct Stored {
    weights: Vec<Weight>,
    /// Runs of format 1 lack it, and take every node as it stands.
    #[serde(default)]
    reading: Reading,
    /// An ONNX file in Base64, in which the weights have shapes but no values.
    graph: String,
}

/// How many numbers a forward pass needs beside the parameters.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// Those that it makes for each row.
    pub per_row: usize,
    /// The others that it makes or reads.
    pub fixed: usize,
}

impl Network {
    /// A graph that was exported for one batch size is first tried as if it were not.
    pub(crate) fn new(model: proto::Model, weights: Vec<Weight>, reading: Reading) -> Result<Self> {
        Self::of_output(model, weights, reading, false)
    }

    fn of_output(model: proto::Model, weights: Vec<Weight>, reading: Reading, is_raw: bool) -> Result<Self> {
        let Declared { inputs, fixed_batch } = inputs::read(&model.graph)?;
        let batch = if fixed_batch.is_some() { Batch::Relaxed } else { Batch::Dynamic };
        let (whole_rows, findings) = (None, Findings::default());
        let mut network =
            Self { model, weights, reading, inputs, batch, whole_rows, is_raw, outputs: 0, findings };
        match (network.measure(), fixed_batch) {
            (Err(_), None) => network.let_rows_meet(),
            (Err(_), Some(size)) => {
                // A loss's mean over one row is not its part of a mean over the batch.
                let is_one_row = size == 1 && !network.has_own_loss();
                network.batch = if is_one_row { Batch::OneRow } else { Batch::Spelled(size) };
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

    /// Tries the graph for a batch of a known size. Its output must have the same shape for another.
    fn let_rows_meet(&mut self) -> Result<()> {
        let mut width_for = |rows: usize| {
            self.whole_rows = Some(rows);
            self.measure().map(|()| self.outputs)
        };
        let [few, many] = TRIAL_ROWS;
        let (rows, width) = match width_for(few) {
            Ok(width) => (few, width),
            Err(error) => (many, width_for(many).or(Err(error))?),
        };
        ensure!(
            width_for(2 * rows)? == width,
            "the output {} has an entry for each pair of rows of a batch: it can neither be predicted, nor \
             trained on except through an output called \"loss\"",
            shown(self.model.graph.first_output())
        );
        self.whole_rows = Some(rows);
        self.measure()
    }

    /// The same network without the batch size in its shapes, so that its export serves any batch.
    pub(crate) fn for_any_batch(&self) -> Option<Self> {
        let batch = match self.batch {
            Batch::Dynamic | Batch::Relaxed => return None,
            Batch::OneRow => Batch::Spelled(1),
            spelled => spelled,
        };
        let mut freed = Self { batch, ..self.clone() };
        freed.measure().ok()?;
        respell(&mut freed.model.graph, &freed.findings.reshapes);
        freed.batch = Batch::Relaxed;
        freed.measure().ok().map(|()| freed)
    }

    /// Lowers the graph into a scratch program, to learn whether that works and how large its values are.
    fn measure(&mut self) -> Result<()> {
        let mut program = Program::new(Registry::default().schemas().clone());
        let mut lowering = self.lowering(&mut program, &self.weights)?;
        let logits = if self.has_own_loss() { self.loss(&mut lowering) } else { self.logits(&mut lowering) }?;
        self.findings = lowering.findings;
        self.outputs = program.var_type(logits)?.width();
        ensure!(self.outputs > 0, "its output is empty");
        Ok(())
    }

    /// Adds the inputs, the weights, and the way to the first output, which it gives as `[rows, outputs]`.
    pub fn add_logits(&self, program: &mut Program) -> Result<Var> {
        let logits = self.logits(&mut self.lowering(program, &self.weights)?)?;
        let width = program.var_type(logits)?.width();
        ensure!(width == self.outputs, "the width of the model's output depends on the size of the batch");
        Ok(logits)
    }

    /// The same for the model's [own loss](Self::has_own_loss), which it gives as `f32[rows]` or as one `f32`.
    pub fn add_loss(&self, program: &mut Program) -> Result<Var> {
        self.loss(&mut self.lowering(program, &self.weights)?)
    }

    /// Whether it has an output called `loss`. That is then the one that is trained, and labels are inputs.
    pub fn has_own_loss(&self) -> bool {
        self.reading.has_own_loss
    }

    /// Whether the rows of a batch meet other than in sums. Only [`for_batch`](Self::for_batch) can then be run.
    pub fn rows_meet(&self) -> bool {
        self.whole_rows.is_some()
    }

    /// The network for batches of exactly this many rows, on all places and ranks together.
    #[must_use]
    pub fn for_batch(&self, rows: usize) -> Self {
        Self { whole_rows: self.whole_rows.and(Some(rows)), ..self.clone() }
    }

    /// The names of the graph's outputs. The first is the one that is trained.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.model.graph.output.iter().map(|output| output.name.as_str())
    }

    /// The network with the same weights whose logits are this output, as floats. It has only the inputs that
    /// lead there.
    pub fn for_output(&self, name: &str) -> Result<Self> {
        let mut model = self.model.clone();
        outputs::keep_only(&mut model.graph, name)?;
        let reading = Reading { closing: None, has_own_loss: false, ..self.reading.clone() };
        Self::of_output(model, self.weights.clone(), reading, true)
    }

    /// Whether the file declares the first output as whole numbers or flags.
    pub fn gives_whole_numbers(&self) -> bool {
        let declared = self.model.graph.output[0].tensor_type().and_then(|ty| dtype_of(ty.elem_type).ok());
        declared.is_some_and(|dtype| !dtype.is_float())
    }

    /// Declares the inputs and these weights.
    pub(crate) fn lowering<'a>(
        &'a self,
        program: &'a mut Program,
        weights: &[Weight],
    ) -> Result<Lowering<'a>> {
        let declare = |Weight { name, shape, role, .. }: &Weight| match role {
            Role::Trained => program.parameter(name, shape, Init::Zeros),
            _ => program.buffer(name, shape, Init::Zeros),
        };
        let vars = weights.iter().map(declare).collect::<Result<Vec<_>>>()?;
        let inputs = self.inputs.iter().map(|input| input.declare(program)).collect::<Result<Vec<_>>>()?;
        let mut lowering = Lowering::new(program, self.batch, &self.reading);
        lowering.whole_rows = self.whole_rows;
        weights.iter().zip(vars).try_for_each(|(weight, var)| lowering.bind_weight(weight, var))?;
        for (input, var) in self.inputs.iter().zip(inputs) {
            lowering.bind_input(&input.name, var, &[&[1], &input.dims[..]].concat())?;
        }
        Ok(lowering)
    }

    fn logits(&self, lowering: &mut Lowering) -> Result<Var> {
        let output = lowering.outputs(&self.model.graph, 1)?.remove(0);
        let context = || format!("the output {}", shown(self.model.graph.first_output()));
        let output = if self.is_raw { lowering.cast(&output, DType::F32)? } else { output };
        ensure!(output.dtype() == DType::F32, "{}: expected float32, found {}", context(), output.dtype());
        let output = lowering.with_leading_rows(&output).and_then(|output| lowering.logits(&output))?;
        lowering.as_rows(&output).with_context(context)
    }

    fn loss(&self, lowering: &mut Lowering) -> Result<Var> {
        let loss = lowering.outputs(&self.model.graph, 1)?.remove(0);
        ensure!(loss.dtype() == DType::F32, "the output \"loss\" must be float32, but is {}", loss.dtype());
        let loss = lowering.with_leading_rows(&loss)?;
        ensure!(
            loss.shape().iter().all(|&size| size == 1),
            "the output \"loss\" must be one number, or one for each row, but has the shape {:?}: take its mean",
            loss.dims()
        );
        lowering.var(&loss, &[])
    }

    pub(crate) fn output_warning(&self) -> Option<String> {
        let outputs = &self.model.graph.output;
        let (count, first) = (outputs.len(), shown(&outputs[0].name));
        (count > 1 && !self.has_own_loss())
            .then(|| format!("the model has {count} outputs; the first, {first}, is trained"))
    }

    /// The network as one that predicts classes: if its output is probabilities, it gives their logits.
    pub fn as_classifier(&self) -> Result<Self> {
        let mut network = self.clone();
        network.reading.closing = closing::find(&self.model.graph, self.outputs)?;
        network.measure().map(|()| network)
    }

    /// Whether the output is probabilities, which [`as_classifier`](Self::as_classifier) found.
    pub fn gives_probabilities(&self) -> bool {
        self.reading.closing.is_some()
    }

    /// Whether the two differ at most in their weights' values and in which are frozen.
    pub fn has_graph_of(&self, other: &Self) -> bool {
        let weights: HashSet<_> = self.weights.iter().chain(&other.weights).map(|it| &it.name).collect();
        let bare = |network: &Self| {
            // A graph that a run of format 1 stored has not been through these steps, and other tensors of it
            // may have been taken for weights.
            let mut model = proto::Model::clone(&network.model);
            torch::rewrite(&mut model);
            let mut graph = model.graph;
            torch::restore_sharing(&mut graph, &Origins::of(&network.model));
            torch::drop_paths(&mut graph);
            outputs::put_loss_first(&mut graph);
            graph
                .initializer
                .iter_mut()
                .filter(|it| weights.contains(&it.name))
                .for_each(|it| it.raw_data.clear());
            graph
        };
        bare(self) == bare(other)
    }

    /// Whether `--freeze` with these names would freeze what is frozen.
    pub fn is_frozen_by(&self, names: &[String]) -> bool {
        let origins = Origins::of(&self.model);
        let is_named =
            |weight: &Weight| names.iter().any(|name| roles::is_named(&origins, &weight.name, name));
        self.weights.iter().all(|weight| is_named(weight) == (weight.role == Role::Frozen))
    }

    /// Fails if no weight trains. A network may still open, if its inputs could be rows of a sparse table.
    pub fn check_some_weights_train(&self) -> Result<()> {
        roles::check_some_train(&self.weights)
    }

    /// Tells networks apart, whatever their weights' values.
    pub fn digest(&self) -> u32 {
        let mut bytes = self.model.graph.encode_to_vec();
        bytes.extend(self.weights.iter().map(|weight| weight.role as u8));
        xxhash_rust::xxh3::xxh3_64(&bytes) as u32
    }

    /// The inputs that lead to the first output.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The tensors that a runtime holds for it, whether they train or not.
    pub fn weights(&self) -> &[Weight] {
        &self.weights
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

    /// A lower bound on the memory that a step takes.
    pub fn footprint(&self) -> Footprint {
        let Findings { per_row, fixed, .. } = self.findings;
        Footprint { per_row, fixed: fixed.saturating_sub(self.parameter_count()) }
    }
}

/// Gives each `Reshape` that makes one of these values the shape that goes with it.
fn respell(graph: &mut proto::Graph, shapes: &HashMap<String, Vec<i64>>) {
    let mut builder = Builder::new(graph, "batch");
    for node in &mut graph.node {
        let shape = node.output.first().and_then(|name| shapes.get(name));
        if let (Some(shape), [_, target]) = (shape, &mut node.input[..]) {
            *target = builder.ints(shape);
        }
    }
    graph.node.splice(..0, builder.nodes);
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

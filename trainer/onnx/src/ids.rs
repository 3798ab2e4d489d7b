//! The ids that a model takes from its data: which features hold them, and whether their values are allowed.
//!
//! Both questions are answered by running the part of the graph that leads from the inputs to the ids, so any
//! slicing, casting and adding of offsets on the way counts.

use std::collections::BTreeSet;

use anyhow::Result;
use oarlock_engine::{DType, Executable, Feed, Ops, Runtime, Tensor};

use crate::inputs::Input;
use crate::lower::Bounds;
use crate::network::Network;
use crate::proto::Node;

/// About how many values of the inputs are run at once.
const WINDOW_VALUES: usize = 1 << 18;

/// Computes some of a graph's values from the inputs alone.
struct Probe {
    runtime: Runtime,
    program: Executable,
    watched: Vec<Watched>,
}

struct Watched {
    /// The program's name for the value, which has an `f32` or `i64` row for each of the data's.
    variable: String,
    /// What the node allows there, if the value is indices.
    bounds: Option<Bounds>,
}

impl Probe {
    /// Watches the indices of each of the `nodes`, or else its input. `None` if none follows from the data alone.
    fn new(network: &Network, nodes: Vec<&Node>, indices: bool) -> Result<Option<Self>> {
        if nodes.is_empty() {
            return Ok(None);
        }
        let mut runtime = Runtime::builder().threads(1).build()?;
        let (graph, mut scratch, mut program) = (&network.model.graph, runtime.program(), runtime.program());
        // Shapes on the way may be taken from any value of the graph.
        let mut whole = network.lowering(&mut scratch, network.weights())?;
        whole.outputs(graph, 1)?;
        let mut part = network.lowering(&mut program, &[])?;
        let (mut watched, mut vars) = (Vec::new(), Vec::new());
        for node in nodes {
            let bounds = whole.bounds(node);
            let position = bounds.as_ref().map_or(0, |bounds| bounds.input);
            let Some(own) = node.input.get(position).and_then(|name| whole.value(name)) else { continue };
            let is_wanted =
                own.has_rows() && if indices { bounds.is_some() } else { own.dtype() == DType::F32 };
            if is_wanted && let Some(value) = part.part(graph, &node.input[position], &whole)? {
                let value = if indices { part.cast(&value, DType::I64)? } else { value };
                watched.push(Watched { variable: format!("watched {}", vars.len()), bounds });
                vars.push(part.any_var(&value)?);
            }
        }
        for (watched, var) in watched.iter().zip(vars) {
            // It is copied, since a variable has only one name, and this one may be an input or be watched twice.
            let copy = program.maximum(var, var)?;
            program.name(copy, &watched.variable)?;
        }
        let program = runtime.compile(&program)?;
        Ok((!watched.is_empty()).then_some(Self { runtime, program, watched }))
    }

    /// The watched values for these rows.
    fn run(&mut self, feed: &Feed) -> Result<Vec<Tensor>> {
        let names: Vec<_> = self.watched.iter().map(|watched| watched.variable.as_str()).collect();
        let fetched = self.runtime.run(&self.program, feed, &names)?;
        names.iter().map(|name| fetched.tensor(name).cloned()).collect()
    }
}

impl Network {
    /// The features that the model casts to whole numbers, of the input that gets the dense columns: the one called
    /// `dense`, or the only one but for a `label`.
    pub fn id_features(&self) -> Result<Vec<usize>> {
        let others =
            || self.inputs().iter().filter(|input| self.inputs().len() == 1 || input.name != "label");
        let is_dense = |input: &&Input| others().count() == 1 || input.name == "dense";
        let Some(input) = others().find(is_dense) else { return Ok(Vec::new()) };
        let row_values: usize = self.inputs().iter().map(Input::width).sum();
        let casts = self
            .model
            .graph
            .node
            .iter()
            .filter(|node| input.dtype == DType::F32 && node.casts_to_whole_numbers());
        let Some(mut probe) = Probe::new(self, casts.collect(), false)? else { return Ok(Vec::new()) };
        let (width, mut found) = (input.width(), BTreeSet::new());
        let features: Vec<_> = (0..width).collect();
        // A feature counts if changing it changes what is cast. NaN shows through any arithmetic, and a
        // number through a choice that NaN fails.
        for mark in [f32::NAN, 1.0] {
            for marked in features.chunks((WINDOW_VALUES / row_values).max(1)) {
                let rows = 1 + marked.len();
                let mut window = vec![0.0; rows * width];
                marked.iter().zip(1..).for_each(|(at, row)| window[row * width + at] = mark);
                let shape = |input: &Input| [&[rows], &input.dims[..]].concat();
                let mut tensors = vec![(input.variable(), Tensor::new(shape(input), window)?)];
                for other in self.inputs().iter().filter(|&other| other != input) {
                    tensors.push((other.variable(), Tensor::zeros(other.dtype, shape(other))?));
                }
                let feed = tensors.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
                for values in probe.run(&feed)? {
                    let mut results = values.as_bytes().chunks((values.as_bytes().len() / rows).max(1));
                    let unmarked = results.next();
                    let changed = results.zip(marked).filter(|&(result, _)| Some(result) != unmarked);
                    found.extend(changed.map(|(_, &at)| at));
                }
            }
        }
        Ok(found.into_iter().collect())
    }

    /// A check of the ids that go into embeddings, gathers and scatters, and of a loss's labels.
    /// `None` if no such ids follow from the data alone.
    pub fn id_check(&self) -> Result<Option<IdCheck>> {
        Ok(Probe::new(self, self.model.graph.node.iter().collect(), true)?.map(IdCheck))
    }
}

/// Finds the ids in some data that are out of range for a network.
pub struct IdCheck(Probe);

impl IdCheck {
    /// The first such id in these rows, which are fed as they would be to the network.
    pub fn first_bad_id(&mut self, rows: &Feed) -> Result<Option<BadId>> {
        let mut found = Vec::new();
        for (tensor, Watched { bounds, .. }) in self.0.run(rows)?.iter().zip(&self.0.watched) {
            let ids = tensor.as_slice::<i64>()?;
            if let Some((at, cause)) = bounds.as_ref().and_then(|bounds| bounds.first_outside(ids)) {
                found.push(BadId { row: at / (ids.len() / tensor.shape()[0]), cause });
            }
        }
        Ok(found.into_iter().min_by_key(|bad| bad.row))
    }
}

/// An id that an embedding or another axis does not have, or a label that is no class.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct BadId {
    /// Its row among those that were fed, counted from 0.
    pub row: usize,
    cause: String,
}

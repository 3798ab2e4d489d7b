//! The ids that a model takes from its data: which features hold them, and whether their values are allowed.
//!
//! Both questions are answered by running the part of the graph that leads from the inputs to the ids, so any
//! slicing, casting and adding of offsets on the way counts.

use std::collections::BTreeSet;

use anyhow::Result;
use oarlock_engine::{DType, Executable, Feed, Ops, Runtime, Tensor};

use crate::graph::shown;
use crate::inputs::Input;
use crate::network::Network;
use crate::proto::Node;
use crate::reading::Rule;

/// About how many values of the inputs are run at once.
const WINDOW_VALUES: usize = 1 << 18;

/// Computes some of a graph's values from the inputs alone.
struct Probe<'a> {
    runtime: Runtime,
    program: Executable,
    watched: Vec<Watched<'a>>,
}

struct Watched<'a> {
    node: &'a Node,
    /// The program's name for the value, which has an `f32` or `i64` row for each of the data's.
    variable: String,
    /// The rows of an embedding, or the classes of a loss.
    height: usize,
}

impl<'a> Probe<'a> {
    /// Watches the input at `position` of each of the `nodes`. `None` if none follows from the data alone.
    fn new(network: &'a Network, nodes: Vec<&'a Node>, position: usize) -> Result<Option<Self>> {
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
            let value = |at: usize| node.input.get(at).and_then(|name| whole.value(name));
            let (Some(first), Some(own)) = (value(0), value(position)) else { continue };
            let is_wanted = own.has_rows() && (position > 0) != (own.dtype() == DType::F32);
            if is_wanted && let Some(value) = part.part(graph, &node.input[position], &whole)? {
                let value = if position > 0 { part.cast(&value, DType::I64)? } else { value };
                let height = first.shape().get(usize::from(node.is_loss())).copied().unwrap_or(0);
                watched.push(Watched { node, variable: format!("watched {}", vars.len()), height });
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
        let Some(mut probe) = Probe::new(self, casts.collect(), 0)? else { return Ok(Vec::new()) };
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

    /// A check of the ids that go into embeddings, and of a loss's labels. `None` if no such ids follow from the data alone.
    pub fn id_check(&self) -> Result<Option<IdCheck<'_>>> {
        let is_embedding = |node: &&Node| {
            let rule = node.output.first().and_then(|name| self.reading.rules.get(name));
            // Where rows meet, the number of classes may be that of the batch's rows.
            matches!(rule, Some(Rule::Embedding { .. })) || (node.is_loss() && !self.rows_meet())
        };
        Ok(Probe::new(self, self.model.graph.node.iter().filter(is_embedding).collect(), 1)?.map(IdCheck))
    }
}

/// Finds the ids in some data that a network's embeddings do not have.
pub struct IdCheck<'a>(Probe<'a>);

impl IdCheck<'_> {
    /// The first such id in these rows, which are fed as they would be to the network.
    pub fn first_bad_id(&mut self, rows: &Feed) -> Result<Option<BadId>> {
        let mut found = Vec::new();
        for (tensor, &Watched { node, height, .. }) in self.0.run(rows)?.iter().zip(&self.0.watched) {
            let ids = tensor.as_slice::<i64>()?;
            let ignored = node.attribute("ignore_index").map(|index| index.i());
            if let Some(at) = ids.iter().position(|&id| id as u64 >= height as u64 && Some(id) != ignored) {
                let row = at / (ids.len() / tensor.shape()[0]);
                let (noun, limit) = match node.is_loss() {
                    true => ("label", format!("the loss has {height} classes")),
                    false => ("id", format!("the embedding {} has {height} rows", shown(&node.input[0]))),
                };
                found.push(BadId { row, noun, id: ids[at], limit });
            }
        }
        Ok(found.into_iter().min_by_key(|bad| bad.row))
    }
}

/// An id that an embedding does not have, or a label that is no class.
#[derive(Debug, thiserror::Error)]
#[error("the {noun} {id} is out of range: {limit}")]
pub struct BadId {
    /// Its row among those that were fed, counted from 0.
    pub row: usize,
    noun: &'static str,
    id: i64,
    limit: String,
}

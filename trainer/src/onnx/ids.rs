//! The ids that a model takes from its data: which features hold them, and whether their values are allowed.
//!
//! Both questions are answered by running the part of the graph that leads from the inputs to the ids, so any
//! slicing, casting and adding of offsets on the way counts.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use oarlock_engine::{DType, Executable, Feed, Ops, Runtime, Tensor};

use super::Network;
use super::graph::shown;
use super::proto::Node;
use super::reading::Rule;
use crate::console::quoted;
use crate::data::{Dataset, Schema, Source};

/// About how many values of the inputs are run at once.
const WINDOW_VALUES: usize = 1 << 18;

/// Computes some of a graph's values from the inputs alone.
struct Probe<'a> {
    network: &'a Network,
    runtime: Runtime,
    program: Executable,
    watched: Vec<Watched<'a>>,
}

struct Watched<'a> {
    node: &'a Node,
    /// The program's name for the value, which has an `f32` or `i64` row for each of the data's.
    variable: String,
    /// The size of the first axis of the node's first input.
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
        let mut whole = network.lowering(&mut scratch, &network.weights)?;
        whole.outputs(graph, 1)?;
        let (mut part, mut found) = (network.lowering(&mut program, &[])?, Vec::new());
        for node in nodes {
            let value = |at: usize| node.inputs.get(at).and_then(|name| whole.value(name));
            let (Some(first), Some(watched)) = (value(0), value(position)) else { continue };
            let is_wanted = watched.has_rows() && (position > 0 || watched.dtype() == DType::F32);
            if is_wanted && let Some(value) = part.part(graph, &node.inputs[position], &whole)? {
                let value = if position > 0 { part.cast(&value, DType::I64)? } else { value };
                found.push((node, part.any_var(&value)?, first.shape().first().copied().unwrap_or(0)));
            }
        }
        let mut watched = Vec::new();
        for (node, var, height) in found {
            // A variable has one name, and may be an input or be watched twice.
            let (variable, copy) = (format!("watched {}", watched.len()), program.maximum(var, var)?);
            program.name(copy, &variable)?;
            watched.push(Watched { node, variable, height });
        }
        let program = runtime.compile(&program)?;
        Ok((!watched.is_empty()).then_some(Self { network, runtime, program, watched }))
    }

    /// The watched values for these rows.
    fn run(&mut self, rows: &mut Dataset) -> Result<Vec<Tensor>> {
        let inputs = self.network.feed(rows)?;
        let feed = inputs.iter().fold(Feed::new(), |feed, (name, tensor)| feed.with(name, tensor));
        let names: Vec<_> = self.watched.iter().map(|watched| watched.variable.as_str()).collect();
        let fetched = self.runtime.run(&self.program, &feed, &names)?;
        names.iter().map(|name| fetched.tensor(name).cloned()).collect()
    }
}

impl Network {
    /// The features that the model casts to whole numbers, if it has one input, of floats.
    pub fn id_features(&self) -> Result<Vec<usize>> {
        let [input] = &self.inputs[..] else { return Ok(Vec::new()) };
        let casts =
            self.model.graph.nodes.iter().filter(|node| input.is_float() && node.casts_to_whole_numbers());
        let Some(mut probe) = Probe::new(self, casts.collect(), 0)? else { return Ok(Vec::new()) };
        let (width, mut found) = (input.width(), BTreeSet::new());
        let features: Vec<_> = (0..width).collect();
        // A feature counts if changing it changes what is cast. NaN shows through any arithmetic, and a
        // number through a choice that NaN fails.
        for mark in [f32::NAN, 1.0] {
            for marked in features.chunks((WINDOW_VALUES / width).max(1)) {
                let rows = 1 + marked.len();
                let mut window = Dataset { rows, features: vec![0.0; rows * width], ..Dataset::default() };
                marked.iter().zip(1..).for_each(|(at, row)| window.features[row * width + at] = mark);
                for values in probe.run(&mut window)? {
                    let mut results = values.as_bytes().chunks((values.as_bytes().len() / rows).max(1));
                    let unmarked = results.next();
                    let changed = results.zip(marked).filter(|&(result, _)| Some(result) != unmarked);
                    found.extend(changed.map(|(_, &at)| at));
                }
            }
        }
        Ok(found.into_iter().collect())
    }

    /// Fails at the first row with an id that is missing, or that an embedding does not have.
    pub fn check_ids(&self, schema: &Schema, data: &Source) -> Result<()> {
        let is_embedding = |node: &&Node| {
            let rule = node.outputs.first().and_then(|name| self.reading.rules.get(name));
            matches!(rule, Some(Rule::Embedding { .. }))
        };
        let mut probe = Probe::new(self, self.model.graph.nodes.iter().filter(is_embedding).collect(), 1)?;
        let may_be_missing = schema.scaling().is_some() && !self.id_features()?.is_empty();
        if probe.is_none() && !may_be_missing {
            return Ok(());
        }
        let values_per_row: usize = self.inputs.iter().map(|input| input.width()).sum();
        let window_rows = (WINDOW_VALUES / values_per_row).max(1);
        for (first, window) in (1..).step_by(window_rows).zip(data.windows(window_rows)) {
            let (mut window, name) = (window?, data.name());
            // Scaling fills in every feature but the ids.
            if let Some(at) = window.features.iter().position(|value| value.is_nan()) {
                let (row, column) = (first + at / schema.width(), &schema.dense_names()[at % schema.width()]);
                bail!("{name}, row {row}: the id in {} is missing", quoted(column));
            }
            let Some(probe) = &mut probe else { continue };
            let mut faults = Vec::new();
            for (ids, watched) in probe.run(&mut window)?.iter().zip(&probe.watched) {
                let ids = ids.as_slice::<i64>()?;
                let at = ids.iter().position(|&id| id as u64 >= watched.height as u64);
                faults.extend(at.map(|at| (first + at / (ids.len() / window.rows), ids[at], watched)));
            }
            if let Some((row, id, watched)) = faults.into_iter().min_by_key(|fault| fault.0) {
                let (table, height) = (shown(&watched.node.inputs[0]), watched.height);
                bail!(
                    "{name}, row {row}: the id {id} is out of range: the embedding {table} has {height} rows"
                );
            }
        }
        Ok(())
    }
}

//! Undoing what PyTorch's exporters do to parameters, which is harmless only until they are trained.
//!
//! Both merge parameters that happen to be equal, as those of fresh normalization layers are. The `dynamo`
//! exporter also stores its own constants as initializers, and folds ops on parameters into new ones.

use std::collections::{HashMap, HashSet};

use super::record::CALL;
use crate::graph::{fresh, lookup};
use crate::outputs::LOSS;
use crate::proto::{Graph, Model, Node, Tensor};

const SIGNATURE: &str = "pkg.torch.export.ExportedProgram.graph_signature";
const FOLDED_FROM: &str = "pkg.onnxscript.optimizer.folded_from";
const NORM_INPUTS: [&str; 5] = ["", "weight", "bias", "running_mean", "running_var"];

/// What the `dynamo` exporter recorded about the module. All is empty for any other model.
#[derive(Default)]
pub struct Origins {
    pub is_pytorch: bool,
    /// Whether the exporter was the one of `dynamo=False`, which records nothing.
    pub is_script: bool,
    parameters: Vec<String>,
    buffers: HashSet<String>,
    /// The buffers that the module's `state_dict` has.
    pub persistent: HashSet<String>,
    /// The parameters and buffers that the forward pass changes.
    pub mutated: HashSet<String>,
    /// The names that nodes use for the module's inputs and constant tensors.
    other_inputs: Vec<String>,
    /// The name that nodes use for the output that is trained.
    pub output: Option<String>,
    /// From the names that nodes use for parameters and buffers to the module's.
    placeholders: HashMap<String, String>,
    /// For an initializer that was folded, the values that it was made of.
    folded: HashMap<String, Vec<String>>,
    /// The initializers that the exporter has described.
    described: HashSet<String>,
}

impl Origins {
    pub fn of(model: &Model) -> Self {
        let mut origins = Self { is_pytorch: model.producer_name == "pytorch", ..Self::default() };
        // A line reads: p_norm_weight: PARAMETER target='norm.weight'
        let signature = lookup(&model.graph.metadata_props, SIGNATURE);
        let is_dynamo = signature.is_some() || model.graph.node.iter().any(|it| it.name.starts_with("node_"));
        origins.is_script = origins.is_pytorch && !is_dynamo;
        let trained = model.graph.output.iter().position(|output| output.name == LOSS).unwrap_or(0);
        let mut outputs = Vec::new();
        for line in signature.unwrap_or_default().lines() {
            let Some((name, role)) = line.split_once(": ") else { continue };
            match role.split(' ').next() {
                Some("USER_OUTPUT") => {
                    outputs.push(name);
                    origins.output = outputs.get(trained).or(outputs.first()).map(|&name| name.to_owned());
                }
                Some("USER_INPUT" | "CONSTANT_TENSOR") => origins.other_inputs.push(name.to_owned()),
                _ => {}
            }
            let Some(target) = line.split('\'').nth(1).map(str::to_owned) else { continue };
            if role.contains("_MUTATION") {
                origins.mutated.insert(target);
            } else if let Some((placeholder, _)) = line.split_once(": PARAMETER") {
                origins.placeholders.insert(placeholder.to_owned(), target.clone());
                origins.parameters.push(target);
            } else if let Some((placeholder, _)) = line.split_once(": BUFFER") {
                origins.placeholders.insert(placeholder.to_owned(), target.clone());
                origins.persistent.extend(role.ends_with("persistent=True").then(|| target.clone()));
                origins.buffers.insert(target);
            }
        }
        for value in &model.graph.value_info {
            origins.described.extend((!value.metadata_props.is_empty()).then(|| value.name.clone()));
            if let Some(list) = lookup(&value.metadata_props, FOLDED_FROM) {
                let sources = list.split('\'').skip(1).step_by(2).map(str::to_owned);
                origins.folded.insert(value.name.clone(), sources.collect());
            }
        }
        // A model that was trained and exported here has the copies that `split_merged` made.
        for tensor in &model.graph.initializer {
            if let Some((original, target)) = tensor.name.split_once('.')
                && origins.folded.contains_key(original)
                && origins.parameters.iter().any(|name| name == target)
            {
                origins.folded.insert(tensor.name.clone(), vec![target.to_owned()]);
            }
        }
        origins.parameters.sort();
        origins
    }

    /// Whether the file says which of its tensors are parameters.
    pub fn lists_parameters(&self) -> bool {
        self.output.is_some()
    }

    /// Whether it is known where the initializer comes from.
    pub fn explains(&self, name: &str) -> bool {
        self.described.contains(name) || self.folded.contains_key(name)
    }

    /// The module's name for the parameter or buffer that nodes call `placeholder`.
    pub fn target_of(&self, placeholder: &str) -> Option<&str> {
        self.placeholders.get(placeholder).map(String::as_str)
    }

    /// The names of PyTorch's graph that belong to no node, as they are its inputs.
    pub fn declared_names(&self) -> impl Iterator<Item = &str> {
        self.placeholders.keys().chain(&self.other_inputs).map(String::as_str)
    }

    /// The values from which an initializer was folded, directly or not.
    pub fn history(&self, name: &str) -> &[String] {
        self.folded.get(name).map_or(&[], Vec::as_slice)
    }

    /// The module's parameters that an initializer stands for.
    pub fn parameters_in<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.sources(name).into_iter().filter(|name| self.is_parameter(name))
    }

    pub fn is_parameter(&self, name: &str) -> bool {
        self.parameters.binary_search_by(|parameter| parameter.as_str().cmp(name)).is_ok()
    }

    /// The module's parameters and buffers that an initializer stands for.
    pub fn sources<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        let folded = self.folded.get(name).into_iter().flatten().map(String::as_str);
        folded.chain([name]).filter(|&name| self.is_parameter(name) || self.buffers.contains(name)).collect()
    }

    /// Whether the exporter made the tensor up, as it does the scale of attention.
    pub fn is_constant(&self, tensor: &Tensor) -> bool {
        if !self.is_pytorch || !self.sources(&tensor.name).is_empty() {
            return false;
        }
        let is_numbered = tensor.name.strip_prefix("val_").is_some_and(|rest| rest.parse::<u32>().is_ok());
        (!self.parameters.is_empty() && self.folded.contains_key(&tensor.name))
            || (is_numbered && is_uniform(tensor))
    }

    /// Gives each parameter that was merged into another, or dropped, its own initializer again.
    pub fn separate(&mut self, graph: &mut Graph) {
        if self.is_pytorch {
            replace_aliases(graph, Tensor::is_float_array);
            self.split_merged(graph);
            self.restore_biases(graph);
        }
    }

    /// The parameters of which the graph has no trace.
    pub fn missing(&self, graph: &Graph) -> Vec<&str> {
        let present: HashSet<_> =
            graph.initializer.iter().flat_map(|tensor| self.sources(&tensor.name)).collect();
        self.parameters.iter().map(String::as_str).filter(|name| !present.contains(name)).collect()
    }

    /// Where a node meant to read another parameter than the one that it was given, it gets a copy to read.
    fn split_merged(&mut self, graph: &mut Graph) {
        let missing: HashSet<String> = self.missing(graph).into_iter().map(str::to_owned).collect();
        let arrays = graph.initializer.iter().filter(|tensor| tensor.is_float_array());
        let tensors: HashMap<_, _> = arrays.map(|tensor| (tensor.name.clone(), tensor.clone())).collect();
        let uniform: HashSet<_> = tensors.values().filter(|it| is_uniform(it)).map(|it| &it.name).collect();
        let mut spare: HashMap<&str, Vec<&String>> = HashMap::new();
        for name in self.parameters.iter().rev().filter_map(|name| missing.get(name)) {
            spare.entry(last_part(name)).or_default().push(name);
        }
        let readers = graph.reader_counts();
        let (mut taken, mut copies, mut read) = (graph.names(), HashMap::new(), HashSet::new());
        for node in &mut graph.node {
            let meant = self.read_by(node);
            let parts = if node.op_type.ends_with("Normalization") { &NORM_INPUTS[..] } else { &[] };
            for (position, input) in node.input.iter_mut().enumerate() {
                let Some(tensor) = tensors.get(input) else { continue };
                // What has one reader was not merged, though its node may stand for others that were fused.
                let ([source], 2..) = (&self.sources(input)[..], readers.get(input).copied().unwrap_or(0))
                else {
                    continue;
                };
                let source = *source;
                let part = parts.get(position).copied().filter(|_| uniform.contains(input));
                let target = match (&meant, part) {
                    (Some(meant), _) => intended(meant, source, part, &missing),
                    // Without the node's record, a fresh layer is taken for a merged one while any is missing.
                    (None, Some(part @ ("weight" | "bias"))) if !read.insert(input.clone()) => {
                        spare.get_mut(part).and_then(Vec::pop).cloned()
                    }
                    (None, _) => None,
                };
                let Some(target) = target else { continue };
                // A folded tensor may have another layout than the parameter, so it does not take its name.
                let wanted = if source == input { target.clone() } else { format!("{input}.{target}") };
                let copy = copies.entry((input.clone(), target.clone())).or_insert_with(|| {
                    let name = fresh(&mut taken, &wanted);
                    graph.initializer.push(Tensor { name: name.clone(), ..tensor.clone() });
                    name
                });
                input.clone_from(copy);
                self.folded.insert(input.clone(), if *input == target { Vec::new() } else { vec![target] });
            }
        }
    }

    /// The exporter drops a linear layer's bias if it is all zeros.
    fn restore_biases(&self, graph: &mut Graph) {
        let missing: HashSet<_> = self.missing(graph).into_iter().collect();
        let rows_of = |tensor: &Tensor| Some((tensor.name.clone(), *tensor.shape().ok()?.first()?));
        let arrays = graph.initializer.iter().filter(|tensor| tensor.is_float_array());
        let outputs: HashMap<_, _> = arrays.filter_map(rows_of).collect();
        let (mut taken, mut restored) = (graph.names(), HashMap::new());
        for node in graph.node.iter_mut().filter(|node| node.op_type == "Gemm") {
            let [_, weight] = &node.input[..] else { continue };
            let (Some(layer), Some(&size)) = (weight.strip_suffix("weight"), outputs.get(weight)) else {
                continue;
            };
            let bias = format!("{layer}bias");
            let is_linear = node.attribute("transB").is_some_and(|flag| flag.i() == 1);
            if is_linear
                && missing.contains(&*bias)
                && self.read_by(node).is_none_or(|meant| meant.contains(&bias))
            {
                let name = restored.entry(bias).or_insert_with_key(|bias| {
                    let name = fresh(&mut taken, bias);
                    graph.initializer.push(Tensor::floats(&name, &[size], &vec![0.0; size]));
                    name
                });
                node.input.push(name.clone());
                node.attribute.retain(|attribute| attribute.name != "beta");
            }
        }
    }

    /// The parameters and buffers that a node read in PyTorch, if it says.
    fn read_by(&self, node: &Node) -> Option<Vec<String>> {
        let words = lookup(&node.metadata_props, CALL)?.split(|c: char| !c.is_alphanumeric() && c != '_');
        Some(words.filter_map(|word| self.placeholders.get(word).cloned()).collect())
    }
}

/// Which of those that a node `meant` to read it was given `source` for, if not that itself. `part` says
/// what the input is to a fresh normalization layer.
fn intended(meant: &[String], source: &str, part: Option<&str>, missing: &HashSet<String>) -> Option<String> {
    if let Some(name) = meant.iter().find(|name| Some(last_part(name)) == part) {
        return (name != source).then(|| name.clone());
    }
    if meant.iter().any(|name| name == source) {
        return None;
    }
    let mut lost = meant.iter().filter(|&name| missing.contains(name));
    let alike = lost.clone().find(|name| last_part(name) == last_part(source));
    let only = lost.next().filter(|_| meant.len() == 1);
    // A layer without parameters has constant ones and zeros in their place.
    alike.or(only).cloned().or(part.filter(|part| !part.is_empty()).map(|part| format!("constant.{part}")))
}

fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

pub fn is_uniform(tensor: &Tensor) -> bool {
    let first = tensor.float_values().next();
    tensor.float_values().all(|value| Some(value) == first)
}

/// The TorchScript exporter leaves an `Identity` under a merged parameter's name. A tied one leaves none.
fn replace_aliases(graph: &mut Graph, is_wanted: fn(&Tensor) -> bool) {
    let outputs: HashSet<_> = graph.output.iter().map(|output| &output.name).collect();
    let tensors: HashMap<_, _> = graph.initializer.iter().map(|tensor| (&tensor.name, tensor)).collect();
    let mut copies = Vec::new();
    graph.node.retain(|node| {
        let ([input], [name]) = (&node.input[..], &node.output[..]) else { return true };
        let is_alias = node.op_type == "Identity" && node.name.starts_with("Identity_");
        let is_parameter = !name.starts_with("onnx::") && !name.starts_with('/') && !outputs.contains(name);
        let original = tensors.get(input).filter(|tensor| is_alias && is_parameter && is_wanted(tensor));
        copies.extend(original.map(|&tensor| Tensor { name: name.clone(), ..tensor.clone() }));
        original.is_none()
    });
    graph.initializer.append(&mut copies);
}

/// Parts scalars that were merged for being equal, and lets all calls of one batch norm update the same
/// running statistics. Doing it again changes nothing.
pub fn restore_sharing(graph: &mut Graph, origins: &Origins) {
    if origins.is_script {
        replace_aliases(graph, Tensor::is_float);
    }
    graph.node.iter_mut().for_each(reclaim_names);
    let stored: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
    // Calls of one module have its scale in common.
    let module_of = |node: &Node| {
        let ("BatchNormalization", [_, scale, _, _, _]) = (node.op_type.as_str(), &node.input[..]) else {
            return None;
        };
        let is_own = origins.is_parameter(scale) || (origins.is_script && stored.contains(scale));
        is_own.then(|| scale.clone())
    };
    let mut statistics = HashMap::new();
    for node in &graph.node {
        if let Some(scale) = module_of(node)
            && let Some(module) = scale.strip_suffix("weight")
        {
            let names = ["running_mean", "running_var"].map(|part| format!("{module}{part}"));
            let calls: &mut Vec<_> = statistics.entry(names).or_default();
            calls.push(node.output.clone());
        }
    }
    statistics.retain(|names, calls| calls.len() > 1 && names.iter().all(|name| stored.contains(name)));
    let shared: HashMap<_, _> =
        statistics.iter().flat_map(|(names, calls)| calls.iter().map(move |call| (call, names))).collect();
    for node in &mut graph.node {
        if let (Some(names), [_, _, _, own @ ..]) = (shared.get(&node.output), &mut node.input[..]) {
            own.clone_from_slice(&names[..]);
        }
    }
}

/// With `affine=False`, the scale of ones and the shift of zeros are merged with the fresh running statistics.
/// Those have been given copies since, but it is they that must have the module's names.
fn reclaim_names(node: &mut Node) {
    if let ("BatchNormalization", [_, scale, shift, mean, variance]) =
        (node.op_type.as_str(), &mut node.input[..])
    {
        for (constant, statistic, part) in [(scale, variance, "running_var"), (shift, mean, "running_mean")] {
            if constant.ends_with(part) && statistic.starts_with(constant.as_str()) {
                std::mem::swap(constant, statistic);
            }
        }
    }
}

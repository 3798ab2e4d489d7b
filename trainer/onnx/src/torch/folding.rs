//! Refusing a model whose exporter has computed with its parameters as if they were constants.
//!
//! A parameter that was only rearranged, into one initializer, trains as it would have. Any other fold
//! changes what a step of the optimizer does.

use std::collections::{BTreeMap, HashMap, HashSet};

use oarlock_engine::DType;

use super::layers;
use super::origins::is_uniform;
use super::record::{Record, is_detached, is_rearranged, stem};
use super::trace::Trace;
use crate::graph::{lookup, shown};
use crate::problems::Problems;
use crate::proto::{Node, Tensor};
use crate::tensor::dtype_of;
use crate::weight::Role;

const REWRITE_RULE: &str = "pkg.onnxscript.rewriter.rule_name";

type Readers<'a> = HashMap<&'a str, Vec<&'a Node>>;

pub fn check(trace: &Trace, problems: &mut Problems) {
    let mut readers = Readers::new();
    for &node in &trace.nodes {
        node.reads().into_iter().for_each(|name| readers.entry(name).or_default().push(node));
    }
    if trace.origins.is_script {
        let reason = "the exporter has folded parameters into a constant (export with \
            do_constant_folding=False, or with dynamo=True and optimize=False)";
        for tensor in script_folds(trace, &readers) {
            problems.add(format!("initializer {}", shown(&tensor.name)), reason);
        }
        return;
    }
    let mut refuse = |place: String, what: &str| {
        problems.add(place, format!("the exporter has {what} (export with optimize=False)"));
    };
    let parameter = |name: &str| format!("parameter {}", shown(name));
    let mut forms = BTreeMap::<_, Vec<_>>::new();
    for &tensor in &trace.initializers {
        // Whole numbers come from a parameter's shape, which training leaves alone.
        let has_values = matches!(dtype_of(tensor.data_type), Ok(DType::F32 | DType::Bool));
        if has_values && trace.role(&tensor.name) != Some(Role::Frozen) {
            for name in trace.origins.parameters_in(&tensor.name) {
                forms.entry(name).or_default().push(tensor);
            }
        }
    }
    for (name, tensors) in forms {
        if !tensors.iter().all(|tensor| is_only_rearranged(trace, tensor, &readers)) {
            refuse(parameter(name), "replaced a function of a parameter by its value");
        } else if tensors.len() > 1 {
            refuse(parameter(name), "split a parameter into copies, which would train apart");
        }
    }
    let fused: Vec<_> = trace.nodes.iter().filter(|node| has_fused_batch_norm(node)).collect();
    fused.iter().for_each(|node| refuse(node.describe(), "fused a batch norm into the layer before it"));
    if fused.is_empty() {
        lost(trace).into_iter().for_each(|name| refuse(parameter(name), "folded a parameter away"));
    }
    const MERGED: &str = "merged a parameter with another tensor of equal values";
    let trained = trace.initializers.iter().filter(|tensor| trace.role(&tensor.name) == Some(Role::Trained));
    let uniform: HashSet<_> = trained.filter(|tensor| is_uniform(tensor)).map(|it| &it.name).collect();
    for call in &trace.calls {
        // `x * scale` also stands for `x * 2` while the parameter is 2.
        let is_arithmetic = |node: &&Node| {
            Record::of(node).is_some_and(|it| matches!(it.function(), "add" | "div" | "mul" | "pow" | "sub"))
        };
        let inputs = trace.merged_reads(call).into_iter().filter(is_arithmetic).flat_map(|node| &node.input);
        inputs.filter(|name| uniform.contains(name)).for_each(|name| refuse(parameter(name), MERGED));
        let is_passed_on = |name| trace.is_gone(name) && (is_rearranged(name) || is_detached(name));
        if !call.record.operands().any(is_passed_on) {
            for slot in trace.strangers(call).into_iter().filter(|slot| trace.maker(slot.value()).is_none()) {
                refuse(parameter(slot.value()), MERGED);
            }
        }
    }
}

fn is_only_rearranged(trace: &Trace, tensor: &Tensor, readers: &Readers) -> bool {
    /// Ops before which the exporter at most transposes, casts or reshapes an operand.
    const READERS: [&str; 13] = [
        "Clip", "Concat", "Einsum", "Expand", "Gather", "GatherND", "Gemm", "MatMul", "Max", "Min", "PRelu",
        "Tile", "Where",
    ];
    let (origins, name) = (trace.origins, tensor.name.as_str());
    if origins.is_parameter(name) {
        return true;
    }
    let is_harmless = |step: &str| origins.is_parameter(step) || is_rearranged(step) || stem(step) == "val";
    if readers.get(name).is_some_and(|nodes| nodes.iter().all(|node| layers::reads_gates(node, name))) {
        // The exporter takes the number of units from the shape of the initial state.
        return trace.role(name) == Some(Role::Trained)
            && origins.history(name).iter().all(|step| is_harmless(step) || stem(step) == "zeros");
    }
    // A `val` is a step within one call, so only the call can tell what it does.
    let prepares_operand = |node: &&Node| {
        let is_attention = Record::of(node).is_some_and(|record| record.function().contains("attention"));
        (READERS.contains(&node.op_type.as_str()) && !is_attention) || layers::ends_group_norm(node)
    };
    let own = name.split('.').next().unwrap_or(name);
    let last_step = match stem(own) {
        "val" => readers.get(name).is_some_and(|nodes| nodes.iter().all(prepares_operand)),
        _ => is_rearranged(own),
    };
    last_step
        && trace.role(name) == Some(Role::Trained)
        && origins.sources(name).len() == 1
        && origins.history(name).iter().all(|step| is_harmless(step))
}

fn has_fused_batch_norm(node: &Node) -> bool {
    lookup(&node.metadata_props, REWRITE_RULE).is_some_and(|rules| rules.contains("FuseBatchNorm"))
        || (node.op_type == "Gemm" && Record::of(node).is_some_and(|it| it.function().contains("batch_norm")))
}

/// The parameters that the graph lacks, unless the module had no use for them, or only under another name.
fn lost<'a>(trace: &Trace<'a>) -> Vec<&'a str> {
    let (origins, graph) = (trace.origins, trace.graph);
    let mut missing = origins.missing(graph);
    // The optimizer turns every `Constant` node into an initializer.
    if graph.node.iter().any(|node| node.op_type == "Constant") {
        return Vec::new();
    }
    let operands = || trace.calls.iter().flat_map(|call| call.record.operands());
    // `x * scale` and `x + shift` vanish while those are 1 and 0.
    let has_vanished =
        |name: &str| matches!(stem(name), "add" | "div" | "mul" | "sub") && trace.is_gone(name);
    // A fold whose value equals that of another initializer is merged into it.
    let floats = trace.initializers.iter().filter(|tensor| tensor.is_float());
    let floats: HashSet<_> = floats.map(|tensor| &tensor.name).collect();
    let has_merged_fold = trace.calls.iter().any(|call| {
        let is_unnamed = |name: &String| !call.record.operands().any(|it| trace.stands_for(name, it));
        let mut inputs = call.nodes.iter().flat_map(|node| &node.input);
        call.record.operands().any(|name| trace.is_gone(name) && stem(name) != "scalar_tensor_default")
            && inputs.any(|name| floats.contains(name) && is_unnamed(name))
    });
    let last_call = trace.maker(graph.first_output()).and_then(Record::of);
    let ends_early = origins.output.as_deref().zip(last_call).is_some_and(|(output, last)| {
        output != last.name && matches!(stem(output), "add" | "div" | "mul" | "sub")
    });
    let has_stray = |tensor: &&Tensor| {
        tensor.is_float_array() && trace.role(&tensor.name).is_none() && !origins.explains(&tensor.name)
    };
    let is_suspect = trace.calls.is_empty()
        || ends_early
        || has_merged_fold
        || operands().any(has_vanished)
        || trace.initializers.iter().any(has_stray);
    if !is_suspect {
        let named: HashSet<_> = operands().filter_map(|name| origins.target_of(name)).collect();
        missing.retain(|name| named.contains(name));
    }
    missing
}

/// `dynamo=False` calls what it folds `onnx::Op_1`, and does not say of what. Only the usual folds are known
/// to be harmless: the matrix of a linear layer, transposed, the slopes of a `PRelu`, and a recurrent
/// layer's weights.
fn script_folds<'a>(trace: &Trace<'a>, readers: &Readers<'a>) -> Vec<&'a Tensor> {
    let readers_of = |name: &str| readers.get(name).cloned().unwrap_or_default();
    let bias_after = |product: &Node| {
        let sums = readers_of(&product.output[0]).into_iter().filter(|node| node.op_type == "Add");
        sums.flat_map(|node| &node.input).find(|name| name.ends_with("bias"))
    };
    // A linear layer without a bias is a module that does nothing but multiply.
    let busy_modules: HashSet<_> =
        trace.nodes.iter().filter(|node| node.op_type != "MatMul").map(|node| module_of(node)).collect();
    let is_linear = |node: &Node| {
        node.op_type == "MatMul" && (bias_after(node).is_some() || !busy_modules.contains(module_of(node)))
    };
    let is_harmless = |tensor: &Tensor| {
        // Equal folds are merged, with an `Identity` for each after the first.
        let through_alias = |node: &'a Node| match node.op_type.as_str() {
            "Identity" => readers_of(&node.output[0]),
            _ => vec![node],
        };
        let nodes: Vec<_> = readers_of(&tensor.name).into_iter().flat_map(through_alias).collect();
        let is_one_layer = match &nodes[..] {
            [only] => only.op_type == "PRelu" || is_linear(only) || layers::reads_gates(only, &tensor.name),
            // A layer that is called several times has the same bias each time.
            _ => nodes.iter().all(|node| {
                is_linear(node) && bias_after(node).is_some() && bias_after(node) == bias_after(nodes[0])
            }),
        };
        is_one_layer && !trace.initializers.iter().any(|other| is_transpose(tensor, other))
    };
    let is_fold = |tensor: &&Tensor| {
        tensor.name.starts_with("onnx::") && trace.role(&tensor.name) == Some(Role::Trained)
    };
    trace.initializers.iter().copied().filter(is_fold).filter(|tensor| !is_harmless(tensor)).collect()
}

/// `dynamo=False` names a node after the module that made it: `/layers.0/MatMul`.
fn module_of(node: &Node) -> &str {
    node.name.rsplit_once('/').map_or("", |(module, _)| module)
}

fn is_transpose(matrix: &Tensor, other: &Tensor) -> bool {
    let (&[rows, columns], true) = (&matrix.dims[..], other.is_float_array() && matrix.name != other.name)
    else {
        return false;
    };
    let mirrored = |at: usize| at % columns as usize * rows as usize + at / columns as usize;
    let (own, others) = (matrix.raw_data.as_chunks::<4>().0, other.raw_data.as_chunks::<4>().0);
    other.dims == [columns, rows] && own.iter().enumerate().all(|(at, value)| *value == others[mirrored(at)])
}

//! The supported ops, each with the inputs and attributes that it may have, and its rule.

use anyhow::Result;
use oarlock_engine::{Activation, Ops, Program, Var};

use super::call::Call;
use super::losses;
use super::lowering::Lowering;
use super::number::{Binary, Number};
use super::selection;
use super::value::Value;
use super::{
    activations, attention, constants, elementwise, indexing, layout, normalization, products, reductions,
    sequences,
};
use super::{recurrent, windows};
use crate::proto::AttributeType;

pub struct Op {
    pub name: &'static str,
    pub most_inputs: usize,
    /// Those that it may have, separated by spaces.
    pub attributes: &'static str,
    pub(super) rule: Rule,
}

type EngineOp = fn(&mut Program, Var) -> Result<Var>;
type OneOutput = fn(&mut Lowering, &Call) -> Result<Value>;
type Outputs = fn(&mut Lowering, &Call) -> Result<Vec<Value>>;

/// How a node becomes the engine's ops.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// One of the engine's ops, on each element.
    Map(EngineOp),
    /// The same, with a function that computes it on constants during the import.
    Function(fn(f64) -> f64, EngineOp),
    /// The nodes of one of two graphs.
    Branch,
    One(OneOutput),
    Many(Outputs),
    /// One output, which is a list of tensors.
    Sequence(Outputs),
}

const fn op(name: &'static str, most_inputs: usize, attributes: &'static str, rule: OneOutput) -> Op {
    Op { name, most_inputs, attributes, rule: Rule::One(rule) }
}

const fn map(name: &'static str, op: EngineOp) -> Op {
    Op { name, most_inputs: 1, attributes: "", rule: Rule::Map(op) }
}

const fn function(name: &'static str, fold: fn(f64) -> f64, op: EngineOp) -> Op {
    Op { name, most_inputs: 1, attributes: "", rule: Rule::Function(fold, op) }
}

const fn many(name: &'static str, most_inputs: usize, attributes: &'static str, rule: Outputs) -> Op {
    Op { name, most_inputs, attributes, rule: Rule::Many(rule) }
}

const fn sequence(name: &'static str, most_inputs: usize, attributes: &'static str, rule: Outputs) -> Op {
    Op { name, most_inputs, attributes, rule: Rule::Sequence(rule) }
}

const ANY: usize = usize::MAX;
const REDUCING: &str = "axes keepdims noop_with_empty_axes";

#[rustfmt::skip]
pub const OPS: &[Op] = &[
    op("Abs", 1, "", |to, call| to.abs(call.input(0)?)),
    op("Add", 2, "", |to, call| to.combine(Binary::Add, call)),
    op("And", 2, "", |to, call| to.combine(Binary::And, call)),
    op("Attention", 4, attention::ATTRIBUTES, attention::attention),
    op("AveragePool", 1, windows::AVERAGE_POOL, windows::average_pool),
    op("BatchNormalization", 5, "epsilon momentum training_mode", normalization::batch),
    op("Cast", 1, "to saturate round_mode", elementwise::cast),
    op("CastLike", 2, "saturate round_mode", |to, call| to.cast(call.input(0)?, call.input(1)?.dtype())),
    op("Clip", 3, "", activations::clip),
    op("Concat", ANY, "axis", |to, call| to.concat(&call.all_inputs()?, call.int("axis").unwrap_or(0))),
    op("Constant", 0, "value value_float value_floats value_int value_ints", constants::constant),
    op("ConstantOfShape", 1, "value", constants::of_shape),
    op("Conv", 3, windows::CONV, windows::conv),
    op("ConvTranspose", 3, windows::CONV_TRANSPOSE, windows::conv_transpose),
    function("Cos", f64::cos, |program, x| Activation::Cos.apply(program, x)),
    op("Div", 2, "", |to, call| to.combine(Binary::Div, call)),
    many("Dropout", 3, "seed", normalization::dropout),
    op("Einsum", ANY, "equation", products::einsum),
    op("Elu", 1, "alpha", |to, call| to.elu(call.input(0)?, call.float("alpha", 1.0))),
    op("Equal", 2, "", |to, call| to.combine(Binary::Equal, call)),
    map("Erf", Program::erf),
    function("Exp", f64::exp, Program::exp),
    op("Expand", 2, "", layout::expand),
    op("Flatten", 1, "axis", layout::flatten),
    op("Floor", 1, "", elementwise::floor),
    many("GRU", 6, recurrent::GRU, recurrent::layer),
    op("Gather", 2, "axis", |to, call| to.gather(call.input(0)?, call.input(1)?, call.int("axis").unwrap_or(0))),
    op("GatherND", 2, "batch_dims", indexing::gather_nd),
    op("Gelu", 1, "approximate", activations::gelu),
    op("Gemm", 3, "alpha beta transA transB", products::gemm),
    op("GlobalAveragePool", 1, "", windows::global_average_pool),
    op("GlobalMaxPool", 1, "", windows::global_max_pool),
    op("Greater", 2, "", |to, call| to.combine(Binary::Greater, call)),
    op("GreaterOrEqual", 2, "", |to, call| to.combine(Binary::GreaterOrEqual, call)),
    op("GroupNormalization", 3, "epsilon num_groups stash_type", normalization::group),
    op("HardSigmoid", 1, "alpha beta", activations::hard_sigmoid),
    op("HardSwish", 1, "", activations::hard_swish),
    op("Identity", 1, "", |_, call| call.input(0).cloned()),
    Op { name: "If", most_inputs: 1, attributes: "then_branch else_branch", rule: Rule::Branch },
    op("InstanceNormalization", 3, "epsilon", normalization::instance),
    op("IsNaN", 1, "", elementwise::is_nan),
    many("LSTM", 8, recurrent::LSTM, recurrent::layer),
    many("LayerNormalization", 3, "axis epsilon stash_type", normalization::layer),
    op("LeakyRelu", 1, "alpha", activations::leaky_relu),
    op("Less", 2, "", |to, call| to.combine(Binary::Less, call)),
    op("LessOrEqual", 2, "", |to, call| to.combine(Binary::LessOrEqual, call)),
    function("Log", f64::ln, Program::log),
    op("LogSoftmax", 1, "axis", |to, call| to.along(call.input(0)?, call.int("axis"), Program::log_softmax)),
    op("MatMul", 2, "", |to, call| to.matmul(call.input(0)?, call.input(1)?)),
    op("Max", ANY, "", |to, call| to.combine(Binary::Max, call)),
    op("MaxPool", 1, windows::MAX_POOL, windows::max_pool),
    op("Min", ANY, "", |to, call| to.combine(Binary::Min, call)),
    map("Mish", |program, x| Activation::Mish.apply(program, x)),
    op("Mod", 2, "fmod", elementwise::modulo),
    op("Mul", 2, "", |to, call| to.combine(Binary::Mul, call)),
    op("Neg", 1, "", |to, call| to.unary(call.input(0)?, |x| Binary::Mul.apply(x, Number::Int(-1)), Program::neg)),
    op("NegativeLogLikelihoodLoss", 3, losses::ATTRIBUTES, losses::log_likelihood),
    op("Not", 1, "", |to, call| to.not(call.input(0)?)),
    op("Or", 2, "", |to, call| to.combine(Binary::Or, call)),
    op("PRelu", 2, "", activations::prelu),
    op("Pow", 2, "", elementwise::pow),
    op("RMSNormalization", 2, "axis epsilon stash_type", normalization::root_mean_square),
    many("RNN", 6, recurrent::RNN, recurrent::layer),
    op("Range", 3, "stash_type", constants::range),
    function("Reciprocal", f64::recip, Program::reciprocal),
    op("ReduceL2", 2, REDUCING, reductions::norm),
    op("ReduceMax", 2, REDUCING, |to, call| reductions::reduce(to, call, Binary::Max)),
    op("ReduceMean", 2, REDUCING, reductions::mean),
    op("ReduceMin", 2, REDUCING, |to, call| reductions::reduce(to, call, Binary::Min)),
    op("ReduceProd", 2, REDUCING, |to, call| reductions::reduce(to, call, Binary::Mul)),
    op("ReduceSum", 2, REDUCING, |to, call| reductions::reduce(to, call, Binary::Add)),
    op("Relu", 1, "", activations::relu),
    op("Reshape", 2, "allowzero", layout::reshape),
    op("Round", 1, "", elementwise::round),
    op("Selu", 1, "alpha gamma", activations::selu),
    op("Shape", 1, "start end", constants::shape),
    map("Sigmoid", Program::sigmoid),
    op("Sign", 1, "", |to, call| to.sign(call.input(0)?)),
    function("Sin", f64::sin, |program, x| Activation::Sin.apply(program, x)),
    op("Size", 1, "", constants::size),
    op("Slice", 5, "", indexing::slice),
    op("Softmax", 1, "axis", |to, call| to.along(call.input(0)?, call.int("axis"), Program::softmax)),
    many("SoftmaxCrossEntropyLoss", 3, losses::ATTRIBUTES, losses::cross_entropy),
    op("Softplus", 1, "", |to, call| to.softplus(call.input(0)?)),
    many("Split", 2, "axis num_outputs", indexing::split),
    op("Sqrt", 1, "", |to, call| to.sqrt(call.input(0)?)),
    op("Squeeze", 2, "", layout::squeeze),
    op("Sub", 2, "", |to, call| to.combine(Binary::Sub, call)),
    op("Sum", ANY, "", |to, call| to.combine(Binary::Add, call)),
    op("Swish", 1, "alpha", activations::swish),
    map("Tanh", Program::tanh),
    op("Tile", 2, "", layout::tile),
    op("Transpose", 1, "perm", layout::transpose),
    op("Trilu", 2, "upper", constants::triangle),
    op("Unsqueeze", 2, "", layout::unsqueeze),
    op("Where", 3, "", |to, call| to.select(call.input(0)?, call.input(1)?, call.input(2)?)),
];

/// What the `dynamo` exporter writes for `split`, `chunk` and `unbind`. A sequence cannot leave the graph.
#[rustfmt::skip]
const SEQUENCE_OPS: &[Op] = &[
    op("ConcatFromSequence", 1, "axis new_axis", sequences::concat),
    op("SequenceAt", 2, "", sequences::at),
    sequence("SequenceConstruct", ANY, "", |_, call| Ok(call.all_inputs()?.into_iter().cloned().collect())),
    sequence("SplitToSequence", 2, "axis keepdims", sequences::split),
];

/// The first node of `x[mask]`, which is supported only as a part of that.
const SELECTION_OPS: &[Op] = &[op("NonZero", 1, "", selection::positions)];

pub fn op_named(name: &str) -> Option<&'static Op> {
    OPS.iter().chain(SEQUENCE_OPS).chain(SELECTION_OPS).find(|op| op.name == name)
}

/// An attribute's name has one type in all these ops.
pub fn attribute_kind(name: &str) -> AttributeType {
    match name {
        "alpha" | "beta" | "epsilon" | "gamma" | "momentum" | "scale" | "softcap" | "value_float" => {
            AttributeType::Float
        }
        "approximate" | "equation" | "round_mode" => AttributeType::String,
        "axes" | "perm" | "value_ints" => AttributeType::Ints,
        "auto_pad" | "direction" => AttributeType::String,
        "activations" => AttributeType::Strings,
        "dilations" | "kernel_shape" | "output_padding" | "output_shape" | "pads" | "strides" => {
            AttributeType::Ints
        }
        "reduction" => AttributeType::String,
        "value_floats" => AttributeType::Floats,
        "value" => AttributeType::Tensor,
        "then_branch" | "else_branch" => AttributeType::Graph,
        _ => AttributeType::Int,
    }
}

//! The supported ops, each with the inputs and attributes that it may have, and its rule.

use anyhow::Result;
use oarlock_engine::{Activation, Ops, Order, Program, Var};

use super::call::Call;
use super::losses;
use super::lowering::Lowering;
use super::number::{Binary, Number};
use super::selection;
use super::value::Value;
use super::{
    activations, attention, constants, elements, elementwise, indexing, layout, normalization, products,
    reductions, sequences,
};
use super::{blocks, coordinates, integers, noise, norms, ordering, padding, resizing};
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
    function("Acos", f64::acos, |program, x| Activation::Acos.apply(program, x)),
    function("Acosh", f64::acosh, |program, x| Activation::Acosh.apply(program, x)),
    op("Add", 2, "", |to, call| to.combine(Binary::Add, call)),
    op("And", 2, "", |to, call| to.combine(Binary::And, call)),
    op("ArgMax", 1, "axis keepdims select_last_index", |to, call| ordering::extreme(to, call, Order::Descending)),
    op("ArgMin", 1, "axis keepdims select_last_index", |to, call| ordering::extreme(to, call, Order::Ascending)),
    function("Asin", f64::asin, |program, x| Activation::Asin.apply(program, x)),
    function("Asinh", f64::asinh, |program, x| Activation::Asinh.apply(program, x)),
    function("Atan", f64::atan, |program, x| Activation::Atan.apply(program, x)),
    function("Atanh", f64::atanh, |program, x| Activation::Atanh.apply(program, x)),
    op("Attention", 4, attention::ATTRIBUTES, attention::attention),
    op("AveragePool", 1, windows::AVERAGE_POOL, windows::average_pool),
    op("BatchNormalization", 5, "epsilon momentum training_mode", normalization::batch),
    op("BitwiseAnd", 2, "", |to, call| to.combine(Binary::BitAnd, call)),
    op("BitwiseNot", 1, "", integers::flip_bits),
    op("BitwiseOr", 2, "", |to, call| integers::without_common_bits(to, call, 1)),
    op("BitwiseXor", 2, "", |to, call| integers::without_common_bits(to, call, 2)),
    op("Cast", 1, "to saturate round_mode", elementwise::cast),
    op("CastLike", 2, "saturate round_mode", |to, call| to.cast(call.input(0)?, call.input(1)?.dtype())),
    op("Ceil", 1, "", elementwise::ceil),
    op("Celu", 1, "alpha", activations::celu),
    op("Clip", 3, "", activations::clip),
    op("Col2Im", 3, "dilations pads strides", blocks::columns_to_image),
    op("Concat", ANY, "axis", |to, call| to.concat(&call.all_inputs()?, call.int("axis").unwrap_or(0))),
    op("Constant", 0, "value value_float value_floats value_int value_ints", constants::constant),
    op("ConstantOfShape", 1, "value", constants::of_shape),
    op("Conv", 3, windows::CONV, windows::conv),
    op("ConvTranspose", 3, windows::CONV_TRANSPOSE, windows::conv_transpose),
    function("Cos", f64::cos, |program, x| Activation::Cos.apply(program, x)),
    function("Cosh", f64::cosh, |program, x| Activation::Cosh.apply(program, x)),
    op("CumProd", 2, "exclusive reverse", |to, call| ordering::running(to, call, Binary::Mul)),
    op("CumSum", 2, "exclusive reverse", |to, call| ordering::running(to, call, Binary::Add)),
    op("DepthToSpace", 1, "blocksize mode", blocks::depth_to_space),
    op("Div", 2, "", |to, call| to.combine(Binary::Div, call)),
    many("Dropout", 3, "seed", normalization::dropout),
    op("Einsum", ANY, "equation", products::einsum),
    op("Elu", 1, "alpha", |to, call| to.elu(call.input(0)?, call.float("alpha", 1.0))),
    op("Equal", 2, "", |to, call| to.combine(Binary::Equal, call)),
    map("Erf", Program::erf),
    function("Exp", f64::exp, Program::exp),
    op("Expand", 2, "", layout::expand),
    op("EyeLike", 1, "dtype k", constants::eye),
    op("Flatten", 1, "axis", layout::flatten),
    op("Floor", 1, "", |to, call| to.floor(call.input(0)?)),
    many("GRU", 6, recurrent::GRU, recurrent::layer),
    op("Gather", 2, "axis", |to, call| to.gather(call.input(0)?, call.input(1)?, call.int("axis").unwrap_or(0))),
    op("GatherElements", 2, "axis", elements::gather),
    op("GatherND", 2, "batch_dims", coordinates::gather),
    op("Gelu", 1, "approximate", activations::gelu),
    op("Gemm", 3, "alpha beta transA transB", products::gemm),
    op("GlobalAveragePool", 1, "", windows::global_average_pool),
    op("GlobalMaxPool", 1, "", windows::global_max_pool),
    op("Greater", 2, "", |to, call| to.combine(Binary::Greater, call)),
    op("GreaterOrEqual", 2, "", |to, call| to.combine(Binary::GreaterOrEqual, call)),
    op("GroupNormalization", 3, "epsilon num_groups stash_type", normalization::group),
    op("HardSigmoid", 1, "alpha beta", activations::hard_sigmoid),
    op("HardSwish", 1, "", activations::hard_swish),
    op("Hardmax", 1, "axis", ordering::hardmax),
    op("Identity", 1, "", |_, call| call.input(0).cloned()),
    Op { name: "If", most_inputs: 1, attributes: "then_branch else_branch", rule: Rule::Branch },
    op("InstanceNormalization", 3, "epsilon", normalization::instance),
    op("IsInf", 1, "detect_negative detect_positive", elementwise::is_infinite),
    op("IsNaN", 1, "", elementwise::is_nan),
    many("LSTM", 8, recurrent::LSTM, recurrent::layer),
    many("LayerNormalization", 3, "axis epsilon stash_type", normalization::layer),
    op("LeakyRelu", 1, "alpha", activations::leaky_relu),
    op("Less", 2, "", |to, call| to.combine(Binary::Less, call)),
    op("LessOrEqual", 2, "", |to, call| to.combine(Binary::LessOrEqual, call)),
    function("Log", f64::ln, Program::log),
    op("LogSoftmax", 1, "axis", |to, call| to.along(call.input(0)?, call.int("axis"), Program::log_softmax)),
    op("LpNormalization", 1, "axis p", norms::normalize),
    op("MatMul", 2, "", |to, call| to.matmul(call.input(0)?, call.input(1)?)),
    op("Max", ANY, "", |to, call| to.combine(Binary::Max, call)),
    op("MaxPool", 1, windows::MAX_POOL, windows::max_pool),
    op("Mean", ANY, "", elementwise::mean),
    op("Min", ANY, "", |to, call| to.combine(Binary::Min, call)),
    map("Mish", |program, x| Activation::Mish.apply(program, x)),
    op("Mod", 2, "fmod", elementwise::modulo),
    op("Mul", 2, "", |to, call| to.combine(Binary::Mul, call)),
    op("Neg", 1, "", |to, call| to.unary(call.input(0)?, |x| Binary::Mul.apply(x, Number::Int(-1)), Program::neg)),
    op("NegativeLogLikelihoodLoss", 3, losses::ATTRIBUTES, losses::log_likelihood),
    op("NonZero", 1, "", |to, call| match call.input(0)?.known() {
        Ok(flags) => coordinates::non_zero(to, flags),
        Err(_) => selection::positions(to, call),
    }),
    op("Not", 1, "", |to, call| to.not(call.input(0)?)),
    op("OneHot", 3, "axis", elements::one_hot),
    op("Or", 2, "", |to, call| to.combine(Binary::Or, call)),
    op("PRelu", 2, "", activations::prelu),
    op("Pad", 4, "mode", padding::pad),
    op("Pow", 2, "", elementwise::pow),
    op("RMSNormalization", 2, "axis epsilon stash_type", normalization::root_mean_square),
    many("RNN", 6, recurrent::RNN, recurrent::layer),
    op("Range", 3, "stash_type", constants::range),
    function("Reciprocal", f64::recip, Program::reciprocal),
    op("ReduceL1", 2, REDUCING, norms::sum_of_magnitudes),
    op("ReduceL2", 2, REDUCING, reductions::norm),
    op("ReduceLogSum", 2, REDUCING, norms::log_of_sum),
    op("ReduceLogSumExp", 2, REDUCING, norms::log_sum_exp),
    op("ReduceMax", 2, REDUCING, |to, call| reductions::reduce(to, call, Binary::Max)),
    op("ReduceMean", 2, REDUCING, reductions::mean),
    op("ReduceMin", 2, REDUCING, |to, call| reductions::reduce(to, call, Binary::Min)),
    op("ReduceProd", 2, REDUCING, |to, call| reductions::reduce(to, call, Binary::Mul)),
    op("ReduceSum", 2, REDUCING, |to, call| reductions::reduce(to, call, Binary::Add)),
    op("ReduceSumSquare", 2, REDUCING, norms::sum_of_squares),
    op("Relu", 1, "", activations::relu),
    op("Reshape", 2, "allowzero", layout::reshape),
    op("Resize", 4, resizing::ATTRIBUTES, resizing::resize),
    op("Round", 1, "", elementwise::round),
    op("ScatterElements", 3, "axis reduction", elements::scatter),
    op("ScatterND", 3, "reduction", coordinates::scatter),
    op("Selu", 1, "alpha gamma", activations::selu),
    op("Shape", 1, "start end", constants::shape),
    op("Shrink", 1, "bias lambd", activations::shrink),
    map("Sigmoid", Program::sigmoid),
    op("Sign", 1, "", |to, call| to.sign(call.input(0)?)),
    function("Sin", f64::sin, |program, x| Activation::Sin.apply(program, x)),
    function("Sinh", f64::sinh, |program, x| Activation::Sinh.apply(program, x)),
    op("Size", 1, "", constants::size),
    op("Slice", 5, "", indexing::slice),
    op("Softmax", 1, "axis", |to, call| to.along(call.input(0)?, call.int("axis"), Program::softmax)),
    many("SoftmaxCrossEntropyLoss", 3, losses::ATTRIBUTES, losses::cross_entropy),
    op("Softplus", 1, "", |to, call| to.softplus(call.input(0)?)),
    op("Softsign", 1, "", activations::softsign),
    op("SpaceToDepth", 1, "blocksize mode", blocks::space_to_depth),
    many("Split", 2, "axis num_outputs", indexing::split),
    op("Sqrt", 1, "", |to, call| to.sqrt(call.input(0)?)),
    op("Squeeze", 2, "", layout::squeeze),
    op("Sub", 2, "", |to, call| to.combine(Binary::Sub, call)),
    op("Sum", ANY, "", |to, call| to.combine(Binary::Add, call)),
    op("Swish", 1, "alpha", activations::swish),
    op("Tan", 1, "", elementwise::tangent),
    map("Tanh", Program::tanh),
    op("ThresholdedRelu", 1, "alpha", activations::thresholded_relu),
    op("Tile", 2, "", layout::tile),
    many("TopK", 2, "axis largest sorted", ordering::top_k),
    op("Transpose", 1, "perm", layout::transpose),
    op("Trilu", 2, "upper", constants::triangle),
    op("Unsqueeze", 2, "", layout::unsqueeze),
    op("Where", 3, "", |to, call| to.select(call.input(0)?, call.input(1)?, call.input(2)?)),
    op("Xor", 2, "", elementwise::either),
];

/// What the `dynamo` exporter writes for `split`, `chunk` and `unbind`. A sequence cannot leave the graph.
#[rustfmt::skip]
const SEQUENCE_OPS: &[Op] = &[
    op("ConcatFromSequence", 1, "axis new_axis", sequences::concat),
    op("SequenceAt", 2, "", sequences::at),
    sequence("SequenceConstruct", ANY, "", |_, call| Ok(call.all_inputs()?.into_iter().cloned().collect())),
    sequence("SplitToSequence", 2, "axis keepdims", sequences::split),
];

/// The ONNX project's cases cannot check these, as they draw other numbers.
#[rustfmt::skip]
const RANDOM_OPS: &[Op] = &[
    op("Bernoulli", 1, "dtype seed", noise::bernoulli),
    op("RandomNormal", 0, "dtype mean scale seed shape", noise::normal),
    op("RandomNormalLike", 1, "dtype mean scale seed", noise::normal),
    op("RandomUniform", 0, "dtype high low seed shape", noise::uniform),
    op("RandomUniformLike", 1, "dtype high low seed", noise::uniform),
];

pub fn op_named(name: &str) -> Option<&'static Op> {
    OPS.iter().chain(SEQUENCE_OPS).chain(RANDOM_OPS).find(|op| op.name == name)
}

/// An attribute's name has one type in nearly all these ops.
pub fn attribute_kind(op: &str, name: &str) -> AttributeType {
    match name {
        "alpha" | "beta" | "epsilon" | "gamma" | "momentum" | "scale" | "softcap" | "value_float" => {
            AttributeType::Float
        }
        "approximate" | "equation" | "reduction" | "round_mode" => AttributeType::String,
        "axes" | "perm" | "value_ints" => AttributeType::Ints,
        "auto_pad" | "direction" => AttributeType::String,
        "activations" => AttributeType::Strings,
        "dilations" | "kernel_shape" | "output_padding" | "output_shape" | "pads" | "strides" => {
            AttributeType::Ints
        }
        "bias" | "cubic_coeff_a" | "extrapolation_value" | "high" | "lambd" | "low" | "mean" => {
            AttributeType::Float
        }
        "seed" if op != "Dropout" => AttributeType::Float,
        "coordinate_transformation_mode" | "keep_aspect_ratio_policy" | "mode" | "nearest_mode" => {
            AttributeType::String
        }
        "shape" => AttributeType::Ints,
        "value_floats" => AttributeType::Floats,
        "value" => AttributeType::Tensor,
        "then_branch" | "else_branch" => AttributeType::Graph,
        _ => AttributeType::Int,
    }
}

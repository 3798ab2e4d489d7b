//! Prints the formulas of `oarlock_ops::scalar` as C, for the kernels in `kernels/` to call.
//!
//! Each step of a formula becomes one statement. Where a kernel serves many ops, their formulas are
//! the cases of one `switch`, on which all threads of a launch agree. The kernel knows each op by its
//! position in `FORMULAS`.

use oarlock_ops::math::EXP_FLOOR;
use oarlock_ops::scalar::{
    self, Elementwise, Expression, FORMULAS, Function, Node, Operator, RULE_SETTINGS, RecordedRule, RuleKind,
    SETTINGS,
};

/// The C that the kernels expect to follow `kernels/common.cu`.
pub(crate) fn source() -> String {
    let rules: Vec<RecordedRule> = RuleKind::ALL.iter().map(|kind| kind.record()).collect();
    let constants = rules.iter().map(|rule| rule.constants.results.len()).max().unwrap_or(0);
    let mut source = vec![
        format!(
            "enum {{ SETTINGS = {SETTINGS}, RULE_SETTINGS = {RULE_SETTINGS}, RULE_CONSTANTS = {constants} }};\n"
        ),
        exp_of_negative(),
    ];
    source.extend(scalar::helpers().iter().map(|(name, expression)| function(name, expression)));
    source.extend([
        switch(
            "void map_formula(i64 which, float& first, float second, const double* settings)",
            FORMULAS.maps.iter().map(elementwise),
        ),
        switch(
            "void arithmetic_formula(i64 which, float& first, float second)",
            FORMULAS.arithmetic.iter().map(elementwise),
        ),
        switch(
            "void rule_constants(i64 which, double rate, double number, const double* settings, float* constants)",
            rules.iter().map(rule_constants),
        ),
        switch(
            "void rule_update(i64 which, const float* constants, void* const* values, i64 i, float grad)",
            rules.iter().map(rule_update),
        ),
    ]);
    source.join("\n")
}

/// The one function that printed formulas call, beyond the C library's.
pub(crate) fn exp_of_negative() -> String {
    let expression = Expression::record(|inputs| {
        let x = inputs.one();
        [x.below(EXP_FLOOR).select(0.0, x.exp())]
    });
    function("exp_of_negative", &expression)
}

/// A block of statements that assigns a formula's result to `target`. Any settings follow the first two inputs.
pub(crate) fn block(expression: &Expression, inputs: &[String], settings: &[f32], target: &str) -> String {
    let mut inputs = inputs.to_vec();
    inputs.resize(inputs.len().max(2), "0".into());
    inputs.extend(settings.iter().copied().map(constant));
    format!("{{\n{}}}\n", statements(expression, FLOAT, &inputs, &[target.into()]))
}

pub(crate) fn constant(value: f32) -> String {
    if value.is_finite() {
        format!("{value:?}f")
    } else {
        format!("__uint_as_float({:#x}u)", value.to_bits())
    }
}

fn function(name: &str, expression: &Expression) -> String {
    let inputs: Vec<String> = (0..expression.inputs()).map(|index| format!("x{index}")).collect();
    let body = statements(expression, FLOAT, &inputs, &["const float result".into()]);
    format!("DEVICE float {name}(float {}) {{\n{body}    return result;\n}}\n", inputs.join(", float "))
}

fn switch(signature: &str, bodies: impl Iterator<Item = String>) -> String {
    let case = |(which, body)| format!("  case {which}: {{\n{body}    break;\n  }}\n");
    let cases: String = bodies.enumerate().map(case).collect();
    format!("DEVICE {signature} {{\n  switch (which) {{\n{cases}  }}\n}}\n")
}

fn elements(array: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{array}[{index}]")).collect()
}

fn elementwise(op: &Elementwise) -> String {
    let inputs = [vec!["first".into(), "second".into()], elements("settings", op.attrs.len())].concat();
    format!("    // {}\n{}", op.kind, statements(&op.expression, FLOAT, &inputs, &inputs[..1]))
}

fn rule_constants(RecordedRule { constants, .. }: &RecordedRule) -> String {
    let inputs = [vec!["rate".into(), "number".into()], elements("settings", RULE_SETTINGS)].concat();
    statements(constants, DOUBLE, &inputs, &elements("constants", constants.results.len()))
}

fn rule_update(RecordedRule { constants, update, .. }: &RecordedRule) -> String {
    let values: Vec<_> =
        (0..update.results.len()).map(|slot| format!("((float*)values[{slot}])[i]")).collect();
    let inputs = [elements("constants", constants.results.len()), values.clone(), vec!["grad".into()]];
    statements(update, FLOAT, &inputs.concat(), &values)
}

/// A C type, and what the names of its library functions end in.
#[derive(Clone, Copy)]
struct Precision {
    name: &'static str,
    suffix: &'static str,
}

const FLOAT: Precision = Precision { name: "float", suffix: "f" };
const DOUBLE: Precision = Precision { name: "double", suffix: "" };

/// Reads the expression's inputs from `inputs`, and assigns its results to `targets`. Both are C.
/// Inputs beyond those given are 0.
fn statements(
    expression: &Expression,
    precision: Precision,
    inputs: &[String],
    targets: &[String],
) -> String {
    let Precision { name, suffix } = precision;
    let steps = expression.nodes.iter().enumerate().map(|(position, node)| {
        let value = match *node {
            Node::Input(index) => inputs.get(index).map_or("0", String::as_str).to_owned(),
            Node::Constant(value) => constant(value),
            Node::Unary(function, x) => unary(function, &format!("t{x}"), suffix),
            Node::Binary(operator, a, b) => binary(operator, &format!("t{a}"), &format!("t{b}"), suffix),
            Node::Select { truth, yes, no } => format!("t{truth} ? t{yes} : t{no}"),
        };
        format!("    [[maybe_unused]] const {name} t{position} = {value};\n")
    });
    let results = targets.iter().zip(&expression.results);
    steps.chain(results.map(|(target, result)| format!("    {target} = t{result};\n"))).collect()
}

fn unary(function: Function, x: &str, suffix: &str) -> String {
    let name = match function {
        Function::Neg => return format!("-{x}"),
        Function::ExpOfNegative => return format!("exp_of_negative({x})"),
        Function::NormalBelow => return format!("0.5f * erfc{suffix}(-0.70710678f * {x})"),
        Function::Abs => "fabs",
        Function::Sqrt => "sqrt",
        Function::Exp => "exp",
        Function::Ln => "log",
        Function::ExpMinusOne => "expm1",
        Function::LnOnePlus => "log1p",
        Function::Atan => "atan",
        Function::Sin => "sin",
        Function::Cos => "cos",
        Function::Tanh => "tanh",
        Function::Erf => "erf",
    };
    format!("{name}{suffix}({x})")
}

pub(crate) fn binary(operator: Operator, a: &str, b: &str, suffix: &str) -> String {
    let sign = match operator {
        Operator::Pow => return format!("pow{suffix}({a}, {b})"),
        Operator::Add => "+",
        Operator::Sub => "-",
        Operator::Mul => "*",
        Operator::Div => "/",
        Operator::Equal => "==",
        Operator::Less => "<",
        Operator::LessOrEqual => "<=",
        Operator::And => "&&",
        Operator::Or => "||",
    };
    format!("{a} {sign} {b}")
}

//! Prints the formulas of `oarlock_ops::scalar` as C, for the kernels in `kernels/` to call.
//!
//! Each step of a formula becomes one statement. Where a kernel serves many ops, their formulas are
//! the cases of one `switch`, on which all threads of a launch agree.

use std::sync::LazyLock;

use anyhow::Result;
use oarlock_ops::math::EXP_FLOOR;
use oarlock_ops::scalar::{
    self, Expression, Formula, Function, Node, Operator, RULE_SETTINGS, RecordedRule, RuleKind, SETTINGS,
    Saved, Visitor,
};

/// An element-wise op.
pub(crate) struct Elementwise {
    pub kind: &'static str,
    pub attrs: &'static [&'static str],
    expression: Expression,
}

/// The element-wise ops. A kernel knows each by its position here.
#[derive(Default)]
pub(crate) struct Formulas {
    /// Those whose inputs have one shape.
    pub maps: Vec<Elementwise>,
    /// Those whose second input is broadcast.
    pub arithmetic: Vec<Elementwise>,
}

pub(crate) static FORMULAS: LazyLock<Formulas> = LazyLock::new(|| {
    let mut formulas = Formulas::default();
    scalar::visit(&mut formulas).expect("recording cannot fail");
    formulas
});

impl Elementwise {
    fn of<F: Formula>() -> Self {
        Self { kind: F::KIND, attrs: F::ATTRS, expression: F::record() }
    }
}

impl Visitor for Formulas {
    fn activation<Value: Formula, Gradient: Formula>(&mut self, _: Saved) -> Result<()> {
        self.maps.extend([Elementwise::of::<Value>(), Elementwise::of::<Gradient>()]);
        Ok(())
    }

    fn linear<F: Formula>(&mut self) -> Result<()> {
        self.maps.push(Elementwise::of::<F>());
        Ok(())
    }

    fn arithmetic<F: Formula>(&mut self) -> Result<()> {
        self.arithmetic.push(Elementwise::of::<F>());
        Ok(())
    }
}

/// The C that the kernels expect to follow `kernels/common.cu`.
pub(crate) fn source() -> String {
    let rules: Vec<RecordedRule> = RuleKind::ALL.iter().map(|kind| kind.record()).collect();
    let constants = rules.iter().map(|rule| rule.constants.results.len()).max().unwrap_or(0);
    let exp_of_negative = Expression::record(|inputs| {
        let x = inputs.one();
        [x.below(EXP_FLOOR).select(0.0, x.exp())]
    });
    let mut source = vec![
        format!(
            "enum {{ SETTINGS = {SETTINGS}, RULE_SETTINGS = {RULE_SETTINGS}, RULE_CONSTANTS = {constants} }};\n"
        ),
        function("exp_of_negative", &exp_of_negative),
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
            Node::Constant(value) if value.is_finite() => format!("{value:?}f"),
            Node::Constant(value) => format!("__uint_as_float({:#x}u)", value.to_bits()),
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

fn binary(operator: Operator, a: &str, b: &str, suffix: &str) -> String {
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

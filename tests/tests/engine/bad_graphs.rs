//! A graph or program that cannot run is refused, with where and what was expected.

use anyhow::Result;
use oarlock_engine::extend::{OpSchema, Output};
use oarlock_engine::{
    DType, Feed, Init, Op, Ops, Optimizer, Place, Registry, Runtime, Tensor, Training, VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::values::tensor;

/// Runs these lines of the text form on two places, whose scopes hold `x`, `wide` and `count`.
fn run(lines: &str) -> Result<()> {
    let mut runtime = Runtime::builder().cpu_places(2).build()?;
    for place in Place::all(2) {
        let mut scope = runtime.local_scope(place)?;
        scope.set("x", tensor(&[2, 3], |_| 1.0))?;
        scope.set("wide", tensor(&[2, 5], |_| 1.0))?;
        scope.set("count", Tensor::scalar(1i32))?;
        scope.set("flag", Tensor::flag(true))?;
        scope.share("alias", "x")?;
    }
    runtime.global_scope().set("shared", Tensor::scalar(1f32))?;
    let executable = runtime.load(format!("oarlock-graph 1\nplaces 2\n{lines}").parse()?)?;
    runtime.run(&executable, &Feed::new(), &[]).map(drop)
}

#[test]
fn a_broken_structure_names_its_nodes() {
    let cases: [(&str, &[&str]); 7] = [
        (
            "a = relu (p#0/0) => (q#0/0)\nb = tanh (q#0/0) => (p#0/0)",
            &["cycle", "op0 (relu)", "op1 (tanh)", "`p`"],
        ),
        ("a = relu (x#0/0, ^0) => (p#0/0, ^0)", &["cycle", "op0 (relu)", "dummy"]),
        (
            "a = relu (x#0/0) => (y#1/0)\nb = tanh (x#0/0) => (y#1/0)",
            &["`y` (version 1 on place 0)", "two writers: op0 (relu) and op1 (tanh)"],
        ),
        (
            "a = add (x#0/0, x#0/1) => (y#0/0)",
            &["op0 (add)", "runs on place 0", "`x` (version 0 on place 1)"],
        ),
        ("temporary t\na = relu (t#0/0) => (y#0/0)", &["`t`", "op0 (relu) reads it, but no op writes it"]),
        ("a = conjure () => ()", &["op0", "no op called `conjure`"]),
        ("a = grad_merge_all_reduce (x#0/0, x#0/1) => (x#1/0, x#1/1)", &["op0", "needs a condition"]),
    ];
    for (lines, parts) in cases {
        assert_fails(run(lines), parts);
    }
}

#[test]
fn mismatched_operands_show_both_sides() {
    let cases: [(&str, &[&str]); 9] = [
        (
            "a = matmul (x#0/0, wide#0/0) => (y#0/0)",
            &["op0 (matmul)", "`x`, `wide`", "f32[2, 3]", "f32[2, 5]"],
        ),
        ("a = add (x#0/1, count#0/1) => (y#0/1)", &["op0 (add)", "`count`", "dtypes differ", "i32[]"]),
        ("a = relu (absent#0/1) => (y#0/1)", &["op0 (relu)", "no variable `absent`", "place 1"]),
        ("a = relu (x#0/0) => (y#0/0, z#0/0)", &["op0 (relu)", "expected 1 outputs, found 2"]),
        ("a = scale (x#0/0) => (y#0/0)", &["op0 (scale)", "`factor` is missing"]),
        ("a = all_reduce (x#0/0) => (x#1/0)", &["op0 (all_reduce)", "expected 2 inputs, found 1"]),
        ("a = reduce (x#0/1, x#0/0) => (y#0/0)", &["op0 (reduce)", "must be on place 0, but is on place 1"]),
        ("a = reduce (flag#0/0, flag#0/1) => (y#0/0)", &["op0 (reduce)", "bool[] cannot be reduced"]),
        ("a = sum_columns (x#0/0) => (x#1/0)", &["`x` (version 1 on place 0)", "f32[2]", "f32[2, 3]"]),
    ];
    for (lines, parts) in cases {
        assert_fails(run(lines), parts);
    }
}

#[test]
fn a_wrong_attribute_is_refused_with_the_names_of_the_right_ones() -> Result<()> {
    let takes = "`matmul` takes `transpose_a`, `transpose_b`";
    let product = |attributes| run(&format!("a = matmul {{{attributes}}} (x#0/0, wide#0/0) => (y#0/0)"));
    product("transpose_a = true, transpose_b = false")?;
    assert_fails(product("transpose_A = true"), &["op0 (matmul)", "`transpose_A` is unknown", takes]);
    assert_fails(product("transpose_a = 1"), &["op0 (matmul)", "must be true or false, but is 1", takes]);
    assert_fails(run("a = relu {slope = 0.1} (x#0/0) => (y#0/0)"), &["`relu` takes no attributes"]);

    let mut program = Runtime::builder().build()?.program();
    let w = program.parameter("w", [2, 2], Init::Zeros)?;
    assert_fails(
        program.apply(Op::new("matmul").with("transpose_A", true), &[w, w]),
        &["matmul(w, w)", takes],
    );
    Ok(())
}

#[test]
fn storage_that_cannot_hold_what_is_asked_of_it_is_refused() {
    let cases: [(&str, &[&str]); 5] = [
        (
            "a = relu (x#0/0) => (x#1/0)\nb = add (x#0/0, x#1/0) => (y#0/0)",
            &["op1 (add)", "op0 (relu) overwrites"],
        ),
        (
            "a = relu (x#0/0) => (x#1/0)\nb = tanh (alias#0/0) => (alias#1/0)",
            &["`x` and `alias`", "writes both"],
        ),
        ("a = relu (shared#0/0) => (shared#1/0)", &["`shared`", "global scope"]),
        (
            "temporary t\na = sum_columns (x#0/0) => (t#0/0) when flag#0/0\nb = relu (t#0/0) => (y#0/0)",
            &["op1 (relu)", "`t`", "only when `flag`"],
        ),
        ("a = feed {type = f32[rows]} () => (y#0/0)", &["`y`", "rows would be lost"]),
    ];
    for (lines, parts) in cases {
        assert_fails(run(lines), parts);
    }
}

#[test]
fn ops_that_mix_rows_are_refused_by_name() -> Result<()> {
    let mut registry = Registry::default();
    registry.add_op(OpSchema::new("running_sum", |_| Ok(vec![Output::InPlace(0)])).mixes_rows())?;
    registry.add_op(OpSchema::new("median", |_| Ok(vec![Output::New(VarType::fixed(DType::F32, []))])))?;
    let mut runtime = Runtime::builder().cpu_places(2).registry(registry).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, [3]))?;
    let w = program.parameter("w", [3], Init::Zeros)?;
    assert_fails(program.matmul_transposed(x, x, [false, true]), &["matmul(x, x)", "mixes rows"]);
    for kind in ["running_sum", "median"] {
        assert_fails(program.apply(Op::new(kind), &[x]), &[&format!("{kind}(x)"), "mixes rows"]);
        program.apply(Op::new(kind), &[w])?;
    }

    let total = program.mul(x, w).and_then(|product| program.sum_rows(product))?;
    let loss = program.mul(x, total).and_then(|product| program.sum_columns(product))?;
    let merged = Training::new(loss, Optimizer::sgd(0.1)).merge_steps(2);
    assert_fails(runtime.compile_training(&program, &merged), &["sum over the batch's rows", "merged"]);
    Ok(())
}

#[test]
fn a_missing_kernel_shows_at_plan_time_and_a_missing_gradient_at_compile_time() -> Result<()> {
    let mut registry = Registry::default();
    registry.add_op(OpSchema::new("unfinished", |_| Ok(vec![Output::InPlace(0)])))?;
    let mut runtime = Runtime::builder().registry(registry).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, []))?;
    let product = program.parameter("w", [], Init::Zeros).and_then(|w| program.mul(x, w))?;
    let y = program.apply(Op::new("unfinished"), &[product])?;
    program.name(y, "y")?;
    let (executable, rows) = (runtime.compile(&program)?, tensor(&[2], |_| 1.0));
    let planned = runtime.prepare(&executable, &Feed::new().with("x", &rows), &["y"]);
    assert_fails(planned, &["(unfinished)", "no f32 kernel for cpu:0"]);
    let training = Training::new(y, Optimizer::sgd(0.1));
    assert_fails(runtime.compile_training(&program, &training), &["unfinished -> y", "no gradient rule"]);
    Ok(())
}

#[test]
fn programs_and_runtimes_do_not_take_each_others_parts() -> Result<()> {
    let [mut runtime, mut other] = [(); 2].map(|()| Runtime::builder().build().unwrap());
    let (mut first, mut second) = (runtime.program(), runtime.program());
    let w = first.parameter("w", [2], Init::Zeros)?;
    second.parameter("w", [3], Init::Zeros)?;
    assert_fails(second.relu(w), &["another program"]);
    let executable = runtime.compile(&first)?;
    assert_fails(other.run(&executable, &Feed::new(), &[]), &["another runtime"]);
    assert_fails(runtime.compile(&second), &["`w`", "f32[3]", "f32[2]"]);
    assert_fails(runtime.set_parameter("w", &Tensor::scalar(1f32)), &["`w`", "f32[2]", "f32[]"]);
    assert_fails(
        runtime.compile_training(&first, &Training::new(w, Optimizer::sgd(0.1))),
        &["f32[rows]", "f32[2]"],
    );
    Ok(())
}

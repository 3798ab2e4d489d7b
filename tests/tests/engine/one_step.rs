//! `docs/one-step.md` shows the graph and the plan that its program really gets.

use std::path::Path;

use anyhow::Result;
use oarlock_engine::{DType, Feed, Init, Ops, Optimizer, Runtime, Tensor, Training, VarType};

#[test]
fn the_manual_shows_the_real_step() -> Result<()> {
    let mut runtime = Runtime::builder().cpu_places(2).build()?;
    let mut program = runtime.program();
    let x = program.input("x", VarType::rows(DType::F32, [3]))?;
    let y = program.input("y", VarType::rows(DType::F32, [1]))?;
    let w = program.parameter("w", [3, 1], Init::Zeros)?;
    let guess = program.matmul(x, w)?;
    let loss = program.squared_error(guess, y)?;
    program.name(guess, "guess")?;
    program.name(loss, "loss")?;
    let step = runtime.compile_training(&program, &Training::new(loss, Optimizer::sgd(0.1)))?;
    let (xs, ys) = (Tensor::new([5, 3], vec![1f32; 15])?, Tensor::new([5, 1], vec![2f32; 5])?);
    let plan = step.prepare(&mut runtime, &Feed::new().with("x", &xs).with("y", &ys), &[])?;

    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let (page, text) = (std::fs::read_to_string(docs.join("one-step.md"))?, format!("{:#}", step.graph()));
    let blocks = page.split("```text\n").skip(1).filter_map(|rest| rest.split("```").next());
    assert!(blocks.collect::<String>() == text, "the page's blocks of text should add up to:\n{text}");
    let size = format!("{} calls in {} tasks, and {} bytes", plan.calls, plan.tasks, plan.temporary_bytes);
    assert!(page.contains(&size), "the plan has {size}");

    // Graphviz keeps each node's label, and gives each edge a title.
    let (picture, dot) = (std::fs::read_to_string(docs.join("one-step.svg"))?, step.graph().to_dot());
    let labels = dot.split("label=\"").skip(1).filter_map(|rest| rest.split('"').next());
    let edges = dot.lines().filter_map(|line| line.trim().trim_end_matches(';').split_once(" -> "));
    let mut parts = (labels.map(|label| format!(">{label}<")))
        .chain(edges.map(|(from, to)| format!("<title>{from}&#45;&gt;{to}</title>")));
    assert!(
        parts.all(|part| picture.contains(&part)),
        "draw one-step.svg again, by `dot -Tsvg` from:\n{dot}"
    );
    Ok(())
}

//! The passes as text in, text out. Each `.in` file is a graph, and each `.out` file shows what the
//! passes made of one, pass by pass. Run with `OARLOCK_BLESS=1` to rewrite the latter, and read the diff.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oarlock_backend::{SparseRule, SyncMode};
use oarlock_ir::{Graph, Init, Place, Program, Schemas, World};
use oarlock_ops::{Optimizer, SparseOps};

use super::pipeline::PASSES;
use super::{
    Compression, Gradient, Servers, StepGraph, Strategy, Streams, TableGradient, Target, Training,
    choose_strategy, for_evaluation, slice_parameters,
};
use crate::Registry;

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/passes/tests").join(file)
}

#[track_caller]
fn assert_text(file: &str, found: &str) {
    if std::env::var_os("OARLOCK_BLESS").is_some() {
        std::fs::write(path(file), found).unwrap();
    }
    assert!(std::fs::read_to_string(path(file)).unwrap() == found, "{file} differs from:\n{found}");
}

fn schemas() -> Schemas {
    Registry::default().schemas().clone()
}

/// Declares what the `.in` files use: parameters `w` and `b`, buffers `mean` and `variance`, and a table.
fn program() -> Result<Program> {
    let mut program = Program::new(schemas());
    program.parameter("w", [8], Init::Zeros)?;
    program.parameter("b", [2], Init::Zeros)?;
    program.buffer("mean", [2], Init::Zeros)?;
    program.buffer("variance", [2], Init::Zeros)?;
    program.sparse_table("table", &SparseRule::new(4))?;
    Ok(program)
}

fn read(file: &str, program: &Program) -> Result<Graph> {
    let mut graph: Graph = std::fs::read_to_string(path(file))?.parse()?;
    for (name, var) in program.names() {
        graph.declare_type(name, program.var_type(var)?);
    }
    graph.to_typed(schemas(), World::ALONE)
}

/// The ops' lines, without their labels. Every op must be sound, and every value typed.
fn lines(graph: &Graph) -> Result<Vec<String>> {
    graph.verify(&schemas())?;
    assert!(graph.vars().all(|var| graph.var(var).is_none() || graph.type_of(var).is_some()), "{graph:#}");
    Ok(format!("{graph:#}").lines().filter_map(|line| Some(line.split_once(" = ")?.1.to_owned())).collect())
}

/// The lines that a pass took away and added.
fn changes(pass: &str, before: &Graph, after: &Graph) -> Result<String> {
    let (before, after, mut text) = (lines(before)?, lines(after)?, String::new());
    for (sign, these, others) in [('-', &before, &after), ('+', &after, &before)] {
        these
            .iter()
            .filter(|line| !others.contains(line))
            .try_for_each(|line| writeln!(text, "{sign} {line}"))?;
    }
    Ok(if text.is_empty() { text } else { format!("{pass}:\n{text}") })
}

/// Runs the pipeline on a graph, in which the gradient of `x`, if it has one, is `x@GRAD`.
fn train(file: &str, settings: fn(Training) -> Training, servers: Option<SyncMode>) -> Result<String> {
    let (program, schemas) = (program()?, schemas());
    let training = settings(Training::new(program.var("w").unwrap(), Optimizer::sgd(0.1)));
    let target = Target {
        schemas: &schemas,
        world: World::ALONE,
        seed: 7,
        runs_past_faults: false,
        shares_working_sets: true,
    };
    let mut step = StepGraph::new(read(file, &program)?, "report", &training, target);
    for (number, parameter) in ["w", "b", "table"].into_iter().enumerate() {
        let (var, name) = (program.var(parameter).unwrap(), format!("{parameter}@GRAD"));
        let Some(&handle) = step.graph.versions(&name, Place(0)).first() else { continue };
        let (parameter_type, ty) =
            (program.var_type(var)?.clone(), step.graph.type_of(handle).unwrap().clone());
        let gradient = Gradient { parameter: parameter.to_owned(), parameter_type, number, name, ty };
        match program.table_update(var) {
            Some(push) => step.tables.push(TableGradient { gradient, push: push.clone() }),
            None => step.gradients.push(gradient),
        }
    }
    let servers = servers
        .map(|mode| Servers::new(mode, slice_parameters(&step.gradients, 2, 4), vec!["table".to_owned()]));
    let (mut strategy, mut text) = (choose_strategy(&training, servers)?, String::new());
    for (name, pass) in PASSES {
        let before = step.graph.clone();
        pass(&mut step, &mut *strategy)?;
        text += &changes(name, &before, &step.graph)?;
    }
    let stored = Streams(step.streams).as_in_format_1(&step.graph, &schemas)?;
    Ok(text + &changes("restored from format 1", &step.graph, &stored)?)
}

#[test]
fn each_local_strategy() -> Result<()> {
    assert_text("all-reduce.out", &train("dense.in", |it| it.clip_norm(1.0), None)?);
    assert_text("owners.out", &train("dense.in", |it| it.strategy(Strategy::Reduce).clip_norm(1.0), None)?);
    assert_text("no-reduce.out", &train("dense.in", |it| it.strategy(Strategy::NoReduce), None)?);
    let compressed = |it: Training| it.compress(Compression::top_k(0.5).min_elements(8));
    assert_text("compressed.out", &train("dense.in", compressed, None)?);
    Ok(())
}

#[test]
fn merged_steps() -> Result<()> {
    assert_text("merged.out", &train("dense.in", |it| it.merge_steps(2), None)?);
    Ok(())
}

#[test]
fn a_table_with_and_without_servers() -> Result<()> {
    let local = train("table.in", |it| it, None)?;
    assert_text("table.out", &local);
    assert_eq!(train("table.in", |it| it, Some(SyncMode::Geo))?, local);
    assert_text("servers.out", &train("table.in", |it| it.clip_norm(1.0), Some(SyncMode::Sync))?);
    Ok(())
}

#[test]
fn dropout_and_batch_norm_in_training_and_evaluation() -> Result<()> {
    assert_text("training.out", &train("modes.in", |it| it, None)?);
    let graph = read("modes.in", &program()?)?;
    assert_text(
        "evaluation.out",
        &changes("evaluation", &graph, &for_evaluation(graph.clone(), &schemas())?)?,
    );
    Ok(())
}

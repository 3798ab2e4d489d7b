//! Generated kernels give what the separate ones give.

use anyhow::{Result, ensure};
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::{
    DType, Feed, Ops, Optimizer, Precision, Program, RuntimeBuilder, Tensor, Training, VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::values::{floats, tensor};

use super::models::{Trainer, distance, encoder};
use super::random_programs::{self, IDS, INPUT};
use super::{H100, assert_nvrtc_compiles_modules};
use crate::simulated;

/// A value from the middle of a random model, and each parameter's gradient.
fn observe(builder: RuntimeBuilder, seed: u64) -> Result<Vec<(String, Tensor)>> {
    const ROWS: usize = 5;
    let mut runtime = builder.seed(seed).build()?;
    let mut program = runtime.program();
    let model = random_programs::build(&mut program, seed, true)?;
    let mut step = runtime.compile_training(&program, &Training::new(model.loss, Optimizer::sgd(1.0)))?;
    let x = tensor(&[ROWS, INPUT[0], INPUT[1]], |index| ((index * index) as f32 * 0.37).sin());
    let ids = Tensor::new(
        [ROWS, INPUT[0]],
        (0..ROWS * INPUT[0]).map(|index| (index * index % IDS) as i64).collect(),
    )?;
    let labels = Tensor::vector((0..ROWS as i64).collect());
    let feed = Feed::new().with("x", &x).with("ids", &ids).with("label", &labels);

    let inner = &model.named[seed as usize % model.named.len()];
    let starts = program.parameters().map(|name| runtime.parameter(name)).collect::<Result<Vec<_>>>()?;
    let mut seen =
        vec![(inner.clone(), step.run(&mut runtime, &feed, &[inner])?.fetched().tensor(inner)?.clone())];
    for (name, start) in program.parameters().zip(starts) {
        let end = runtime.parameter(name)?;
        seen.push((name.into(), tensor(start.shape(), |index| floats(&start)[index] - floats(&end)[index])));
    }
    Ok(seen)
}

#[test]
fn random_programs_give_the_same_results_fused_or_not_and_nvrtc_compiles_them() -> Result<()> {
    for seed in 0..6 {
        let cuda = Cuda::places(0..1 + seed as usize % 2);
        let [apart, fused] = [(); 2].map(|()| Simulator::new(2, seed));
        let expected = observe(simulated(&apart, cuda.clone()).fuse_ops(false), seed)?;
        for ((name, found), (_, expected)) in observe(simulated(&fused, cuda), seed)?.iter().zip(&expected) {
            let (error, size) =
                (distance(found, expected), distance(expected, &tensor(expected.shape(), |_| 0.0)));
            ensure!(error <= 1e-3 * size + 1e-5, "seed {seed}: `{name}` is off by {error} of {size}");
        }
        assert!(apart.counts().modules.is_empty() && fused.counts().launches() < apart.counts().launches());
        assert_nvrtc_compiles_modules(&fused, H100);
    }
    Ok(())
}

#[test]
fn a_plan_is_one_module_that_other_batches_and_seeds_use_again() -> Result<()> {
    let model = |program: &mut Program, x| program.dropout(x, 0.5).and_then(|x| encoder(program, x, 2));
    let modules = |seed| {
        let simulator = Simulator::new(2, 0);
        let builder = simulated(&simulator, Cuda::places([0, 1]).graphs(true)).seed(seed);
        let mut found = Trainer::new(builder, &[3, 4], &model, Precision::F32)?;
        let mut expected = Trainer::new(crate::pipeline::cpu().seed(seed), &[3, 4], &model, Precision::F32)?;
        found.runtime.start_trace(0);
        // One row leaves a place with none.
        for rows in [5, 5, 5, 5, 5, 1, 30] {
            found.train(rows).and(expected.train(rows))?;
        }
        found.compare(&expected, 1e-3)?;
        let profile = found.runtime.finish_trace().map(|trace| trace.profile()).unwrap_or_default();
        assert!(simulator.counts().replays > 0 && profile.contains("fused dropout+"), "{profile}");
        anyhow::Ok(simulator.counts().modules)
    };
    let first = modules(1)?;
    assert!(
        matches!(&first[..], [one, other] if one == other) && first == modules(2)?,
        "{} modules",
        first.len()
    );
    Ok(())
}

#[test]
fn a_fused_op_written_by_hand_is_checked() -> Result<()> {
    let run = |steps: &str| {
        let mut runtime = simulated(&Simulator::new(1, 0), Cuda::places([0])).build()?;
        let text = format!(
            "oarlock-graph 1\nplaces 1\ntemporary x\nop0 = feed {{type = {}}} () => (x#0/0)\n\
             op1 = oarlock.fused {{block_rows = 1, results = [1], {steps}}} (x#0/0) => (y#0/0)",
            VarType::rows(DType::F32, [2])
        );
        let loaded = runtime.load(text.parse()?)?;
        let x = tensor(&[2, 2], |index| index as f32);
        anyhow::Ok(floats(runtime.run(&loaded, &Feed::new().with("x", &x), &["y"])?.tensor("y")?).to_vec())
    };
    assert_eq!(run(r#"s00 = "reshape 0 -> a", s00.dims = [1, 2]"#)?, [0.0, 1.0, 2.0, 3.0]);
    let unview = r#"s00 = "unview 0 -> a", s00.dims = [3], s00.offset = 2, s00.strides"#;
    assert_eq!(run(&format!("{unview} = [-2]"))?, [1.0, 0.0, 0.0, 3.0, 0.0, 2.0]);
    assert_fails(run(&format!("{unview} = [1]")), &["reaches outside"]);
    assert_fails(run(&format!("{unview} = [0]")), &["`unview` cannot be fused on a GPU"]);
    Ok(())
}

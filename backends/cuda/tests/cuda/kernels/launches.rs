//! How many launches a steady step takes, and that it still trains as on the CPU.

use std::sync::Arc;

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::{Counts, Simulator};
use oarlock_engine::{DType, Feed, Op, Ops, Precision, Program, Runtime, Tensor, Var, VarType};

use super::models::{Model, Trainer, attention, encoder, layer_norm, linear, mlp, scaled};
use super::{H100, assert_nvrtc_compiles_modules, oldest_gpu};
use crate::simulated;

struct Trained {
    simulator: Arc<Simulator>,
    counts: Counts,
    /// Of one step.
    generated_launches: usize,
    /// The kinds of the steps of each fused op.
    groups: Vec<Vec<String>>,
}

/// One step, which must agree with the CPU's.
fn train(rows: usize, dims: &[usize], model: Model<'_>, precision: Precision) -> Result<Trained> {
    let simulator = Simulator::new(1, 0);
    let mut found = Trainer::new(simulated(&simulator, Cuda::places([0])), dims, model, precision)?;
    let mut expected = Trainer::new(Runtime::builder().threads(1), dims, model, precision)?;
    found.train(rows).and(expected.train(rows))?;
    found.compare(&expected, if precision == Precision::F32 { 1e-3 } else { 1e-2 })?;

    let (counts, graph) = (simulator.counts(), found.step.fused_graph(&found.runtime, rows)?);
    let steps = |op: &Op| {
        let calls = (0..).map_while(|step| op.text(&format!("s{step:02}")).ok());
        calls.filter_map(|call| call.split(' ').next()).map(String::from).collect()
    };
    let generated = counts.kernels.iter().filter(|kernel| kernel.0.starts_with("fused_"));
    Ok(Trained {
        generated_launches: generated.map(|kernel| kernel.1).sum(),
        groups: graph.ops().map(|op| steps(graph.op(op).op())).collect(),
        counts,
        simulator,
    })
}

#[test]
fn a_step_of_the_deep_workload_takes_under_half_the_launches_of_separate_ops() -> Result<()> {
    /// A launch for each op, and the feeds and the fetch.
    const APART: usize = 129;
    let simulator = Simulator::new(1, 0);
    let builder = simulated(&simulator, Cuda::places([0]).graphs(false));
    let mut trainer =
        Trainer::new(builder, &[784], &|program, x| mlp(program, x, &[64; 16], 10), Precision::F32)?;
    trainer.train(128)?;
    let before = simulator.counts().launches();
    trainer.train(128)?;
    let launches = simulator.counts().launches() - before;
    assert!(launches <= APART / 3, "{launches}");
    assert_nvrtc_compiles_modules(&simulator, H100);
    Ok(())
}

#[test]
fn softmax_and_layer_norm_are_one_launch_each_way() -> Result<()> {
    let softmax = |program: &mut Program, x| scaled(program, x).and_then(|x| program.softmax(x, -1));
    let log_softmax = |program: &mut Program, x| scaled(program, x).and_then(|x| program.log_softmax(x, -1));
    let norm = |program: &mut Program, x| scaled(program, x).and_then(|x| layer_norm(program, x));
    // The last has more blocks than two levels of the sum over them take.
    let cases: [(Model<'_>, _, &[usize]); 5] = [
        (&softmax, 3, &[5, 37]),
        (&log_softmax, 2, &[3000]),
        (&norm, 7, &[3, 70]),
        (&norm, 3, &[1100]),
        (&norm, 300, &[260]),
    ];
    for (model, rows, dims) in cases {
        let Trained { counts, generated_launches, .. } = train(rows, dims, model, Precision::F32)?;
        let is_separate = |name: &&&str| {
            ["softmax", "layer_norm", "float_", "sum_"].iter().any(|start| name.starts_with(start))
        };
        assert_eq!((generated_launches, counts.kernels.keys().find(is_separate)), (2, None), "{dims:?}");
    }
    Ok(())
}

fn attend(heads: usize, is_masked: bool) -> impl Fn(&mut Program, Var) -> Result<Var> {
    move |program, x| scaled(program, x).and_then(|packed| attention(program, packed, heads, is_masked))
}

#[test]
fn a_short_attention_is_one_launch_each_way() -> Result<()> {
    for (dims, heads, is_masked, precision) in [
        ([26, 192], 4, false, Precision::F32),
        ([7, 45], 3, true, Precision::F32),
        ([19, 108], 2, true, Precision::Bf16),
    ] {
        let trained = train(2, &dims, &attend(heads, is_masked), precision)?;
        assert_eq!(
            (trained.generated_launches, trained.counts.products.len()),
            (2, 0),
            "{:?}",
            trained.groups
        );
        if precision == Precision::Bf16 {
            // Only the newer has the tensor cores' instruction.
            for gpu in [oldest_gpu(), H100] {
                assert_nvrtc_compiles_modules(&trained.simulator, gpu);
            }
        }
    }
    Ok(())
}

#[test]
fn a_long_attention_is_one_launch_each_way_with_a_block_for_each_head() -> Result<()> {
    // The second's scores do not fit in shared memory.
    for (positions, is_masked) in [(70, false), (132, true)] {
        let Trained { groups, counts, simulator, .. } =
            train(2, &[positions, 24], &attend(2, is_masked), Precision::F32)?;
        let products_beside = |kind: &str| {
            let group = groups.iter().find(|group| group.iter().any(|step| step == kind));
            group.map(|group| group.iter().filter(|step| *step == "oarlock.product").count())
        };
        assert_eq!(
            [products_beside("softmax"), products_beside("softmax_grad")],
            [Some(2), Some(4)],
            "{groups:?}"
        );
        assert!(counts.products.is_empty() && counts.modules[0].source.contains("p.pieces, 2u)"));
        assert_eq!(counts.modules[0].source.contains("(spilled + "), is_masked);
        assert_nvrtc_compiles_modules(&simulator, H100);
    }
    Ok(())
}

#[test]
fn an_attention_beyond_512_positions_leaves_its_products_to_cublas() -> Result<()> {
    for (positions, products) in [(512, 0), (513, 6)] {
        let builder = simulated(&Simulator::new(1, 0), Cuda::places([0]));
        let Trainer { runtime, step, .. } =
            Trainer::new(builder, &[positions, 24], &attend(2, true), Precision::F32)?;
        let graph = step.fused_graph(&runtime, 4)?;
        assert_eq!(graph.ops().filter(|&op| graph.op(op).op().kind() == "oarlock.product").count(), products);
    }
    Ok(())
}

#[test]
fn a_larger_layer_has_its_bias_and_relu_in_cublas() -> Result<()> {
    for precision in [Precision::F32, Precision::Bf16] {
        let Trained { counts, .. } = train(3, &[131], &|program, x| mlp(program, x, &[130], 129), precision)?;
        assert_eq!((counts.products.len(), counts.epilogues), (5, 2));
        assert_eq!(counts.bf16_products, if precision == Precision::F32 { 0 } else { 5 });
    }
    Ok(())
}

/// They are planned, but not run, for batches so large that no larger one has other kernels.
#[test]
fn nvrtc_compiles_the_kernels_of_the_benchmarks_models() -> Result<()> {
    let clicks = |program: &mut Program, x| {
        let fields =
            program.slice(x, 1, 0, 26 * 17, 1).and_then(|fields| program.reshape(fields, &[26, 17]))?;
        let linear =
            program.slice(fields, 2, 0, 1, 1).and_then(|weights| program.reduce_sum(weights, &[1], false))?;
        mlp(program, x, &[512, 256, 128, 32], 1).and_then(|deep| program.add(deep, linear))
    };
    let transformer = |program: &mut Program, x| {
        let x =
            scaled(program, x).and_then(|x| encoder(program, x, 4)).and_then(|x| encoder(program, x, 4))?;
        program.reduce_mean(x, &[1], false).and_then(|x| linear(program, x, 1))
    };
    let workloads: [(Model<'_>, &[usize], &[usize]); 4] = [
        (&|program, x| mlp(program, x, &[256, 128], 10), &[784], &[128]),
        (&|program, x| mlp(program, x, &[1024, 1024, 512, 256], 10), &[784], &[2048]),
        (&clicks, &[455], &[512, 8192]),
        (&transformer, &[26, 64], &[128]),
    ];
    for (model, dims, batches) in workloads {
        let simulator = Simulator::new(1, 0);
        let mut trainer =
            Trainer::new(simulated(&simulator, Cuda::places([0])), dims, model, Precision::F32)?;
        for &rows in batches {
            trainer.with_feed(rows, |own, feed| own.step.prepare(&mut own.runtime, feed, &[]))?;
        }
        // The first fused op to run has all that are waiting compiled.
        let mut program = trainer.runtime.program();
        let x = program.input("x", VarType::rows(DType::F32, dims))?;
        program.tanh(x).and_then(|x| program.relu(x)).and_then(|y| program.name(y, "y"))?;
        let evaluation = trainer.runtime.compile(&program)?;
        let x = Tensor::zeros(DType::F32, [&[1], dims].concat())?;
        trainer.runtime.run(&evaluation, &Feed::new().with("x", &x), &["y"])?;
        assert!(simulator.counts().modules[0].kernels.len() > 2);
        assert_nvrtc_compiles_modules(&simulator, H100);
    }
    Ok(())
}

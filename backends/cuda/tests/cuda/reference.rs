//! PyTorch's runs in `tests/reference`, on CUDA places.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::{Role, Simulator};
use oarlock_engine::{
    DType, Feed, Init, Ops, Optimizer, Precision, RuntimeBuilder, Strategy, Tensor, Training, VarType,
};
use safetensors::SafeTensors;

use crate::simulated;

const CASES: [&str; 5] = ["mlp-momentum", "mlp-adagrad", "mlp-adam", "mlp-adamw-clip", "mlp-merge"];
// The tolerances of `tests/reference/check.py`.
const LOSS_TOLERANCE: f64 = 1e-4;
const WEIGHT_TOLERANCE: f64 = 1e-3;

fn cases_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference/cases")
}

fn digits() -> Result<(Tensor, Tensor)> {
    let (mut pixels, mut labels) = (Vec::<f32>::new(), Vec::<i64>::new());
    for line in fs::read_to_string(cases_folder().join("digits.csv"))?.lines().skip(1) {
        let (row, label) = line.rsplit_once(',').context("a row has columns")?;
        pixels.extend(row.split(',').map(str::parse::<f32>).collect::<Result<Vec<_>, _>>()?);
        labels.push(label.parse()?);
    }
    Ok((Tensor::new([labels.len(), 64], pixels)?, Tensor::vector(labels)))
}

fn weights(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let bytes = fs::read(path)?;
    let mut tensors = SafeTensors::deserialize(&bytes)?.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let values = |data: &[u8]| data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    tensors
        .into_iter()
        .map(|(name, view)| Ok((name, Tensor::new::<f32>(view.shape(), values(view.data()))?)))
        .collect()
}

fn distance(a: &Tensor, b: &Tensor) -> Result<f64> {
    let pairs = a.as_slice::<f32>()?.iter().zip(b.as_slice::<f32>()?);
    Ok(pairs.map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>().sqrt())
}

fn check(case: &str, builder: RuntimeBuilder, configure: impl Fn(Training) -> Training) -> Result<()> {
    check_within([LOSS_TOLERANCE, WEIGHT_TOLERANCE], case, builder, configure).map(drop)
}

/// Trains a case with submitted steps, and compares every loss and the final weights. Returns the losses.
fn check_within(
    [loss_tolerance, weight_tolerance]: [f64; 2],
    case: &str,
    builder: RuntimeBuilder,
    configure: impl Fn(Training) -> Training,
) -> Result<Vec<f64>> {
    let folder = cases_folder().join(case);
    let json: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("case.json"))?)?;
    let flags: Vec<String> = serde_json::from_value(json["flags"].clone())?;
    let flag = |name: &str| flags.iter().skip_while(|flag| *flag != name).nth(1).map(String::as_str);
    let number = |name: &str| flag(name).and_then(|text| text.parse::<f64>().ok());
    let needed = |name: &str| number(name).with_context(|| format!("no {name}"));
    let initial = weights(&folder.join("init.safetensors"))?;

    let mut runtime = builder.build()?;
    let mut program = runtime.program();
    let mut value = program.input("x", VarType::rows(DType::F32, [64]))?;
    for (layer, [bias, weight]) in initial.as_chunks().0.iter().enumerate() {
        if layer > 0 {
            value = program.relu(value)?;
        }
        let weight = program.parameter(&weight.0, weight.1.shape(), Init::Zeros)?;
        let bias = program.parameter(&bias.0, bias.1.shape(), Init::Zeros)?;
        value = program.matmul_transposed(value, weight, [false, true])?;
        value = program.add(value, bias)?;
    }
    let label = program.input("label", VarType::rows(DType::I64, []))?;
    let loss = program.cross_entropy(value, label)?;
    let optimizer = match flag("--optimizer") {
        Some("sgd") => Optimizer::sgd(needed("--lr")?).momentum(needed("--momentum")?),
        Some("adagrad") => Optimizer::adagrad(needed("--lr")?),
        Some("adam") => Optimizer::adam(needed("--lr")?),
        _ => Optimizer::adamw(needed("--lr")?),
    };
    let optimizer = number("--weight-decay").into_iter().fold(optimizer, Optimizer::weight_decay);
    let training = Training::new(loss, optimizer).merge_steps(needed("--merge-steps")? as usize);
    let training = number("--clip-norm").into_iter().fold(training, Training::clip_norm);
    let mut step = runtime.compile_training(&program, &configure(training))?;
    initial.iter().try_for_each(|(name, tensor)| runtime.set_parameter(name, tensor))?;

    let ((x, labels), batch, mut updates) = (digits()?, needed("--batch")? as usize, Vec::new());
    let rows = labels.shape()[0];
    for start in (0..needed("--epochs")? as usize).flat_map(|_| (0..rows).step_by(batch)) {
        let feed = Feed::new().with("x", &x).with("label", &labels).range(start..rows.min(start + batch));
        updates.extend(step.submit(&mut runtime, &feed, start + batch >= rows)?);
    }
    updates.extend(step.finish(&mut runtime)?);

    let losses: Vec<f64> = serde_json::from_value(json["losses"].clone())?;
    ensure!(updates.len() == losses.len(), "{case}: {} updates, not {}", updates.len(), losses.len());
    for (update, expected) in updates.iter().zip(losses) {
        ensure!(
            (update.loss - expected).abs() <= loss_tolerance * expected,
            "{case}: {update:?}, not {expected}"
        );
    }
    for ((name, expected), (_, initial)) in weights(&folder.join("final.safetensors"))?.iter().zip(&initial) {
        let error = distance(&runtime.parameter(name)?, expected)? / distance(initial, expected)?;
        ensure!(error <= weight_tolerance, "{case}: {name} is off by {error} of its movement");
    }
    Ok(updates.iter().map(|update| update.loss).collect())
}

/// Returns what the simulator saw in the last case, which merges steps.
fn check_all(cuda: &Cuda, configure: impl Fn(Training) -> Training) -> Result<oarlock_cuda_sim::Counts> {
    let mut counts = None;
    for (case, seed) in CASES.into_iter().zip(0..) {
        let simulator = Simulator::new(2, seed);
        check(case, simulated(&simulator, cuda.clone()), &configure)?;
        assert_eq!(counts.insert(simulator.counts()).live, 0, "{case} leaks");
    }
    counts.context("there are cases")
}

#[test]
fn two_gpus_all_reduce_through_nccl() -> Result<()> {
    let counts = check_all(&Cuda::places([0, 1]), |training| training)?;
    assert!(counts.nccl_ops.iter().eq(["AllGather", "AllReduce"]) && counts.replays == 0, "{counts:?}");
    Ok(())
}

#[test]
fn two_gpus_reduce_and_broadcast_in_graphs() -> Result<()> {
    let counts =
        check_all(&Cuda::places([0, 1]).graphs(true), |training| training.strategy(Strategy::Reduce))?;
    assert!(
        counts.nccl_ops.iter().eq(["AllGather", "Broadcast", "Reduce"]) && counts.replays > 100,
        "{counts:?}"
    );
    Ok(())
}

#[test]
fn two_gpus_unfused_waiting_after_each_collective() -> Result<()> {
    let cuda = Cuda::places([0, 1]).graphs(true).wait_after_collectives(true);
    assert_eq!(check_all(&cuda, |training| training.fuse(false))?.replays, 0);
    Ok(())
}

#[test]
fn two_places_on_one_gpu() -> Result<()> {
    let counts = check_all(&Cuda::places([0, 0]), |training| training.bucket_bytes(1024))?;
    assert!(
        counts.nccl_ops.is_empty() && counts.kernels.contains_key("combine_f32") && counts.replays > 100,
        "{counts:?}"
    );
    Ok(())
}

#[test]
fn one_place_with_and_without_nccl() -> Result<()> {
    for nccl in [false, true] {
        assert_eq!(check_all(&Cuda::places([1]).nccl(nccl), |training| training)?.nccl_ops.is_empty(), !nccl);
    }
    Ok(())
}

#[test]
fn bf16_comes_close_on_one_gpu_and_on_two() -> Result<()> {
    for (case, number) in CASES.into_iter().zip(0..) {
        // The simulator is slow at the tensor cores' instruction, so only one case has its layers in generated kernels.
        let (simulator, fuses) = (Simulator::new(2, 0), case == "mlp-merge");
        let builder = simulated(&simulator, Cuda::places(0..1 + number % 2)).fuse_ops(fuses);
        // PyTorch trained in `f32`, and Adagrad's first steps magnify any rounding, on a CPU just as much.
        let tolerances = if case == "mlp-adagrad" { [0.2, 0.4] } else { [0.005, 0.2] };
        let train =
            |builder| check_within(tolerances, case, builder, |training| training.precision(Precision::Bf16));
        let (found, on_cpu) = (train(builder)?, train(crate::pipeline::cpu())?);
        assert!(found.iter().zip(&on_cpu).all(|(a, b)| (a - b).abs() <= 1e-3 * b), "{case}");
        let counts = simulator.counts();
        assert!(counts.bf16_products > 0 && counts.bf16_products == counts.products.len());
    }
    Ok(())
}

#[test]
fn training_goes_wrong_without_any_one_kind_of_wait() -> Result<()> {
    use Role::{Communication, Compute, Transfer};
    for (waiter, signaller) in
        [(Communication, Compute), (Compute, Communication), (Compute, Transfer), (Compute, Compute)]
    {
        for graphs in [false, true] {
            let simulator = Simulator::new(2, 0);
            let builder = simulated(&simulator, Cuda::places([0, 1]).graphs(graphs)).fuse_ops(false);
            simulator.ignore_waits(waiter, signaller);
            let outcome = check("mlp-momentum", builder, |training| training);
            assert!(outcome.is_err(), "{waiter:?} need not wait for {signaller:?}, with graphs {graphs}");
        }
    }
    Ok(())
}

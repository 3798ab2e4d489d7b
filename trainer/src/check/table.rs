//! The sparse table's ops, fused and apart, over two passes, with batches from resident data.

use anyhow::{Result, ensure};
use oarlock_engine::{
    DType, Feed, Init, Lod, Ops, Optimizer, PassKeys, PooledPull, Pooling, Resident, Runtime, SparseOps,
    SparseRule, SparseTable, Tensor, Training, VarType,
};
use oarlock_table::Table;
use rand::Rng;

use super::{Report, Rig};

const ROWS: usize = 90;
const BATCH: usize = 15;
const SLOTS: usize = 3;
const TOLERANCE: f32 = 1e-4;

struct Case {
    name: &'static str,
    /// The fused op's pooling, or `None` for the ops that it fuses.
    fused: Option<Pooling>,
    use_counts: bool,
    merge_steps: usize,
    /// As a model with a history does, whose gradients must then be joined.
    pulls_twice: bool,
}

const PLAIN: Case = Case { name: "", fused: None, use_counts: false, merge_steps: 1, pulls_twice: false };
const CASES: [Case; 5] = [
    Case { name: "sparse table, fused sums", fused: Some(Pooling::Sum), ..PLAIN },
    Case {
        name: "sparse table, fused means and counts",
        fused: Some(Pooling::Mean),
        use_counts: true,
        merge_steps: 2,
        ..PLAIN
    },
    Case { name: "sparse table, two pulls", fused: Some(Pooling::Sum), pulls_twice: true, ..PLAIN },
    Case { name: "sparse table, pull and push", ..PLAIN },
    Case { name: "sparse table, CVM", use_counts: true, ..PLAIN },
];

struct Data {
    keys: PassKeys,
    positions: Tensor,
    counts: Resident,
    labels: Resident,
}

fn random_data(random: &mut impl Rng) -> Result<Data> {
    let inner = Lod::from_lengths((0..ROWS * SLOTS).map(|_| random.random_range(0..4)));
    let mut keys = PassKeys::new();
    let positions = keys.add(&(0..inner.rows()).map(|_| random.random_range(0..70)).collect::<Vec<_>>())?;
    let lod = Lod::new(vec![(0..=ROWS).map(|row| row * SLOTS).collect(), inner.levels()[0].clone()])?;
    let labels: Vec<f32> = (0..ROWS).map(|_| f32::from(random.random_bool(0.3))).collect();
    let counts = Tensor::new([ROWS, 2], labels.iter().flat_map(|&label| [1.0, label]).collect())?;
    Ok(Data {
        keys,
        positions: Tensor::vector(positions).with_lod(lod)?,
        counts: Resident::new(counts),
        labels: Resident::new(Tensor::vector(labels)),
    })
}

/// Gives the table's rows.
fn train(runtime: &mut Runtime, case: &Case, data: &Data) -> Result<Vec<f32>> {
    let (mut rule, mut program) = (SparseRule::new(5), runtime.program());
    // No score is this, so rounding cannot decide when an embedx is created.
    (rule.embedx_threshold, rule.embedx_range) = (1.25, 0.5);
    let (rows, slots) = (program.sparse_table(case.name, &rule)?, program.slots_input("slots")?);
    let counts = Some(program.input("counts", VarType::rows(DType::F32, [2]))?);
    let features = if let Some(pooling) = case.fused {
        let how = PooledPull::new(SLOTS).pooling(pooling).use_counts(case.use_counts);
        let mut pooled = program.pull_pooled(rows, slots, counts, how)?;
        if case.pulls_twice {
            let means = program.pull_pooled(rows, slots, counts, how.pooling(Pooling::Mean))?;
            pooled = program.concat(&[pooled, means], 2)?;
        }
        program.reduce_sum(pooled, &[1], false)?
    } else {
        let pulled = program.pull_sparse(rows, slots)?;
        let entries = program.cvm(pulled, counts, case.use_counts)?;
        let pooled = program.sequence_pool(entries, Pooling::Sum)?;
        program.sequence_pool(pooled, Pooling::Mean)?
    };
    let shape = [program.var_type(features)?.width(), 1];
    let weights = program.parameter(&format!("{}: weights", case.name), shape, Init::Uniform(0.5))?;
    let (logits, labels) =
        (program.matmul(features, weights)?, program.input("labels", VarType::rows(DType::F32, []))?);
    let training = Training::new(program.binary_cross_entropy(logits, labels)?, Optimizer::sgd(0.05));
    let mut step =
        runtime.compile_training(&program, &training.name(case.name).merge_steps(case.merge_steps))?;

    let table = Table::builder(rule).build()?;
    let feed = Feed::new()
        .with("slots", &data.positions)
        .with_resident("counts", &data.counts)
        .with_resident("labels", &data.labels);
    let backwards: Vec<usize> = (0..ROWS).rev().collect();
    for is_reversed in [false, true] {
        table.feed_pass(&data.keys, None)?;
        step.begin_pass(runtime, case.name, &table, &data.keys)?;
        for start in (0..ROWS).step_by(BATCH) {
            let rows = start..start + BATCH;
            let batch =
                if is_reversed { feed.clone().select(&backwards[rows]) } else { feed.clone().range(rows) };
            step.run(runtime, &batch, &[])?;
        }
        step.end_pass(runtime, case.name, &table)?;
    }
    let mut rows = vec![0.0; data.keys.keys().len() * rule.row_len()];
    table.read(&data.keys, &mut rows).map(|()| rows)
}

pub(super) fn verify(rig: &mut Rig, report: Report<'_>) -> Result<()> {
    let mut compare = |case: &Case| {
        let data = random_data(&mut rig.random)?;
        let (found, expected) =
            (train(&mut rig.tested, case, &data)?, train(&mut rig.reference, case, &data)?);
        found.iter().zip(expected).try_for_each(|(found, expected)| {
            ensure!(
                (found - expected).abs() <= TOLERANCE * expected.abs().max(1.0),
                "a row has {found}, not {expected}"
            );
            Ok(())
        })
    };
    CASES.iter().try_for_each(|case| report(case.name, compare(case)))
}

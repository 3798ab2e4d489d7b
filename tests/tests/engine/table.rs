//! Training a sparse table through the engine.

use std::collections::BTreeMap;

use anyhow::Result;
use oarlock_engine::handles::{FeedOpHandle, PullSparseOpHandle, PushSparseOpHandle};
use oarlock_engine::{
    DType, Feed, Graph, Init, Lod, OnNonFinite, Ops, Optimizer, PassKeys, Place, PooledPull, Pooling,
    Program, Runtime, RuntimeBuilder, SelectedRows, SparseOps, SparseRule, SparseTable, Strategy, Tensor,
    TrainStep, Training, Update, Var, VarType,
};
use oarlock_table::Table;
use oarlock_tests::assert_fails;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const SLOTS: usize = 2;

#[derive(Clone)]
struct Row {
    slots: [Vec<u64>; SLOTS],
    label: f32,
    weight: f32,
}

fn row(first: &[u64], second: &[u64], label: f32) -> Row {
    Row { slots: [first.to_vec(), second.to_vec()], label, weight: 1.0 }
}

fn random_rows(count: usize) -> Vec<Row> {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let one = |_| {
        let mut keys =
            || (0..random.random_range(0..4)).map(|_| u64::MAX - random.random_range(0..25)).collect();
        Row {
            slots: [keys(), keys()],
            label: random.random_range(0..2) as f32,
            weight: random.random_range(0..3) as f32,
        }
    };
    (0..count).map(one).collect()
}

fn eager_rule(width: usize) -> SparseRule {
    let mut rule = SparseRule::new(width);
    (rule.embedx_threshold, rule.embedx_range) = (1.0, 0.5);
    rule
}

/// From the table, the positions and the counts to each row's slots.
type Pull = fn(&mut Program, [Var; 3]) -> Result<Var>;

/// From the pulled values and the labels to each row's loss.
type Loss = fn(&mut Program, Var, Var) -> Result<Var>;

fn fused(program: &mut Program, [table, slots, counts]: [Var; 3]) -> Result<Var> {
    program.pull_pooled(table, slots, Some(counts), PooledPull::new(SLOTS))
}

struct Rig {
    runtime: Runtime,
    step: TrainStep,
    table: Table,
}

impl Rig {
    fn new(
        runtime: RuntimeBuilder,
        rule: SparseRule,
        (pull, loss): (Pull, Loss),
        configure: impl FnOnce(Training) -> Training,
    ) -> Result<Self> {
        let mut runtime = runtime.build()?;
        let mut program = runtime.program();
        let (table, slots) = (program.sparse_table("table", &rule)?, program.slots_input("slots")?);
        let counts = program.input("counts", VarType::rows(DType::F32, [2]))?;
        let [label, weight] =
            ["label", "weight"].map(|name| program.input(name, VarType::rows(DType::F32, [])));
        let pulled = pull(&mut program, [table, slots, counts])?;
        let training =
            Training::new(loss(&mut program, pulled, label?)?, Optimizer::sgd(0.3)).row_weights(weight?);
        let step = runtime.compile_training(&program, &configure(training))?;
        Ok(Self { runtime, step, table: Table::builder(rule).build()? })
    }

    /// Each row's loss is minus half the sum of what it pulls.
    fn probe(places: usize, rule: SparseRule) -> Result<Self> {
        let loss = |program: &mut Program, pulled, _| {
            let sums = program.sum_columns(pulled)?;
            program.scale(sums, -0.5)
        };
        Self::new(cpu(places), rule, (fused, loss), |training| training)
    }

    fn begin(&mut self, rows: &[Row]) -> Result<[Tensor; 4]> {
        let (mut keys, slots) = (PassKeys::new(), || rows.iter().flat_map(|row| &row.slots));
        let positions = keys.add(&slots().flatten().copied().collect::<Vec<_>>())?;
        let inner = Lod::from_lengths(slots().map(Vec::len)).levels()[0].clone();
        let lod = Lod::new(vec![(0..=rows.len()).map(|row| row * SLOTS).collect(), inner])?;
        self.table.feed_pass(&keys, None)?;
        self.step.begin_pass(&mut self.runtime, "table", &self.table, &keys)?;
        Ok([
            Tensor::vector(positions).with_lod(lod)?,
            Tensor::new(
                [rows.len(), 2],
                rows.iter().flat_map(|row| [row.weight, row.weight * row.label]).collect(),
            )?,
            Tensor::vector(rows.iter().map(|row| row.label).collect()),
            Tensor::vector(rows.iter().map(|row| row.weight).collect()),
        ])
    }

    fn pass(&mut self, rows: &[Row], batch: usize) -> Result<Option<Update>> {
        let (inputs, mut update) = (self.begin(rows)?, None);
        for start in (0..rows.len()).step_by(batch) {
            let feed = feed(&inputs).range(start..rows.len().min(start + batch));
            update = self.step.run(&mut self.runtime, &feed, &[])?.update();
        }
        self.step.end_pass(&mut self.runtime, "table", &self.table).map(|()| update)
    }

    fn row(&self, key: u64) -> Result<Vec<f32>> {
        let (mut keys, mut row) = (PassKeys::new(), vec![0.0; self.table.rule().row_len()]);
        keys.add(&[key])?;
        self.table.read(&keys, &mut row).map(|()| row)
    }

    /// The dense weights, then the rows that `random_rows` can touch.
    fn everything(&self) -> Result<Vec<f32>> {
        let rows = (0..25).map(|key| self.row(u64::MAX - key)).collect::<Result<Vec<_>>>()?;
        Ok([self.runtime.parameter("w")?.as_slice()?, &rows.concat()].concat())
    }
}

fn cpu(places: usize) -> RuntimeBuilder {
    Runtime::builder().cpu_places(places)
}

fn feed(inputs: &[Tensor; 4]) -> Feed<'_> {
    ["slots", "counts", "label", "weight"]
        .iter()
        .zip(inputs)
        .fold(Feed::new(), |feed, (name, x)| feed.with(name, x))
}

fn logistic(program: &mut Program, pulled: Var, label: Var) -> Result<Var> {
    let width = program.var_type(pulled)?.width();
    let (flat, w) =
        (program.reshape(pulled, &[width])?, program.parameter("w", [width, 1], Init::Uniform(1.0))?);
    let logits = program.matmul(flat, w)?;
    program.binary_cross_entropy(logits, label)
}

#[track_caller]
fn assert_near(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    assert!(
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 2e-5 * b.abs().max(1.0)),
        "{found:?}\n{expected:?}"
    );
}

#[test]
fn the_worked_row_holds_with_its_two_shows_on_any_places() -> Result<()> {
    for places in 1..=3 {
        let mut rig = Rig::probe(places, SparseRule::new(8))?;
        for (w, squares, show) in [(0.025, 0.25, 2.0), (0.049_019_2, 0.5, 4.0)] {
            rig.pass(&[row(&[7], &[], 1.0), row(&[], &[7], 0.0), row(&[], &[], 0.0)], 3)?;
            let found = rig.row(7)?;
            assert_near(&[found[0], found[1], found[2], found[11]], &[show, show / 2.0, w, squares]);
            assert!(!rig.table.rule().has_embedx(&found));
        }
    }
    Ok(())
}

#[test]
fn places_merging_strategies_and_pass_cuts_agree() -> Result<()> {
    let rows = random_rows(96);
    // 8 has its own code, and 3 has not.
    for width in [3, 8] {
        let train = |runtime, batch, pass: usize, configure: fn(Training) -> Training| {
            let mut rig = Rig::new(runtime, eager_rule(width), (fused, logistic), configure)?;
            rows.chunks(pass).try_for_each(|rows| rig.pass(rows, batch).map(drop))?;
            rig.everything()
        };
        let expected = train(cpu(1), 8, 96, |training| training)?;
        assert_eq!(train(cpu(1), 8, 16, |training| training)?, expected);
        assert_near(&train(cpu(2), 8, 24, |training| training)?, &expected);
        assert_near(&train(cpu(3), 8, 96, |training| training.strategy(Strategy::Reduce))?, &expected);
        assert_near(&train(cpu(3), 2, 32, |training| training.merge_steps(4))?, &expected);
        assert_near(&train(crate::device::queued_places(2), 8, 48, |training| training)?, &expected);
        assert_eq!(
            train(cpu(3).threads(1), 8, 96, |training| training)?,
            train(cpu(3).threads(4), 8, 8, |training| training)?
        );
    }
    Ok(())
}

#[test]
fn the_fused_pull_equals_pull_pooling_and_cvm() -> Result<()> {
    fn summed(program: &mut Program, pooled: Var) -> Result<Var> {
        program.reduce_sum(pooled, &[1], false)
    }
    fn pool_twice(program: &mut Program, entries: Var, first: Pooling) -> Result<Var> {
        let slots = program.sequence_pool(entries, first)?;
        program.sequence_pool(slots, Pooling::Sum)
    }
    let pairs: [[Pull; 2]; 2] = [
        [
            |program, [table, slots, counts]| {
                let how = PooledPull::new(SLOTS).pooling(Pooling::Mean);
                program
                    .pull_pooled(table, slots, Some(counts), how)
                    .and_then(|pooled| summed(program, pooled))
            },
            |program, [table, slots, counts]| {
                let entries = program.pull_sparse(table, slots)?;
                program
                    .cvm(entries, Some(counts), false)
                    .and_then(|kept| pool_twice(program, kept, Pooling::Mean))
            },
        ],
        [
            |program, [table, slots, counts]| {
                let how = PooledPull::new(SLOTS).use_counts(true);
                program
                    .pull_pooled(table, slots, Some(counts), how)
                    .and_then(|pooled| summed(program, pooled))
            },
            |program, [table, slots, counts]| {
                let entries = program.pull_sparse(table, slots)?;
                let pooled = program.sequence_pool(entries, Pooling::Sum)?;
                let features = program.cvm(pooled, Some(counts), true)?;
                program.sequence_pool(features, Pooling::Sum)
            },
        ],
    ];
    for pair in pairs {
        let [fused, apart] = pair.map(|pull| {
            let mut rig = Rig::new(cpu(2), eager_rule(4), (pull, logistic), |training| training)?;
            rig.pass(&random_rows(40), 8).and_then(|_| rig.everything())
        });
        assert_near(&fused?, &apart?);
    }
    Ok(())
}

#[test]
fn cvm_gives_logarithms_forwards_and_the_counts_backwards() -> Result<()> {
    for use_counts in [true, false] {
        let mut runtime = cpu(1).build()?;
        let mut program = runtime.program();
        let counts = program.input("counts", VarType::rows(DType::F32, [2]))?;
        let (x, w) = (
            program.input("x", VarType::rows(DType::F32, [11]))?,
            program.parameter("w", [11], Init::Zeros)?,
        );
        let pulled = program.add(x, w)?;
        let features = program.cvm(pulled, Some(counts), use_counts)?;
        program.name(features, "features")?;
        let training = Training::new(program.sum_columns(features)?, Optimizer::sgd(0.0));
        let mut step = runtime.compile_training(&program, &training)?;
        let (x, counts) = (
            Tensor::new([1, 11], [&[3f32, 1.0][..], &[5.0; 9]].concat())?,
            Tensor::new([1, 2], vec![0.6f32, 0.4])?,
        );
        let feed = Feed::new().with("x", &x).with("counts", &counts);
        let fetched = step.run(&mut runtime, &feed, &["features", "w@GRAD"])?.fetched();
        let expected = [&[4f32.ln(), 0.5f32.ln()][..], &[5.0; 9]].concat();
        assert_near(fetched.tensor("features")?.as_slice()?, &expected[if use_counts { 0 } else { 2 }..]);
        assert_near(fetched.tensor("w@GRAD")?.as_slice()?, &[&[0.6, 0.4][..], &[1.0; 9]].concat());
    }
    Ok(())
}

#[test]
fn batches_without_keys_complete_and_only_used_rows_change() -> Result<()> {
    let mut rig = Rig::probe(2, eager_rule(2))?;
    rig.pass(&[row(&[1], &[2], 1.0), row(&[], &[], 0.0)], 2)?;
    let before: BTreeMap<u64, _> = [1, 2].into_iter().map(|key| (key, rig.row(key).unwrap())).collect();
    let update = rig.pass(&[row(&[], &[], 0.0), row(&[], &[], 1.0), row(&[], &[], 1.0)], 3)?.unwrap();
    assert_eq!((update.weight, update.loss), (3.0, 0.0));
    rig.pass(&[row(&[2], &[], 0.0), Row { weight: 0.0, ..row(&[1], &[3], 1.0) }], 2)?;
    assert_eq!((rig.table.len(), rig.row(1)?), (2, before[&1].clone()));
    assert_ne!(rig.row(2)?, before[&2]);
    Ok(())
}

#[test]
fn a_step_that_is_not_finite_leaves_the_rows_alone() -> Result<()> {
    let skipping = |training: Training| training.on_non_finite(OnNonFinite::Skip);
    let mut rig = Rig::new(cpu(2), eager_rule(2), (fused, logistic), skipping)?;
    rig.pass(&random_rows(16), 8)?;
    let before = rig.everything()?;
    let mut inputs = rig.begin(&[row(&[u64::MAX], &[], 1.0), row(&[u64::MAX - 1], &[], 0.0)])?;
    inputs[1].as_mut_slice()?[2] = f32::NAN;
    assert!(rig.step.run(&mut rig.runtime, &feed(&inputs), &[])?.update().unwrap().non_finite);
    rig.step.end_pass(&mut rig.runtime, "table", &rig.table)?;
    assert_eq!(rig.everything()?, before);
    Ok(())
}

#[test]
fn calls_out_of_order_and_unfed_keys_are_errors() -> Result<()> {
    let mut rig = Rig::new(cpu(2), eager_rule(2), (fused, logistic), |training| training.merge_steps(2))?;
    let none = PassKeys::new();
    assert_fails(rig.step.end_pass(&mut rig.runtime, "table", &rig.table), &["no open pass"]);
    assert_fails(rig.step.begin_pass(&mut rig.runtime, "table", &rig.table, &none), &["fed"]);
    assert_fails(rig.runtime.read_pass("other", &rig.table, &none), &["no compiled program"]);
    let inputs = rig.begin(&[row(&[5], &[6], 1.0)])?;
    assert_fails(rig.runtime.read_pass("table", &rig.table, &none), &["open pass"]);
    for (positions, levels, part) in
        [([0, 2], [vec![0, 2], vec![0, 1, 2]], "not fed"), ([0, 1], [vec![0, 1], vec![0, 2]], "2 slots")]
    {
        let mut bad = inputs.clone();
        bad[0] = Tensor::vector(positions.to_vec()).with_lod(Lod::new(levels.to_vec())?)?;
        assert_fails(rig.step.run(&mut rig.runtime, &feed(&bad), &[]), &[part]);
    }
    rig.step.run(&mut rig.runtime, &feed(&inputs), &[])?;
    assert_fails(rig.step.end_pass(&mut rig.runtime, "table", &rig.table), &["flush"]);
    rig.step.run(&mut rig.runtime, &feed(&inputs), &[])?;
    rig.step.end_pass(&mut rig.runtime, "table", &rig.table)?;
    assert_fails(rig.step.run(&mut rig.runtime, &feed(&inputs), &[]), &["no open pass"]);
    assert_eq!(rig.row(5)?[..2], [2.0, 2.0]);

    let bare: Pull = |program, [table, slots, _]| {
        let entries = program.pull_sparse(table, slots)?;
        let slots = program.sequence_pool(entries, Pooling::Sum)?;
        program.sequence_pool(slots, Pooling::Sum)
    };
    assert_fails(
        Rig::new(cpu(1), eager_rule(2), (bare, logistic), |training| training).map(drop),
        &["`cvm`"],
    );
    Ok(())
}

#[test]
fn passes_of_any_size_share_one_plan() -> Result<()> {
    let (mut rig, rows) = (Rig::probe(2, eager_rule(2))?, random_rows(64));
    [4, 64, 8].into_iter().try_for_each(|count| rig.pass(&rows[..count], 4).map(drop))?;
    assert_eq!(rig.runtime.plans_built(), 1);
    Ok(())
}

#[test]
fn the_handles_push_and_pull_in_a_graph_built_by_hand() -> Result<()> {
    let (rule, place, mut graph) = (SparseRule::new(1), Place(0), Graph::new(1));
    let [before, pushed] = ["rows", "pushed"].map(|name| graph.latest(name, place));
    let [after, at, pulled] = ["rows", "at", "pulled"].map(|name| graph.next_version(name, place));
    graph.add_op(PushSparseOpHandle::new(&rule, 4), &[before, pushed], &[after])?;
    graph.add_op(FeedOpHandle::new(VarType::sequences(DType::I32, [])), &[], &[at])?;
    graph.add_op(PullSparseOpHandle::new(), &[after, at], &[pulled])?;

    let mut runtime = cpu(1).build()?;
    let mut scope = runtime.local_scope(place)?;
    scope.set("rows", Tensor::zeros(DType::F32, [2, rule.row_len()])?.with_lod(Lod::from_lengths([2]))?)?;
    let repeats = Tensor::new([2, 4], vec![1f32, 1.0, -0.125, 0.0, 1.0, 0.0, -0.125, 0.0])?;
    scope.set("pushed", SelectedRows::new(1 << 31, vec![1, 1], repeats)?)?;
    let (executable, at) =
        (runtime.load(graph)?, Tensor::vector(vec![1, 0]).with_lod(Lod::from_lengths([2]))?);
    let fetched = runtime.run(&executable, &Feed::new().with("at", &at), &["pulled"])?;
    assert_near(fetched.tensor("pulled")?.as_slice()?, &[2.0, 1.0, 0.025, 0.0, 0.0, 0.0, 0.0, 0.0]);
    Ok(())
}

//! Training a table whose gradient is selected rows, with ids missing, repeated or not finite.

use anyhow::Result;
use oarlock_engine::{
    DType, Feed, Init, Lod, LossScale, NonFiniteGradient, OnNonFinite, Ops, Optimizer, Place, Pooling,
    Program, Runtime, Strategy, Tensor, TrainStep, Training, Update, VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::models::{Model, agreed_weights};
use oarlock_tests::values::{assert_close, floats};

const HEIGHT: usize = 10;

/// On two places. A row's loss is its `x` times the sum of a bias and its ids' weights.
struct Bags {
    runtime: Runtime,
    program: Program,
    step: TrainStep,
}

impl Bags {
    fn new(optimizer: Optimizer, configure: impl FnOnce(Training) -> Training) -> Result<Self> {
        let mut runtime = Runtime::builder().cpu_places(2).build()?;
        let mut program = runtime.program();
        let table = program.parameter("table", [HEIGHT], Init::Zeros)?;
        let bias = program.parameter("bias", [], Init::Zeros)?;
        let ids = program.input("ids", VarType::sequences(DType::I64, []))?;
        let x = program.input("x", VarType::rows(DType::F32, []))?;
        let sums =
            program.embedding(table, ids).and_then(|found| program.sequence_pool(found, Pooling::Sum))?;
        let loss = program.add(sums, bias).and_then(|sums| program.mul(sums, x))?;
        let step = runtime.compile_training(&program, &configure(Training::new(loss, optimizer)))?;
        Ok(Self { runtime, program, step })
    }

    fn train(&mut self, rows: &[(&[i64], f32)]) -> Result<Option<Update>> {
        let ids = Tensor::vector(rows.iter().flat_map(|row| row.0).copied().collect());
        let ids = ids.with_lod(Lod::from_lengths(rows.iter().map(|row| row.0.len())))?;
        let x = Tensor::vector(rows.iter().map(|row| row.1).collect());
        Ok(self.step.run(&mut self.runtime, &Feed::new().with("ids", &ids).with("x", &x), &[])?.update())
    }

    /// The table, then the bias.
    fn weights(&mut self) -> Result<Vec<f32>> {
        agreed_weights(&mut self.runtime, &self.program)
    }
}

fn table_with(id: usize, weight: f32) -> Vec<f32> {
    (0..HEIGHT).map(|row| if row == id { weight } else { 0.0 }).collect()
}

#[test]
fn a_row_used_on_one_place_or_none_gets_no_stale_gradient() -> Result<()> {
    for strategy in [Strategy::AllReduce, Strategy::Reduce] {
        let mut bags = Bags::new(Optimizer::sgd(1.0), |training| training.strategy(strategy))?;
        bags.train(&[(&[3], 4.0), (&[], 9.0)])?;
        assert_eq!(bags.weights()?[..HEIGHT], table_with(3, -2.0));
        assert!(bags.train(&[(&[], 5.0), (&[], 5.0)])?.unwrap().applied);
        assert_eq!(bags.weights()?, [table_with(3, -2.0), vec![-6.5 - 5.0]].concat());
    }
    Ok(())
}

#[test]
fn a_repeated_id_gets_one_update_with_the_sum() -> Result<()> {
    for merge_steps in [1, 3] {
        let configure =
            |training: Training| training.loss_scale(LossScale::Constant(1.0)).merge_steps(merge_steps);
        let mut bags = Bags::new(Optimizer::adagrad(0.1), configure)?;
        for rows in [(&[7][..], 1.0), (&[7], 2.0), (&[7], 1.0)].chunks(3 / merge_steps) {
            bags.train(rows)?;
        }
        assert_close(&bags.weights()?[..HEIGHT], &table_with(7, -0.1), 1e-7, "the table");
        let squares = bags.runtime.local_scope(Place(1))?.get("table@train.squares")?;
        assert_eq!(floats(squares.tensor()?), table_with(7, 16.0));
    }
    Ok(())
}

#[test]
fn an_id_out_of_range_is_named_and_changes_nothing() -> Result<()> {
    let mut bags = Bags::new(Optimizer::sgd(1.0), |training| training)?;
    for id in [-1, 10, i64::MAX] {
        let result = bags.train(&[(&[1], 1.0), (&[2, id], 1.0)]);
        assert_fails(
            result,
            &["embedding", "place 1", "`table`", &format!("id {id} is out of range"), "10 rows"],
        );
        assert_eq!(bags.weights()?, [0.0; HEIGHT + 1]);
    }
    Ok(())
}

/// Later updates depend on all of Adam's state, so equal weights at the end show that none changed.
#[test]
fn a_gradient_that_is_not_finite_on_one_place_leaves_no_trace() -> Result<()> {
    let settings =
        [(Strategy::AllReduce, 1), (Strategy::Reduce, 1), (Strategy::AllReduce, 2), (Strategy::Reduce, 2)];
    let choices = [
        (OnNonFinite::Stop, f32::NAN),
        (OnNonFinite::Stop, f32::NEG_INFINITY),
        (OnNonFinite::Skip, f32::NAN),
    ];
    for ((strategy, merged), (choice, bad)) in
        settings.into_iter().flat_map(|s| choices.map(|choice| (s, choice)))
    {
        let configure =
            |t: Training| t.strategy(strategy).merge_steps(merged).on_non_finite(choice).clip_norm(1.0);
        let [mut clean, mut hit] = [(); 2].map(|()| Bags::new(Optimizer::adam(0.1), configure).unwrap());
        // The first step of a group brings `x`; the last makes the decision.
        let group = |bags: &mut Bags, x: f32| {
            let first = bags.train(&[(&[1, 4], 1.0), (&[4, 6], x)]);
            if merged == 1 { first } else { first.and_then(|_| bags.train(&[(&[2], 3.0)])) }
        };
        for x in [2.0, -3.0] {
            assert_eq!(group(&mut hit, x)?, group(&mut clean, x)?);
        }
        let result = group(&mut hit, bad);
        if choice == OnNonFinite::Skip {
            assert!(result?.is_some_and(|update| update.non_finite && !update.applied && update.number == 2));
        } else {
            let error = assert_fails(result, &["`table`", "place 1", "not finite"]);
            assert!(error.is::<NonFiniteGradient>());
        }
        assert_eq!(hit.step.skipped(), u64::from(choice == OnNonFinite::Skip));
        assert_eq!(hit.weights()?, clean.weights()?);
        assert_eq!(group(&mut hit, 5.0)?, group(&mut clean, 5.0)?);
        assert_eq!(hit.weights()?, clean.weights()?);
    }
    Ok(())
}

#[test]
fn finite_gradients_whose_sum_would_overflow_are_stopped() -> Result<()> {
    let mut bags = Bags::new(Optimizer::sgd(1.0), |training| training.loss_scale(LossScale::Constant(1.0)))?;
    assert_fails(bags.train(&[(&[], 3e38), (&[], 3e38)]), &["`bias`", "not finite"]);
    assert_eq!(bags.weights()?, [0.0; HEIGHT + 1]);
    Ok(())
}

#[test]
fn changing_numbers_of_ids_need_no_new_plan() -> Result<()> {
    for merge_steps in [1, 3] {
        let mut runtime = Runtime::builder().cpu_places(3).build()?;
        let (mut program, data) = (runtime.program(), Model::BagOfWords.data(200)?);
        let training = Training::new(Model::BagOfWords.build(&mut program)?, Optimizer::adam(0.01));
        let mut step = runtime.compile_training(&program, &training.merge_steps(merge_steps))?;
        for start in (0..200).step_by(5) {
            step.run(&mut runtime, &data.feed().range(start..start + 5), &["table@GRAD"])?;
        }
        assert_eq!(runtime.plans_built(), 1);
    }
    Ok(())
}

/// Narrow rows share the update's tiles, and wide ones span them. The far ids are sorted, not marked.
#[test]
fn rows_of_any_width_get_the_dense_update() -> Result<()> {
    for (height, width, count) in [(700, 1, 1500), (200, 7, 300), (9, 300, 7), (5, 1100, 4), (9000, 2, 6)] {
        let ids =
            Tensor::vector((0..count).map(|row: usize| (row % 601 * 7919 % height) as i64).rev().collect());
        for optimizer in [Optimizer::sgd(0.5), Optimizer::adagrad(0.1), Optimizer::sgd(0.5).momentum(0.9)] {
            let train = |is_dense: bool| {
                let mut runtime = Runtime::builder().cpu_places(2).threads(1).build()?;
                let mut program = runtime.program();
                let input = program.input("ids", VarType::rows(DType::I64, []))?;
                let table = program.parameter("table", [height, width], Init::Uniform(1.0))?;
                let table = if is_dense { program.scale(table, 1.0)? } else { table };
                let rows = program.embedding(table, input).and_then(|rows| program.tanh(rows))?;
                let training = Training::new(program.sum_columns(rows)?, optimizer.clone());
                let mut step = runtime.compile_training(&program, &training)?;
                for rows in [0..count, 1..3] {
                    step.run(&mut runtime, &Feed::new().with("ids", &ids).range(rows), &[])?;
                }
                runtime.parameter("table")
            };
            assert_close(floats(&train(false)?), floats(&train(true)?), 1e-6, &format!("width {width}"));
        }
    }
    Ok(())
}
